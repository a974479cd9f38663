// Shares a step's attention out among the blocks, each of which works out the same plan.
#pragma once

#include <concepts>

#include "kernels/cuda/device/attention_tile.h"

namespace shoal::cuda {

// What a chunk takes.
struct ChunkWork {
  Chunk chunk;
  int rows = 0;  // For each KV head.
  int tiles = 0;
  int tasks = 0;  // Unless they are split.
  int pages = 0;  // For each of those, at most.

  template <typename Kernel>
  static SHOAL_DEVICE ChunkWork Of(const Kernel& kernel, int index) {
    const Attend& op = kernel.op;
    const Chunk chunk = kernel.ChunkAt(index);
    const int rows = chunk.rows * (op.shape.query_heads / op.shape.kv_heads);
    const int tiles = CeilDiv(rows, int{kTeamRows});
    const int keys = chunk.first_position + chunk.rows;
    return {chunk, rows, tiles, tiles * TasksOfTile(op.shape),
            CeilDiv(op.window > 0 ? std::min(keys, op.window) : keys, int{kPageTokens})};
  }

  static SHOAL_DEVICE int TasksOfTile(const AttentionShape& shape) {
    return shape.kv_heads * CeilDiv(shape.value_size(), int{kAttentionColumns});
  }

  // A decoding sequence with more than a fair share of pages is split among blocks.
  SHOAL_DEVICE int Parts(const AttendRows& kernel, int fair_pages) const {
    constexpr int kFewestPages = 4;  // For less, the meeting costs more than it saves.
    if (rows > kernel.most_split_rows() || pages < kFewestPages) return 1;
    return std::min(CeilDiv(pages, fair_pages), kernel.strands());
  }

  // A pair of how many tasks are split and how many there are then.
  SHOAL_DEVICE uint64_t Count(const AttendRows& kernel, int fair_pages) const {
    const int parts = Parts(kernel, fair_pages);
    return PairOf(parts > 1 ? tasks : 0, tasks * parts);
  }

  // The last rows of a prompt take longest, so they go first.
  SHOAL_DEVICE AttentionTask TaskAt(int index, const AttendRows& kernel, int fair_pages,
                                    int split_before) const {
    const AttentionShape& shape = kernel.op.shape;
    const int whole = index % tasks;
    const int of_tile = whole % TasksOfTile(shape);
    return {.chunk = chunk,
            .first_row = (tiles - 1 - whole / TasksOfTile(shape)) * kTeamRows,
            .kv_head = of_tile % shape.kv_heads,
            .column = of_tile / shape.kv_heads * kAttentionColumns,
            .part = index / tasks,
            .parts = Parts(kernel, fair_pages),
            .split = split_before + whole};
  }
};

// A little over a block's share. So fewer tasks are split than there are blocks.
template <typename Kernel>
SHOAL_DEVICE int FairPages(const Kernel& kernel, int chunks) {
  uint64_t pages = 0;
  for (int index = ThreadIndex(); index < chunks; index += BlockThreads()) {
    const ChunkWork work = ChunkWork::Of(kernel, index);
    pages += static_cast<uint64_t>(work.tasks) * work.pages;
  }
  return static_cast<int>(1.25F * static_cast<float>(BlockReduce(pages, Sum())) /
                          static_cast<float>(GridBlocks())) +
         1;
}

template <std::derived_from<AttendRows> Kernel>
SHOAL_DEVICE void Run(const Kernel& kernel) {
  const Attend& op = kernel.op;
  AllowNextKernel();
  if (ThreadIndex() < kernel.stages)
    InitBarrier(AttentionTile<Kernel, 1>::Filled(ThreadIndex()),
                std::is_same_v<Kernel, AttendRows> ? kRangeArrivals : kTeamThreads);
  const int chunks = *op.chunk_count.address();
  const int fair_pages = FairPages(kernel, chunks);

  RingPlace ring;
  int lap = 0;
  // Blocks take turns back and forth, which evens out tasks that get ever shorter.
  const auto own_task = [&] {
    return lap * GridBlocks() + (lap % 2 == 0 ? BlockIndex() : GridBlocks() - 1 - BlockIndex());
  };
  uint64_t listed = 0;  // Split tasks and all.
  ForEachTogether(chunks, [&](int index, bool live) {
    const uint64_t own = live ? ChunkWork::Of(kernel, index).Count(kernel, fair_pages) : 0;
    const uint64_t before = BlockScan(own, listed);
    SHOAL_ROLLED
    for (; own_task() < LowOf(listed); ++lap) {
      if (const int task = own_task() - LowOf(before); task >= 0 && task < LowOf(own)) {
        *Shared<AttentionTask>() =
            ChunkWork::Of(kernel, index).TaskAt(task, kernel, fair_pages, HighOf(before));
      }
      SyncBlock();
      if (TaskColumns(op.shape) == kRun) {
        AttentionTile<Kernel, 1>(kernel, *Shared<AttentionTask>(), ring).Run();
      } else {
        AttentionTile<Kernel, 2>(kernel, *Shared<AttentionTask>(), ring).Run();
      }
      SyncBlock();
    }
  });
  if (BlockIndex() == 0) AwaitEarlierKernels();
}

}  // namespace shoal::cuda
