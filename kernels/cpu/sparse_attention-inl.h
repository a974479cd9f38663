// Attention over keys that are listed for each token, and the choice of those keys.
#if defined(SHOAL_KERNELS_CPU_SPARSE_ATTENTION_INL_H_) == defined(HWY_TARGET_TOGGLE)
#ifdef SHOAL_KERNELS_CPU_SPARSE_ATTENTION_INL_H_
#undef SHOAL_KERNELS_CPU_SPARSE_ATTENTION_INL_H_
#else
#define SHOAL_KERNELS_CPU_SPARSE_ATTENTION_INL_H_
#endif

#include <algorithm>
#include <numeric>
#include <vector>

#include "kernels/cpu/attention-inl.h"
#include "kernels/cpu/cache-inl.h"
#include "kernels/state_ops.h"

HWY_BEFORE_NAMESPACE();
namespace shoal::cpu::HWY_NAMESPACE {

// The heads are the columns of a panel, and summaries the rows that go through it.
inline void ScoreSummaries(const ChooseSummaries& op, const Chunk& chunk, int row,
                           std::vector<float>& scores) {
  static_assert(kMaxIndexHeads == kPanelWidth);
  const int size = op.summaries.size;
  HWY_ALIGN Bf16 panel[PanelSize(kMaxIndexSize)] = {};
  for (int head = 0; head < op.heads(); ++head)
    StoreColumn(op.queries.row(row) + head * size, size, head, panel);

  HWY_ALIGN float sums[kTileRows][kPanelWidth];
  Tile tile{.panel = panel,
            .strip_stride = StripBytes(WeightFormat::kBf16, size),
            .inputs = size,
            .sums = sums[0],
            .sums_stride = kPanelWidth};
  for (int first = 0; first < std::ssize(scores); first += kTileRows) {
    tile.row_count = std::min(static_cast<int>(scores.size()) - first, kTileRows);
    for (int r = 0; r < tile.row_count; ++r)
      tile.rows[r] = op.summaries.Row(op.sequences, chunk, first + r);
    Multiply(tile);
    for (int r = 0; r < tile.row_count; ++r) {
      Vector score = Splat(0);
      ForEachVector(op.heads(), [&](int i, int lanes) HWY_ATTR {
        score = hn::MulAdd(hn::ZeroIfNegative(Read(sums[r] + i, lanes)),
                           Read(op.weights.row(row) + i, lanes), score);
      });
      scores[first + r] = hn::GetLane(Bounded(hn::SumOfLanes(kFloats, score), kLargest));
    }
  }
}

inline void Run(const ChooseSummaries& op, ThreadPool& pool) {
  pool.Run(*op.count.address(), [&](int row, int /*next*/) HWY_ATTR {
    const Chunk& chunk = op.sequences.ChunkOf(row);
    const int count = op.summaries.CountAt(PositionOf(chunk, row));
    if (count <= op.chosen.width) return;
    std::vector<float> scores(count);
    ScoreSummaries(op, chunk, row, scores);
    std::vector<int32_t> order(count);
    std::iota(order.begin(), order.end(), 0);
    const auto end = order.begin() + op.chosen.width;
    std::ranges::nth_element(order, end, {}, [&](int i) { return std::pair(-scores[i], i); });
    std::sort(order.begin(), end);
    std::copy(order.begin(), end, op.chosen.row(row));
  });
}

// A task lays its token's keys out as pages of latents, which costs little beside so many heads.
inline void Run(const AttendToList& op, ThreadPool& pool) {
  const int count = *op.count.address();
  if (count == 0) return;
  const int heads = op.AsAttend().shape.query_heads;
  const int splits = std::min(CeilDiv(pool.threads(), count), heads);
  pool.Run(count * splits, [&](int task, int /*next*/) HWY_ATTR {
    const int row = task / splits;
    const int keys = op.keys.CountFor(row);
    Attend attend = op.AsAttend();
    const size_t page_size = CachedHeadSize(attend.shape);
    std::vector<int32_t> table(CeilDiv(keys, kPageTokens));
    std::iota(table.begin(), table.end(), 0);
    thread_local std::vector<Bf16> pages;
    pages.resize(std::max(pages.size(), table.size() * page_size));
    attend.page_table = {table.data(), table.size()};
    attend.cache = {DeviceSpan(pages.data(), pages.size()).bytes(), page_size * sizeof(Bf16)};

    const Chunk& chunk = op.keys.sequences.ChunkOf(row);
    for (int key = 0; key < keys; ++key) {
      StoreColumn(op.keys.Key(chunk, row, key), attend.shape.head_size, key % kPageTokens,
                  CachedHead(attend.cache, attend.shape, key / kPageTokens, 0).keys);
    }
    const int first = PartStart(heads, splits, task % splits);
    AttentionTask(attend, op.TokenChunk(row), first,
                  PartStart(heads, splits, task % splits + 1) - first)
        .Run();
  });
}

}  // namespace shoal::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
