// Shares a step's attention out among the blocks, each of which works out the same plan.
#pragma once

#include "kernels/cuda/device/attention_tile.h"

namespace shoal::cuda {

// What one KV head of a chunk takes.
struct ChunkWork {
  Chunk chunk;
  int rows = 0;
  int tiles = 0;
  int pages = 0;

  static SHOAL_DEVICE ChunkWork Of(const Attend& op, int index) {
    const Chunk chunk = op.chunks.address()[index];
    const int rows = chunk.rows * (op.shape.query_heads / op.shape.kv_heads);
    return {chunk, rows, CeilDiv(rows, int{kTeamRows}),
            CeilDiv(chunk.first_position + chunk.rows, int{kPageTokens})};
  }

  // A decoding sequence with more than a fair share of pages is split among blocks.
  SHOAL_DEVICE int Parts(int head_size, int fair_pages) const {
    constexpr int kFewestPages = 4;  // For less, the meeting costs more than it saves.
    if (rows > kMostSharedRows || head_size > kAttentionColumns || pages < kFewestPages) return 1;
    return std::min(CeilDiv(pages, fair_pages), int{kStrands});
  }

  // A pair of how many heads are split and how many tasks there are.
  SHOAL_DEVICE uint64_t Count(const AttentionShape& shape, int fair_pages) const {
    const int parts = Parts(shape.head_size, fair_pages);
    return PairOf(parts > 1 ? shape.kv_heads : 0, shape.kv_heads * tiles * parts);
  }

  // The last rows of a prompt take longest, so they go first.
  SHOAL_DEVICE AttentionTask TaskAt(int index, const AttentionShape& shape, int fair_pages,
                                    SharedStrands* shared) const {
    const int parts = Parts(shape.head_size, fair_pages);
    const int head = index % shape.kv_heads;
    const int piece = index / shape.kv_heads;
    return {chunk,        (tiles - 1 - piece / parts) * kTeamRows, head, piece % parts, parts,
            shared + head};
  }
};

// A little over a block's share. So fewer heads are split than there are blocks.
SHOAL_DEVICE int FairPages(const Attend& op, int chunks) {
  uint64_t pages = 0;
  for (int index = ThreadIndex(); index < chunks; index += BlockThreads()) {
    const ChunkWork work = ChunkWork::Of(op, index);
    pages += static_cast<uint64_t>(work.tiles) * work.pages * op.shape.kv_heads;
  }
  return static_cast<int>(1.25F * static_cast<float>(BlockReduce(pages, Sum())) /
                          static_cast<float>(GridBlocks())) +
         1;
}

SHOAL_DEVICE void Run(const AttendRows& kernel) {
  const Attend& op = kernel.op;
  AllowNextKernel();
  if (ThreadIndex() < kernel.stages)
    InitBarrier(AttentionTile<1>::Filled(ThreadIndex()), kRangeArrivals);
  const int chunks = *op.chunk_count.address();
  const int fair_pages = FairPages(op, chunks);

  RingPlace ring;
  int lap = 0;
  // Blocks take turns back and forth, which evens out tasks that get ever shorter.
  const auto own_task = [&] {
    return lap * GridBlocks() + (lap % 2 == 0 ? BlockIndex() : GridBlocks() - 1 - BlockIndex());
  };
  uint64_t listed = 0;  // Split heads and tasks.
  ForEachTogether(chunks, [&](int index, bool live) {
    const uint64_t own = live ? ChunkWork::Of(op, index).Count(op.shape, fair_pages) : 0;
    const uint64_t before = BlockScan(own, listed);
    SHOAL_ROLLED
    for (; own_task() < LowOf(listed); ++lap) {
      if (const int task = own_task() - LowOf(before); task >= 0 && task < LowOf(own)) {
        *Shared<AttentionTask>() = ChunkWork::Of(op, index).TaskAt(task, op.shape, fair_pages,
                                                                   kernel.shared + HighOf(before));
      }
      SyncBlock();
      if (op.shape.head_size <= kRun) {
        AttentionTile<1>(kernel, *Shared<AttentionTask>(), ring).Run();
      } else {
        AttentionTile<2>(kernel, *Shared<AttentionTask>(), ring).Run();
      }
      SyncBlock();
    }
  });
  if (BlockIndex() == 0) AwaitEarlierKernels();
}

}  // namespace shoal::cuda
