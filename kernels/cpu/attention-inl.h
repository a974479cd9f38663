// Blocked attention over the paged cache, in one formulation for prefill and decode.
#if defined(SHOAL_KERNELS_CPU_ATTENTION_INL_H_) == defined(HWY_TARGET_TOGGLE)
#ifdef SHOAL_KERNELS_CPU_ATTENTION_INL_H_
#undef SHOAL_KERNELS_CPU_ATTENTION_INL_H_
#else
#define SHOAL_KERNELS_CPU_ATTENTION_INL_H_
#endif

#include <algorithm>
#include <vector>

#include "kernels/cpu/thread_pool.h"
#include "kernels/cpu/tile-inl.h"

HWY_BEFORE_NAMESPACE();
namespace shoal::cpu::HWY_NAMESPACE {

// Keys are split at multiples of this position. Each segment gets a softmax of its own, and the
// segments are merged in order, so a query's result does not depend on its neighbours.
inline constexpr int kSegmentTokens = 8 * kPageTokens;
// A task takes enough query rows to reuse a segment well from the second level of cache.
inline constexpr int kQueryRowsPerTask = 96;

// Lays out the latents of a page's first `tokens` keys as values. Two tokens by two numbers are 64
// bits in either layout, with the middle two swapped.
inline void ValuesOfLatents(const Bf16* keys, const AttentionShape& shape, int tokens,
                            Bf16* values) {
  const hn::Full128<uint64_t> squares;
  const hn::Full128<uint16_t> numbers;
  const auto load = [&](const Bf16* from) HWY_ATTR {
    const auto square = hn::LoadU(numbers, reinterpret_cast<const uint16_t*>(from));
    return hn::BitCast(squares, hn::Per4LaneBlockShuffle<3, 1, 2, 0>(square));
  };
  constexpr int kPairSize = 2 * kStripWidth;
  for (int first = 0; first < tokens; first += kStripWidth) {
    // A latent that is not a multiple of four takes two more numbers from the rest of its key.
    for (size_t i = 0; i < static_cast<size_t>(shape.latent_size); i += 4) {
      const Bf16* from = keys + PanelIndex(i, first, shape.head_size);
      Bf16* to = values + i / kPanelWidth * PanelSize(kPageTokens) +
                 PanelIndex(first, i % kPanelWidth, kPageTokens);
#pragma GCC unroll 4
      for (int token = 0; token < kStripWidth; token += 4, to += 2 * kPairSize) {
        const auto low = load(from + 2 * token);
        const auto high = load(from + 2 * token + kPairSize);
        hn::StoreU(hn::InterleaveLower(squares, low, high), squares,
                   reinterpret_cast<uint64_t*>(to));
        hn::StoreU(hn::InterleaveUpper(squares, low, high), squares,
                   reinterpret_cast<uint64_t*>(to + kPairSize));
      }
    }
  }
}

// Attention for some tokens of one chunk and some query heads that share one KV head. A row is one
// query head of one token.
class AttentionTask {
 public:
  AttentionTask(const Attend& op, const Chunk& tokens, int first_head, int heads)
      : op_(op),
        tokens_(tokens),
        first_head_(first_head),
        heads_(heads),
        kv_head_(first_head / (op.shape.query_heads / op.shape.kv_heads)),
        size_(op.shape.value_size()) {}

  void Run() {
    const int rows = tokens_.rows * heads_;
    thread_local std::vector<float> state;
    state.resize(static_cast<size_t>(rows) * (size_ + 2));
    largest_ = state.data();
    totals_ = largest_ + rows;
    sums_ = totals_ + rows;

    const int tiles = CeilDiv(rows, kTileRows);
    for (int segment = FirstKey(0) / kSegmentTokens * kSegmentTokens; segment < EndKey(rows - 1);
         segment += kSegmentTokens) {
      if (op_.shape.latent_size > 0) LayOutLatents(segment, rows);
      for (int tile = 0; tile < tiles; ++tile) {
        // Only the first tile finds the segment cold.
        AddSegment(segment, PartStart(rows, tiles, tile), PartStart(rows, tiles, tile + 1),
                   /*prefetch=*/tile == 0);
      }
    }
    for (int row = 0; row < rows; ++row) {
      const Vector scale = Splat(InverseTotal(row));
      Bf16* out = HeadOf(op_.out, size_, row);
      ForEachVector(size_, [&](int i, int lanes) HWY_ATTR {
        Write(hn::Mul(Read(sums_ + row * size_ + i, lanes), scale), out + i, lanes);
      });
    }
  }

 private:
  // A row sees the keys between these two.
  int FirstKey(int row) const { return op_.window > 0 ? std::max(EndKey(row) - op_.window, 0) : 0; }
  int EndKey(int row) const { return tokens_.first_position + row / heads_ + 1; }

  // Where the first page that a row needs of a segment starts in it.
  int FirstPageIn(int segment, int row) const {
    return std::max(FirstKey(row) - segment, 0) / kPageTokens * kPageTokens;
  }

  Bf16* HeadOf(const DeviceRows<Bf16>& buffer, int size, int row) const {
    return buffer.row(tokens_.first_row + row / heads_) + (first_head_ + row % heads_) * size;
  }

  CachedHead PageAt(int position) const {
    const int page = op_.page_table.address()[tokens_.first_page + position / kPageTokens];
    CachedHead head(op_.cache, op_.shape, page, kv_head_);
    if (latent_values_ != nullptr) {
      head.values =
          latent_values_ + position % kSegmentTokens / kPageTokens * ValuesSize(op_.shape);
    }
    return head;
  }

  void LayOutLatents(int segment, int rows) {
    struct alignas(64) Panel {
      Bf16 values[PanelSize(kPageTokens)];
    };
    thread_local std::vector<Panel> panels;
    panels.resize(kSegmentTokens / kPageTokens * ValuePanels(op_.shape));
    latent_values_ = reinterpret_cast<Bf16*>(panels.data());
    const int end = std::min(EndKey(rows - 1), segment + kSegmentTokens);
    for (int key = segment + FirstPageIn(segment, 0); key < end; key += kPageTokens) {
      const CachedHead page = PageAt(key);
      ValuesOfLatents(page.keys, op_.shape, std::min(end - key, kPageTokens), page.values);
    }
  }

  float InverseTotal(int row) const {
    if (op_.sinks.empty()) return 1 / totals_[row];
    const float lead = op_.sinks.address()[first_head_ + row % heads_] - largest_[row] * op_.scale;
    const float decay = hn::GetLane(ExpOfNegative(Splat(-std::abs(lead))));
    return lead > 0 ? decay / (totals_[row] * decay + 1) : 1 / (totals_[row] + decay);
  }

  void AddSegment(int segment, int first_row, int end_row, bool prefetch) {
    const int all_keys = EndKey(end_row - 1);
    const int start = FirstPageIn(segment, first_row);
    const int keys = std::min(all_keys - segment, kSegmentTokens);
    if (keys <= start) return;
    const int rows = end_row - first_row;
    const int key_size = op_.shape.head_size;
    HWY_ALIGN float scores[kTileRows][kSegmentTokens];
    HWY_ALIGN Bf16 weights[kTileRows][kSegmentTokens];
    HWY_ALIGN float sums[kTileRows][kMaxHeadSize];

    Tile tile{.row_count = rows,
              .strip_stride = StripBytes(WeightFormat::kBf16, key_size),
              .inputs = key_size,
              .sums_stride = kSegmentTokens};
    for (int r = 0; r < rows; ++r) tile.rows[r] = HeadOf(op_.queries, key_size, first_row + r);
    for (int key = start; key < keys; key += kPageTokens) {
      tile.panel = PageAt(segment + key).keys;
      tile.sums = &scores[0][key];
      const Bf16* upcoming = !prefetch                  ? nullptr
                             : key + kPageTokens < keys ? PageAt(segment + key + kPageTokens).keys
                                                        : PageAt(segment + start).values;
      tile.upcoming = {upcoming, tile.strip_stride, 1};
      Multiply(tile);
    }

    float largest[kTileRows];
    float totals[kTileRows];
    bool sees_any[kTileRows];
    for (int r = 0; r < rows; ++r) {
      const int first = std::clamp(FirstKey(first_row + r) - segment, start, keys);
      const int end = std::clamp(EndKey(first_row + r) - segment, first, keys);
      sees_any[r] = first < end;
      largest[r] = Largest(scores[r] + first, end - first);
      totals[r] =
          Exponentiate(scores[r] + first, end - first, largest[r], op_.scale, weights[r] + first);
      std::fill(weights[r] + start, weights[r] + first, Bf16{});
      std::fill(weights[r] + end, weights[r] + RoundUp(keys, 2), Bf16{});
    }

    tile.sums_stride = kMaxHeadSize;
    tile.strip_stride = StripBytes(WeightFormat::kBf16, kPageTokens);
    for (int key = start; key < keys; key += kPageTokens) {
      for (int r = 0; r < rows; ++r) tile.rows[r] = &weights[r][key];
      tile.inputs = std::min(RoundUp(keys - key, 2), kPageTokens);
      tile.accumulate = key > start;
      const int next = segment + key + kPageTokens;
      const Bf16* upcoming = !prefetch || next >= all_keys ? nullptr
                             : key + kPageTokens < keys    ? PageAt(next).values
                                                           : PageAt(next).keys;
      for (int panel = 0; panel < ValuePanels(op_.shape); ++panel) {
        const size_t offset = panel * PanelSize(kPageTokens);
        tile.panel = PageAt(segment + key).values + offset;
        tile.upcoming = {upcoming == nullptr ? nullptr : upcoming + offset, tile.strip_stride, 1};
        tile.sums = &sums[0][panel * kPanelWidth];
        Multiply(tile);
      }
    }

    for (int r = 0; r < rows; ++r) {
      if (!sees_any[r]) continue;
      Merge(first_row + r, FirstKey(first_row + r) >= segment, largest[r], totals[r], sums[r]);
    }
  }

  void Merge(int row, bool first, float largest, float total, const float* sums) {
    float* merged = sums_ + row * size_;
    if (first) {
      largest_[row] = largest;
      totals_[row] = total;
      std::copy_n(sums, size_, merged);
      return;
    }
    const float overall = std::max(largest, largest_[row]);
    const Vector old_scale = ExpOfNegative(Splat((largest_[row] - overall) * op_.scale));
    const Vector new_scale = ExpOfNegative(Splat((largest - overall) * op_.scale));
    largest_[row] = overall;
    totals_[row] = totals_[row] * hn::GetLane(old_scale) + total * hn::GetLane(new_scale);
    ForEachVector(size_, [&](int i, int lanes) HWY_ATTR {
      Write(hn::MulAdd(Read(merged + i, lanes), old_scale, hn::Mul(Read(sums + i), new_scale)),
            merged + i, lanes);
    });
  }

  const Attend& op_;
  const Chunk tokens_;
  const int first_head_;
  const int heads_;
  const int kv_head_;
  const int size_;                 // Of a value.
  Bf16* latent_values_ = nullptr;  // Those of the segment in hand.
  // By row, over the segments so far: the largest score, and the sums of weights and of values.
  float* largest_ = nullptr;
  float* totals_ = nullptr;
  float* sums_ = nullptr;
};

inline void Run(const Attend& op, ThreadPool& pool) {
  const int tokens_per_task =
      std::max(1, kQueryRowsPerTask * op.shape.kv_heads / op.shape.query_heads);
  std::vector<Chunk> parts;
  for (int index = 0; index < *op.chunk_count.address(); ++index) {
    const Chunk& chunk = op.chunks.address()[index];
    for (int start = 0; start < chunk.rows; start += tokens_per_task) {
      parts.push_back({chunk.first_row + start, std::min(tokens_per_task, chunk.rows - start),
                       chunk.first_position + start, chunk.first_page});
    }
  }
  const int count = static_cast<int>(parts.size());
  if (count == 0) return;
  // The heads that share keys stay together, unless threads would then be idle.
  const int group = op.shape.query_heads / op.shape.kv_heads;
  const int splits = std::min(CeilDiv(pool.threads(), count * op.shape.kv_heads), group);
  const int head_runs = op.shape.kv_heads * splits;
  pool.Run(count * head_runs, [&](int task, int /*next*/) HWY_ATTR {
    const int first = PartStart(op.shape.query_heads, head_runs, task / count);
    const int end = PartStart(op.shape.query_heads, head_runs, task / count + 1);
    AttentionTask(op, parts[task % count], first, end - first).Run();
  });
}

}  // namespace shoal::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
