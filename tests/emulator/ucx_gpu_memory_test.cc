// Links with buffers on a GPU, through UCX's own CUDA module and the emulated driver.
#include "comm/ucx_factory.h"
#include "tests/emulator/emulated_driver.h"
#include "tests/support/dice.h"
#include "tests/support/status_matchers.h"

namespace shoal {
namespace {

constexpr size_t kBufferBytes = kDriverMemoryBytes / 4;

// The parameter says whether the ends share memory.
class UcxGpuMemoryTest : public testing::TestWithParam<bool> {};

INSTANTIATE_TEST_SUITE_P(CUDA, UcxGpuMemoryTest, testing::Bool());

TEST_P(UcxGpuMemoryTest, StagedMessagesGoFromBufferToBuffer) {
  const auto factory = CreateUcxLinkFactory({.loopback_only = true, .gpu_memory = true});
  const auto buffer = [](int index) {
    return absl::MakeSpan(DriverMemory() + index * kBufferBytes, kBufferBytes);
  };
  const std::unique_ptr<Link> ends[] = {factory->Open(GetParam()).value(),
                                        factory->Open(GetParam()).value()};
  for (const int side : {0, 1}) {
    ASSERT_OK(ends[side]->Stage({buffer(2 * side), buffer(2 * side + 1)}, MemoryKind::kGpu));
    ASSERT_OK(ends[side]->Connect(ends[1 - side]->address()));
  }
  Dice dice(1);
  for (const size_t size : {size_t{1}, size_t{0}, size_t{4096}, size_t{300'001}, kBufferBytes}) {
    const std::vector<std::byte> message = dice.Noise(size);
    std::ranges::copy(message, Readable(buffer(1).data()));
    ends[0]->SendStaged({}, size);
    for (bool arrived = false; !arrived || ends[0]->sending();) {
      ends[0]->Poll([](const Fragment&) {});
      ends[1]->Poll([&](const Fragment&) {
        EXPECT_TRUE(Bytes(Readable(buffer(2).data()), size) == Bytes(message)) << size;
        arrived = true;
      });
    }
  }
}

}  // namespace
}  // namespace shoal
