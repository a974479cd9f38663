#include "comm/ucx_factory.h"

#include <thread>

#include "comm/doorbell.h"
#include "tests/support/dice.h"
#include "tests/support/status_matchers.h"

namespace shoal {
namespace {

using Buffer = std::vector<std::byte>;

// The parameter says whether the ends share memory. If not, they use TCP on loopback.
class UcxLinkTest : public testing::TestWithParam<bool> {
 protected:
  void SetUp() override {
    for (const int side : {0, 1}) {
      factories_[side] = CreateUcxLinkFactory({.loopback_only = true});
      ends[side] = factories_[side]->Open(GetParam()).value();
    }
    for (const int side : {0, 1}) ASSERT_OK(ends[side]->Connect(ends[1 - side]->address()));
  }

  // Sends `messages` and returns as many from the other end, sleeping whenever nothing moves.
  std::vector<Buffer> Exchange(int side, const std::vector<Buffer>& messages) {
    Link* const link = ends[side].get();
    for (size_t index = 0; index < messages.size(); ++index) {
      link->Send(BytesOf(index), messages[index]);
    }
    std::vector<Buffer> received(messages.size());
    std::vector<size_t> filled(messages.size());
    size_t complete = 0;
    const auto receive = [&](const Fragment& fragment) {
      const size_t index = FromBytes<size_t>(fragment.label).value();
      received.at(index).resize(fragment.total);
      std::ranges::copy(fragment.data, received[index].begin() + fragment.offset);
      filled[index] += fragment.data.size();
      if (filled[index] == fragment.total) ++complete;
    };
    Doorbell doorbell;
    while (complete < messages.size() || link->sending()) {
      if (!link->Poll(receive)) doorbell.Sleep({link});
    }
    return received;
  }

  void Stage(size_t bytes) {
    for (const int side : {0, 1}) {
      own[side] = theirs[side] = Buffer(bytes);
      ASSERT_OK(ends[side]->Stage({absl::MakeSpan(own[side]), absl::MakeSpan(theirs[side])},
                                  MemoryKind::kHost));
    }
  }

 private:
  std::unique_ptr<LinkFactory> factories_[2];

 protected:
  Buffer own[2];
  Buffer theirs[2];
  std::unique_ptr<Link> ends[2];
};

INSTANTIATE_TEST_SUITE_P(Media, UcxLinkTest, testing::Bool(),
                         [](const auto& near) { return near.param ? "SharedMemory" : "Tcp"; });

TEST_P(UcxLinkTest, CarriesMessagesOfAnySizeBothWaysAtOnce) {
  Dice dice(1);
  std::vector<Buffer> messages[2];
  for (const size_t size : {0, 1, 16383, 16384, 16385, 262144, 262145, 8 << 20, 0, 100}) {
    for (std::vector<Buffer>& list : messages) list.push_back(dice.Noise(size));
  }
  std::vector<Buffer> at_one;
  std::jthread other([&] { at_one = Exchange(1, messages[1]); });
  EXPECT_TRUE(Exchange(0, messages[0]) == messages[1]);
  other.join();
  EXPECT_TRUE(at_one == messages[0]);
  EXPECT_THAT(ends[0]->medium(), testing::MatchesRegex(GetParam() ? "sysv|posix|xpmem" : "tcp"));
}

TEST_P(UcxLinkTest, AStagedMessageArrivesAfterItsBytes) {
  Dice dice(1);
  Stage(4 << 20);
  for (const size_t size : {0, 1, 16384, 16385, 4 << 20, 100, 70'000}) {
    Buffer expected[2] = {own[0], own[1]};
    for (const int side : {0, 1}) {
      const Buffer message = dice.Noise(size);
      std::ranges::copy(message, theirs[side].begin());
      std::ranges::copy(message, expected[1 - side].begin());
      ends[side]->SendStaged(BytesOf(size), size);
    }
    for (int arrived = 0; arrived < 2 || ends[0]->sending() || ends[1]->sending();) {
      for (const int side : {0, 1}) {
        ends[side]->Poll([&](const Fragment& fragment) {
          EXPECT_EQ(FromBytes<size_t>(fragment.label), size);
          EXPECT_EQ(fragment.total, 0);
          EXPECT_TRUE(own[side] == expected[side]) << size;
          ++arrived;
        });
      }
    }
  }
}

TEST_P(UcxLinkTest, AStagedMessageThatDoesNotFitIsDropped) {
  constexpr size_t kRoom = 100;
  Buffer messages = Dice(1).Noise(1 << 20);
  own[1] = Buffer(messages.size());
  const absl::Span<std::byte> room = absl::MakeSpan(own[1]).first(kRoom);
  ASSERT_OK(
      ends[0]->Stage({absl::MakeSpan(messages), absl::MakeSpan(messages)}, MemoryKind::kHost));
  ASSERT_OK(ends[1]->Stage({room, room}, MemoryKind::kHost));
  std::vector<size_t> arrived;
  for (const size_t size : {kRoom + 1, messages.size(), kRoom}) {
    ends[0]->SendStaged(BytesOf(size), size);
    while (ends[0]->sending() || (size == kRoom && arrived.empty())) {
      ends[0]->Poll([](const Fragment&) {});
      ends[1]->Poll([&](const Fragment& in) { arrived.push_back(*FromBytes<size_t>(in.label)); });
    }
  }
  ends[0].reset();
  EXPECT_EQ(arrived, std::vector{kRoom});
  std::fill(messages.begin() + kRoom, messages.end(), std::byte{0});
  EXPECT_TRUE(own[1] == messages);
}

TEST_P(UcxLinkTest, AnEndThatGoesMidStagedMessageIsOnlySilent) {
  constexpr size_t kBytes = 32 << 20;
  Stage(kBytes);
  std::ranges::fill(theirs[0], std::byte{1});
  std::ranges::fill(theirs[1], std::byte{1});
  const auto unexpected = [](const Fragment&) { ADD_FAILURE() << "half a message arrived"; };
  for (const int side : {0, 1}) ends[side]->SendStaged({}, kBytes);
  while (own[0][0] == std::byte{0} || own[1][0] == std::byte{0}) {
    for (const int side : {0, 1}) ends[side]->Poll(unexpected);
  }
  ends[1].reset();
  const Buffer fenced = own[1];
  for (int poll = 0; poll < 1000; ++poll) ends[0]->Poll(unexpected);
  ends[0].reset();
  EXPECT_TRUE(own[1] == fenced);
}

TEST_P(UcxLinkTest, GpuMemoryThatUcxDoesNotKnowIsRefused) {
  EXPECT_THAT(ends[0]->Stage({}, MemoryKind::kGpu), FailsWith("cuda_copy"));
}

TEST_P(UcxLinkTest, APeerThatGoesMidMessageIsOnlySilent) {
  const std::vector<Buffer> greeting = {Buffer(1)};
  {
    const std::jthread other([&] { Exchange(1, greeting); });
    Exchange(0, greeting);
  }
  const Buffer large(16 << 20);
  ends[0]->Send({}, large);
  ends[1].reset();
  int fragments = 0;
  for (int poll = 0; poll < 1000; ++poll) ends[0]->Poll([&](const Fragment&) { ++fragments; });
  ends[0]->Send({}, large);
  ends[0].reset();
  EXPECT_EQ(fragments, 0);
}

}  // namespace
}  // namespace shoal
