#include "comm/mailbox_link.h"

#include "tests/support/memory_link.h"
#include "tests/support/status_matchers.h"
#include "tests/support/targets.h"

namespace shoal {
namespace {

using Buffer = std::vector<std::byte>;

// Two ends of a relay, whose kernels the test plays by hand.
class MailboxLinkTest : public testing::TestWithParam<std::string> {
 protected:
  void SetUp() override {
    for (const int side : {0, 1})
      ends[side] = MailboxLink::Open(wire.End(side), *gpu_, /*message_bytes=*/5000, {}).value();
    for (const int side : {0, 1}) {
      ASSERT_OK(ends[side]->Connect(ends[1 - side]->address()));
      kernels[side] = dynamic_cast<MailboxLink&>(*ends[side]).correspondent();
    }
  }

  Buffer Post(uint64_t tag, size_t bytes) {
    Buffer message = dice_.Noise(bytes);
    std::ranges::copy(message, kernels[0].their_message);
    kernels[0].theirs->bytes = bytes;
    kernels[0].theirs->posted = tag;
    return message;
  }

  Buffer Collect() const {
    return {kernels[1].own_message, kernels[1].own_message + kernels[1].own->bytes};
  }

  // Returns how many fragments came that were not the relay's.
  int Settle() {
    int others = 0;
    for (int poll = 0; poll < 20; ++poll) ends[poll % 2]->Poll([&](const Fragment&) { ++others; });
    return others;
  }

 private:
  Dice dice_{1};
  const std::unique_ptr<cuda::Gpu> gpu_ = cuda::OpenGpu(0).value();

 protected:
  Wire wire{1};
  std::unique_ptr<Link> ends[2];
  cuda::Correspondent kernels[2];
};

GTEST_ALLOW_UNINSTANTIATED_PARAMETERIZED_TEST(MailboxLinkTest);
INSTANTIATE_TEST_SUITE_P(Targets, MailboxLinkTest, testing::ValuesIn(GpuTargets()), TargetName);

TEST_P(MailboxLinkTest, WhatAKernelWritesIsBeingSentUntilThePeerHasIt) {
  const Buffer message = Post(7, 5000);
  EXPECT_TRUE(ends[0]->sending());
  ends[0]->Send({}, {});
  EXPECT_EQ(Settle(), 1);
  EXPECT_EQ(kernels[1].own->posted, 7);
  EXPECT_EQ(Collect(), message);
  EXPECT_EQ(kernels[0].own->taken, 0);

  kernels[1].theirs->taken = 7;
  EXPECT_TRUE(ends[1]->sending());
  EXPECT_EQ(Settle(), 0);
  EXPECT_EQ(kernels[0].own->taken, 7);
  EXPECT_FALSE(ends[0]->sending() || ends[1]->sending());
}

TEST_P(MailboxLinkTest, AMessageWaitsForThatOfAnAbandonedStep) {
  wire.holds_staged = true;
  Post(7, 5000);
  Settle();
  const Buffer message = Post(8, 100);
  Settle();
  EXPECT_EQ(kernels[1].own->posted, 0);
  wire.holds_staged = false;
  Settle();
  EXPECT_EQ(kernels[1].own->posted, 8);
  EXPECT_EQ(Collect(), message);
}

TEST_P(MailboxLinkTest, AReceiptThatWasOvertakenIsIgnored) {
  std::optional<Packet> late;
  wire.Tamper(
      [&](Packet& packet) { return std::exchange(late, late.value_or(packet)).has_value(); });
  for (const uint64_t tag : {9, 3}) {
    kernels[1].theirs->taken = tag;
    Settle();
  }
  wire.End(1)->Send(late.value().label, {});
  Settle();
  EXPECT_EQ(kernels[0].own->taken, 3);
}

}  // namespace
}  // namespace shoal
