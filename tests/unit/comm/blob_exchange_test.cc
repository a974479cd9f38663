#include "comm/blob_exchange.h"

#include "tests/support/memory_link.h"
#include "tests/support/status_matchers.h"

namespace shoal {
namespace {

using Buffer = std::vector<std::byte>;
using JobId = BlobExchange::JobId;

constexpr size_t kLarge = 1'200'003;  // Several pieces.

struct Worker final : BlobStore {
  absl::Status Read(BlobName blob, size_t offset, absl::Span<std::byte> out) override {
    if (blob.index >= blobs.size()) return absl::NotFoundError("no such blob");
    const Buffer& data = blobs[blob.index];
    if (offset > data.size() || out.size() > data.size() - offset) return absl::OutOfRangeError("");
    std::copy_n(data.data() + offset, out.size(), out.data());
    return absl::OkStatus();
  }

  void Write(BlobName blob, size_t offset, Bytes data) override {
    ASSERT_LE(offset + data.size(), blobs.at(blob.index).size());
    std::ranges::copy(data, blobs[blob.index].data() + offset);
    ++writes;
  }

  std::vector<Buffer> blobs;
  int writes = 0;
  BlobExchange exchange{*this};
};

// Worker 0 is linked to workers 1 and 2. Each has its own data in blob 0, and room in blob 1.
class BlobExchangeTest : public testing::Test {
 protected:
  BlobExchangeTest() {
    for (Worker& worker : workers) worker.blobs = {dice.Noise(kLarge), Buffer(kLarge)};
    for (const int peer : {1, 2}) {
      workers[0].exchange.AddLink(PeerId{peer}, wires[peer - 1].End(0));
      workers[peer].exchange.AddLink(PeerId{0}, wires[peer - 1].End(1));
    }
  }

  static BlobCopy From(int peer, size_t offset = 0, size_t bytes = kLarge) {
    return {PeerId{peer}, {0, 0}, {0, 1}, offset, bytes};
  }

  JobId Start(const std::vector<BlobCopy>& copies, bool urgent = false, int worker = 0) {
    const JobId id{++jobs_};
    workers[worker].exchange.Start(id, copies, urgent, [this, id](absl::Status status) {
      EXPECT_TRUE(results.emplace(id, std::move(status)).second) << "a job ended twice";
      order.push_back(id);
    });
    return id;
  }

  bool Poll(bool only_urgent = false) {
    bool moved = false;
    for (Worker& worker : workers) moved |= worker.exchange.Poll(now, {only_urgent, only_urgent});
    return moved;
  }

  void Settle(bool only_urgent = false) {
    while (Poll(only_urgent)) {
    }
  }

  absl::Status ResultOf(JobId id) {
    Settle();
    return results.contains(id) ? results[id] : absl::UnknownError("it has not ended");
  }

  bool Copied(int peer, size_t offset = 0, size_t bytes = kLarge, int to = 0) const {
    return std::memcmp(&workers[to].blobs[1][offset], &workers[peer].blobs[0][offset], bytes) == 0;
  }

  Dice dice{1};
  Wire wires[2] = {Wire(1, 4096), Wire(2, 4096)};
  Worker workers[3];
  absl::Time now = absl::UnixEpoch();
  std::map<JobId, absl::Status> results;
  std::vector<JobId> order;

 private:
  uint64_t jobs_ = 0;
};

TEST_F(BlobExchangeTest, CopiesFromSeveralPeersAndBothWaysAtOnce) {
  const JobId in = Start({From(1, 0, 600'001), From(2, 600'001, kLarge - 600'001), From(2, 0, 0)});
  const JobId out = Start({From(0)}, /*urgent=*/false, /*worker=*/1);
  EXPECT_OK(ResultOf(in));
  EXPECT_OK(ResultOf(out));
  EXPECT_OK(ResultOf(Start({})));
  EXPECT_TRUE(Copied(1, 0, 600'001) && Copied(2, 600'001, kLarge - 600'001));
  EXPECT_TRUE(Copied(0, 0, kLarge, /*to=*/1));
  EXPECT_FALSE(workers[0].exchange.busy());
}

TEST_F(BlobExchangeTest, UrgentJobsGoFirstInTheirOwnOrderAndAreNotHeldBack) {
  const JobId slow = Start({From(1)});
  const JobId first = Start({From(1)}, /*urgent=*/true);
  const JobId second = Start({From(1)}, /*urgent=*/true);
  Settle(/*only_urgent=*/true);
  EXPECT_EQ(order, (std::vector{first, second}));
  EXPECT_OK(ResultOf(slow));
}

// The parameter says whether the ends write into each other's memory.
class StagedBlobsTest : public BlobExchangeTest, public testing::WithParamInterface<bool> {};

INSTANTIATE_TEST_SUITE_P(Shared, StagedBlobsTest, testing::Bool());

TEST_P(StagedBlobsTest, NoDataGoesInFragments) {
  wires[0].AddStaging(100'000, GetParam());
  wires[0].Tamper([](Packet& packet) { return packet.total == 0; });
  const JobId out = Start({From(0)}, /*urgent=*/false, /*worker=*/1);
  EXPECT_OK(ResultOf(Start({From(1)})));
  EXPECT_OK(ResultOf(out));
  EXPECT_TRUE(Copied(1) && Copied(0, 0, kLarge, /*to=*/1));
  EXPECT_THAT(ResultOf(Start({From(1, kLarge - 5, 6)})), FailsWith("worker 1 no longer has"));
}

TEST_P(StagedBlobsTest, APieceThatWasGivenUpOnItsWayIsNotTakenForTheNext) {
  wires[0].AddStaging(1000, GetParam());
  wires[0].holds_staged = true;
  const JobId given_up = Start({From(1, 0, 1000)});
  Poll();
  Poll();
  workers[0].exchange.Cancel(given_up);
  const JobId job = Start({From(1, 1000, 1000)});
  for (int poll = 0; poll < 10; ++poll) Poll();
  wires[0].holds_staged = false;
  EXPECT_OK(ResultOf(job));
  EXPECT_TRUE(Copied(1, 1000, 1000));
}

TEST_P(StagedBlobsTest, ARequestThatWasOvertakenLeavesTheStagingAlone) {
  wires[0].AddStaging(1000, GetParam());
  std::vector<Packet> requests;
  wires[0].Tamper([&](Packet& packet) {
    requests.push_back(packet);
    return false;
  });
  const JobId given_up = Start({From(1, 0, 1000)});
  Settle();
  workers[0].exchange.Cancel(given_up);
  const JobId job = Start({From(1, 1000, 1000)});
  Settle();
  ASSERT_EQ(requests.size(), 2);

  wires[0].Tamper([](Packet&) { return true; });
  for (const int late : {1, 0}) {
    wires[0].End(0)->Send(requests[late].label, {});
    for (int poll = 0; poll < 10; ++poll) workers[1].exchange.Poll(now, {});
  }
  EXPECT_OK(ResultOf(job));
  EXPECT_TRUE(Copied(1, 1000, 1000));
}

TEST_F(BlobExchangeTest, DamagedDataIsNotWritten) {
  wires[0].Tamper([](Packet& packet) {
    if (packet.offset == 8192) packet.data[5] ^= std::byte{0x10};
    return true;
  });
  EXPECT_THAT(ResultOf(Start({From(1)})), FailsWith("checksum"));
  EXPECT_EQ(workers[0].writes, 0);
}

TEST_F(BlobExchangeTest, WhatCannotBeHadIsNamed) {
  EXPECT_THAT(ResultOf(Start({From(1, kLarge - 5, 6)})), FailsWith("worker 1 no longer has"));
  EXPECT_THAT(ResultOf(Start({From(1), From(9)})), FailsWith("worker 9 is not connected"));
}

TEST_F(BlobExchangeTest, NothingIsWrittenAfterACancelAndTheLinkStillWorks) {
  for (int polls = 0; polls < 60; polls += 1 + polls / 2) {
    const JobId job = Start({From(1)});
    for (int poll = 0; poll < polls; ++poll) Poll();
    const int writes = workers[0].writes;
    workers[0].exchange.Cancel(job);
    EXPECT_TRUE(absl::IsCancelled(results.at(job)));
    const size_t offset = dice.Below(kLarge - 9000);
    EXPECT_OK(ResultOf(Start({From(1, offset, 9000)})));
    EXPECT_TRUE(Copied(1, offset, 9000));
    EXPECT_EQ(workers[0].writes, writes + 1);
  }
}

TEST_F(BlobExchangeTest, ALostPeerFailsOnlyTheJobsThatNeedIt) {
  const JobId last_piece_asked = Start({From(1, 0, 10)});
  const JobId queued = Start({From(1), From(2)});
  const JobId other = Start({From(2)});
  Poll();
  workers[0].exchange.DropLink(PeerId{1});
  EXPECT_THAT(ResultOf(last_piece_asked), FailsWith("worker 1 has gone"));
  EXPECT_THAT(ResultOf(queued), FailsWith("worker 1 has gone"));
  EXPECT_OK(ResultOf(other));
  EXPECT_TRUE(Copied(2));
}

TEST_F(BlobExchangeTest, ASilentPeerTimesOut) {
  wires[0].GoSilent();
  const JobId job = Start({From(1)});
  EXPECT_THAT(ResultOf(job), FailsWith("has not ended"));
  now += absl::Minutes(1);
  EXPECT_THAT(ResultOf(job), FailsWith("worker 1 does not answer"));
}

// Requests are mutated too, except in the fields that name the data: those are the link's to guard.
TEST_F(BlobExchangeTest, EveryJobEndsAndSucceedsOnlyWithTheRightData) {
  Dice mutator(2);
  wires[0].Tamper([&](Packet& packet) {
    if (!mutator.OneIn(4)) return true;
    const auto flip = [&](Buffer& bytes, size_t first, size_t end) {
      if (first < end)
        bytes[first + mutator.Below(end - first)] ^= std::byte{1} << mutator.Below(8);
    };
    const int kind = mutator.Below(7);
    if (kind == 0) packet.label.resize(mutator.Below(Link::kMaxLabelBytes));
    if (kind == 1) flip(packet.label, 0, packet.total == 0 ? 16 : packet.label.size());
    if (kind == 2) flip(packet.label, 32, packet.label.size());
    if (kind == 3) flip(packet.data, 0, packet.data.size());
    if (kind == 4) packet.total += mutator.Bits() >> mutator.Between(1, 63);
    if (kind == 5) packet.offset = mutator.Below(packet.total - packet.data.size() + 1);
    return kind != 6;
  });
  int succeeded = 0;
  for (int trial = 0; trial < 1000; ++trial) {
    const size_t bytes = dice.Between(1, 12000);
    const size_t offset = dice.Below(kLarge - bytes);
    std::memset(&workers[0].blobs[1][offset], 0, bytes);
    const int writes = workers[0].writes;
    const JobId job = Start({From(1, offset, bytes)});
    Settle();
    now += absl::Minutes(1);
    Settle();
    const bool ok = results.at(job).ok();
    ASSERT_TRUE(ok ? Copied(1, offset, bytes) : workers[0].writes == writes) << "trial " << trial;
    succeeded += ok ? 1 : 0;
  }
  EXPECT_GT(succeeded, 100);
  EXPECT_LT(succeeded, 900);
}

}  // namespace
}  // namespace shoal
