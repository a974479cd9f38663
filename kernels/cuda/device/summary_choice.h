// ChooseSummaries. A token has a block, or several if there are enough, of which the last chooses.
#pragma once

#include "kernels/cuda/device/sampling.h"

namespace shoal::cuda {

class SummaryChoice {
 public:
  SHOAL_DEVICE SummaryChoice(const ChooseSummaries& op, int row, float* scores)
      : op_(op),
        chunk_(op.sequences.ChunkOf(row)),
        row_(row),
        count_(op.summaries.CountAt(PositionOf(chunk_, row))),
        scores_(scores) {}

  SHOAL_DEVICE bool needed() const { return count_ > op_.chosen.width; }

  // Summaries are the rows of a product, and heads its columns.
  SHOAL_DEVICE void Score(int part, int parts) const {
    const int size = op_.summaries.size;
    std::byte* const queries = Panels();
    std::byte* const summaries = queries + PageRunsBytes(kMaxIndexSize);
    float weights[kMaxIndexHeads / 4];
    SHOAL_UNROLL
    for (int at = 0; at < kMaxIndexHeads / 4; ++at)
      weights[at] = HeadOf(at) < op_.heads() ? op_.weights.row(row_)[HeadOf(at)] : 0;
    SyncBlock();
    CopyRowsAsync(queries, size, [&](int head) {
      return op_.queries.row(row_) + std::min(head, op_.heads() - 1) * size;
    });
    SHOAL_ROLLED
    for (int first = part * kTeamRows; first < count_; first += parts * kTeamRows) {
      CopyRowsAsync(summaries, size, [&](int index) {
        return op_.summaries.Row(op_.sequences, chunk_, std::min(first + index, count_ - 1));
      });
      AwaitCopies();
      FenceCopies();
      SyncBlock();
      float sums[kMaxIndexHeads / 2];
      MultiplyPanels(sums, summaries, queries, size);
      SyncBlock();
      SHOAL_UNROLL
      for (int half = 0; half < 2; ++half) {
        float score = 0;
        SHOAL_UNROLL
        for (int at = 0; at < kMaxIndexHeads / 4; ++at)
          score = fmaf(fmaxf(sums[at / 2 * 4 + 2 * half + at % 2], 0), weights[at], score);
        score = WarpReduce(score, Sum(), /*lanes=*/4);
        // As a positive number in the same order, which is what HighestFloor() takes.
        const auto ordered = static_cast<uint32_t>(RankOf(Bounded(score), 0) >> 34);
        const int index = first + Warp() * 16 + 8 * half + Lane() / 4;
        StoreIf(index < count_ && Lane() % 4 == 0, scores_ + index, ordered);
      }
    }
    AwaitCopies();
  }

  SHOAL_DEVICE void Choose() const {
    const int wanted = op_.chosen.width;
    const float floor = HighestFloor(scores_, count_, 0, wanted, /*count=*/true);
    int above = 0;
    ForEachOfRow(scores_, count_, [&](int, float score) { above += score > floor ? 1 : 0; });
    const int ties = wanted - BlockReduce(above, Sum());

    // Each thread takes a run of them, so that one scan puts all in order.
    const int share = CeilDiv(count_, BlockThreads());
    const int first = share * ThreadIndex();
    const auto for_each_own = [&](auto use) {
      ForEachLoaded(
          first, std::min(first + share, +count_), 1, [&](int i) { return scores_[i]; }, use);
    };
    const auto tally = [&](float score) { return PairOf(score > floor, score == floor); };
    uint64_t own = 0;
    for_each_own([&](int, float score) { own += tally(score); });
    uint64_t total = 0;
    uint64_t before = BlockScan(own, total);
    for_each_own([&](int index, float score) {
      if (score > floor || (score == floor && LowOf(before) < ties))
        op_.chosen.row(row_)[HighOf(before) + std::min(LowOf(before), ties)] = index;
      before += tally(score);
    });
  }

 private:
  static SHOAL_DEVICE int HeadOf(int at) { return at / 2 * 8 + Lane() % 4 * 2 + at % 2; }

  const ChooseSummaries& op_;
  const Chunk chunk_;
  const int row_;
  const int count_;
  float* const scores_;
};

SHOAL_DEVICE void Run(const ChooseSummaryRows& kernel) {
  const ChooseSummaries& op = kernel.op;
  const int count = *op.count.address();
  const int parts = std::max(GridBlocks() / std::max(count, 1), 1);
  TakeTurn();
  SHOAL_ROLLED
  for (int task = BlockIndex(); task < count * parts; task += GridBlocks()) {
    const int place = BlockIndex() / parts;
    const SummaryChoice choice(op, task / parts,
                               kernel.scores + static_cast<size_t>(place) * op.most_summaries);
    if (!choice.needed()) continue;
    choice.Score(task % parts, parts);
    if (IsLastBlock(kernel.tickets + place, parts)) choice.Choose();
  }
}

}  // namespace shoal::cuda
