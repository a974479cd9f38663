// Flash attention over the paged cache, in one formulation for prefill and decode.
#pragma once

#include "kernels/cuda/device/rotation.h"

namespace shoal::cuda {

// Up to 64 rows of one chunk and one KV head, where a row is one query head of one token.
struct alignas(8) AttentionTask {
  Chunk chunk;
  int first_row;
  int kv_head;
  int column;  // The first of the output.

  // With more than one part, this block takes only a share of the strands.
  int part;
  int parts;
  int split;  // Its number among the tasks that are split.
};

// The softmax of some strands: its largest score, as a power of 2, and its total weight.
struct SoftmaxScale {
  float largest = -1e30F;
  float total = 0;

  // Returns the factors for the sums so far and for those of `next`.
  SHOAL_DEVICE Vector<float, 2> Merge(const SoftmaxScale& next) {
    const float both = fmaxf(largest, next.largest);
    const Vector<float, 2> factors{Exp2(largest - both), Exp2(next.largest - both)};
    largest = both;
    total = Merged(total, next.total, factors);
    return factors;
  }

  static SHOAL_DEVICE float Merged(float so_far, float next, const Vector<float, 2>& factors) {
    return fmaf(so_far, factors.at[0], next * factors.at[1]);
  }
};

// A page or a strand that a row cannot see changes no bit of it, so its result does not depend on
// its neighbours. Shared memory has the queries, and then a ring of pages.
template <typename Kernel, int kValueRuns>
class AttentionTile {
 public:
  SHOAL_DEVICE AttentionTile(const Kernel& kernel, const AttentionTask& task, RingPlace& ring)
      : kernel_(kernel),
        op_(kernel.op),
        task_(task),
        ring_(ring),
        group_(op_.shape.query_heads / op_.shape.kv_heads),
        size_(op_.shape.head_size),
        rows_(std::min(task.chunk.rows * group_ - task.first_row, int{kTeamRows})),
        pages_(CeilDiv(KeyCount(rows_ - 1), int{kPageTokens})),
        first_strand_(strands() * task.part / task.parts),
        end_strand_(strands() * (task.part + 1) / task.parts) {}

  static SHOAL_DEVICE Barrier* Filled(int stage) {
    return Shared<Barrier>(sizeof(AttentionTask)) + stage;
  }

  SHOAL_DEVICE void Run() {
    // L2 is coherent, so this is safe even for a page that is still being written.
    if (const int strand = first_strand_ + ThreadIndex();
        !kListed && strand < end_strand_ && ThreadIndex() < kernel_.stages) {
      PrefetchRange(KeysOf(FirstPageOf(strand)), CachedHeadSize(op_.shape) * int{sizeof(Bf16)});
    }
    AwaitEarlierKernels();
    FetchQueries();
    AddPages();
    if (task_.parts > 1 && IsLastBlock(kernel_.tickets + task_.split, task_.parts)) MergeShared();
  }

 private:
  static constexpr bool kListed = std::is_same_v<Kernel, AttendListedRows>;
  static constexpr int kSums = kValueRuns * kRun / 2;
  static constexpr int kPageRunBytes = kPageTokens * kRunBytes;

  // A thread's part. Its two rows are OwnRow() and 8 more.
  struct Softmax {
    SoftmaxScale scales[2];
    float sums[kSums] = {};
  };

  static SHOAL_DEVICE int OwnRow() { return Warp() * 16 + Lane() / 4; }
  static constexpr int HalfOf(int sum) { return sum / 2 % 2; }
  static SHOAL_DEVICE int OwnColumn() { return Lane() % 4 * 2; }
  static constexpr int ColumnOf(int sum) { return sum / 4 * 8 + sum % 2; }  // From OwnColumn().

  SHOAL_DEVICE int strands() const { return std::min(pages_, kernel_.strands()); }
  SHOAL_DEVICE int KeyCount(int row) const {
    return task_.chunk.first_position + (task_.first_row + row) / group_ + 1;
  }
  // The first key that the row sees.
  SHOAL_DEVICE int FirstKey(int row) const {
    return op_.window > 0 ? std::max(KeyCount(row) - op_.window, 0) : 0;
  }
  // Pages before the window are passed over, though no strand is left with none.
  SHOAL_DEVICE int FirstPageOf(int strand) const {
    if (op_.window == 0) return strand;
    const int step = kernel_.strands();
    return strand + std::min(RoundUp(std::max(FirstKey(0) / kPageTokens - strand, 0), step),
                             (pages_ - 1 - strand) & -step);
  }
  SHOAL_DEVICE int StrandOf(int page) const { return page & (kernel_.strands() - 1); }
  // Strand by strand. After this block's last page comes one that is not in its strands.
  SHOAL_DEVICE int PageAfter(int page) const {
    return page + kernel_.strands() < pages_  ? page + kernel_.strands()
           : StrandOf(page) + 1 < end_strand_ ? FirstPageOf(StrandOf(page) + 1)
                                              : pages_;
  }

  SHOAL_DEVICE int HeadOf(int row) const {
    return task_.kv_head * group_ + (task_.first_row + row) % group_;
  }
  SHOAL_DEVICE Bf16* PlaceOf(const DeviceRows<Bf16>& buffer, int row, int head_size) const {
    return buffer.row(task_.chunk.first_row + (task_.first_row + row) / group_) +
           HeadOf(row) * head_size;
  }
  // What a row's strands are merged into.
  SHOAL_DEVICE SoftmaxScale SinkOf(int row) const {
    if (op_.sinks.empty()) return {};
    return {op_.sinks.address()[HeadOf(row)] * kLog2E, 1};
  }
  SHOAL_DEVICE StrandRow& SharedRow(int strand, int row) const {
    return kernel_.shared[(task_.split * kStrands + strand) * kernel_.strand_rows() + row];
  }
  SHOAL_DEVICE const std::byte* KeysOf(int page) const {
    return reinterpret_cast<const std::byte*>(
        CachedKeys(op_.cache, op_.shape, op_.page_table.address()[task_.chunk.first_page + page],
                   task_.kv_head));
  }
  SHOAL_DEVICE std::byte* Stage(int stage) const {
    return Panels() + PageRunsBytes(size_) + stage * AttentionStageBytes(op_.shape);
  }

  SHOAL_DEVICE void FetchQueries() const {
    CopyRowsAsync(
        Panels(), size_, [&](int row) { return PlaceOf(op_.queries, row, size_); }, rows_);
  }

  // The last key fills up the last page, whose rows must be finite.
  SHOAL_DEVICE void FetchListedPage(int page, int stage) const {
    const KeyList& keys = kernel_.list.keys;
    const int row = task_.chunk.first_row;
    const Chunk& chunk = keys.sequences.ChunkOf(row);
    CopyRowsAsync(Stage(stage), size_, [&](int key) {
      return keys.Key(chunk, row, std::min(page * kPageTokens + key, first_keys_ - 1));
    });
    ArriveAfterCopies(Filled(stage));
  }

  // By the last warp, which in decoding has no rows. Returns the page after it.
  SHOAL_DEVICE int FetchPage(int page, int stage) const {
    if (page == pages_) return page;
    if constexpr (kListed) {
      FetchListedPage(page, stage);
    } else if (FromLane(Warp(), 0) == kTeamThreads / kWarpSize - 1) {
      const std::byte* const keys = KeysOf(page);
      const int key_bytes = PageRunsBytes(size_);
      const int value_bytes =
          op_.shape.latent_size > 0
              ? 0
              : PageRunsBytes(std::min(size_ - task_.column, int{kAttentionColumns}));
      CopyRangeAsync(Stage(stage), keys, key_bytes, Filled(stage));
      if (value_bytes > 0) {
        CopyRangeAsync(Stage(stage) + key_bytes, keys + key_bytes + PageRunsBytes(task_.column),
                       value_bytes, Filled(stage));
      }
      ArriveAfterRanges(Filled(stage), key_bytes + value_bytes);
    }
    return PageAfter(page);
  }

  SHOAL_DEVICE void AddPages() {
    int unfetched = FirstPageOf(first_strand_);
    RingPlace place = ring_;
    SHOAL_ROLLED
    for (int ahead = 0; ahead < kernel_.stages; ++ahead, place.Advance(kernel_.stages)) {
      unfetched = FetchPage(unfetched, place.stage);
    }
    Softmax merged{{SinkOf(OwnRow()), SinkOf(OwnRow() + 8)}};
    AwaitCopies();
    FenceCopies();
    SyncBlock();

    Softmax strand;
    bool continues = false;
    SHOAL_ROLLED
    for (int page = FirstPageOf(first_strand_); page < pages_; page = PageAfter(page)) {
      AwaitPhase(Filled(ring_.stage), ring_.parity);
      if (kListed) FenceCopies();
      if (!kListed) ClearUnwritten(page, Stage(ring_.stage));
      AddPage(page, continues, Stage(ring_.stage), strand);
      SyncBlock();
      unfetched = FetchPage(unfetched, ring_.stage);
      ring_.Advance(kernel_.stages);
      continues = page + kernel_.strands() < pages_;
      if (!continues) EndStrand(StrandOf(page), strand, merged);
    }
    if (task_.parts == 1) Store(merged);
  }

  SHOAL_DEVICE int ValuesOffset() const {
    return PageRunsBytes(op_.shape.latent_size > 0 ? task_.column : size_);
  }

  // What a page's last owner left in it need not be finite, and so cannot be weighed by zero.
  SHOAL_DEVICE void ClearUnwritten(int page, std::byte* stage) const {
    constexpr int kRowOctets = kRunBytes / sizeof(Octet);
    const int written = task_.chunk.first_position + task_.chunk.rows - page * kPageTokens;
    if (written >= kPageTokens) return;
    auto* const values = reinterpret_cast<Octet*>(stage + ValuesOffset());
    SHOAL_ROLLED
    for (int at = ThreadIndex(); at < kValueRuns * kPageTokens * kRowOctets; at += kTeamThreads) {
      if (at / kRowOctets % kPageTokens >= written) values[at] = {};
    }
    FenceCopies();
    SyncBlock();
  }

  SHOAL_DEVICE void AddPage(int page, bool continues, const std::byte* keys,
                            Softmax& softmax) const {
    float scores[kPageTokens / 2];
    MultiplyPanels(scores, Panels(), keys, size_);

    uint32_t weights[kPageTokens / 4];
    Weigh(page, continues, scores, softmax, weights);
    const std::byte* const values = keys + ValuesOffset();
    BeginProducts();
    SHOAL_UNROLL
    for (int run = 0; run < kValueRuns; ++run) {
      MixRows(softmax.sums + run * kRun / 2, weights, values + run * kPageRunBytes,
              /*add=*/continues);
    }
    EndProducts();
    AwaitProducts(softmax.sums, kSums);
  }

  // Turns scores into weights, and scales what the strand has so far to match them.
  SHOAL_DEVICE void Weigh(int page, bool continues, float (&scores)[kPageTokens / 2],
                          Softmax& softmax, uint32_t (&weights)[kPageTokens / 4]) const {
    const float sharpness = op_.scale * kLog2E;
    SHOAL_UNROLL
    for (float& score : scores) score *= sharpness;
    if ((page + 1) * kPageTokens > first_keys_) {
      const int first = page * kPageTokens + OwnColumn();
      const int visible[2] = {KeyCount(OwnRow()) - first, KeyCount(OwnRow() + 8) - first};
      SHOAL_UNROLL
      for (int at = 0; at < kPageTokens / 2; ++at) {
        if (ColumnOf(at) >= visible[HalfOf(at)]) scores[at] = -INFINITY;
      }
    }
    if (op_.window > 0 && page * kPageTokens < FirstKey(rows_ - 1)) {
      const int first = page * kPageTokens + OwnColumn();
      const int hidden[2] = {FirstKey(OwnRow()) - first, FirstKey(OwnRow() + 8) - first};
      SHOAL_UNROLL
      for (int at = 0; at < kPageTokens / 2; ++at) {
        if (ColumnOf(at) < hidden[HalfOf(at)]) scores[at] = -INFINITY;
      }
    }

    float factors[2];
    SHOAL_UNROLL
    for (int half = 0; half < 2; ++half) {
      SoftmaxScale& scale = softmax.scales[half];
      float largest = scale.largest;
      SHOAL_UNROLL
      for (int at = 2 * half; at < kPageTokens / 2; at += 4)
        largest = fmaxf(largest, fmaxf(scores[at], scores[at + 1]));
      largest = WarpReduce(largest, Max(), /*lanes=*/4);
      float total = 0;
      SHOAL_UNROLL
      for (int at = 2 * half; at < kPageTokens / 2; at += 4) {
        const float even = Exp2(scores[at] - largest);
        const float odd = Exp2(scores[at + 1] - largest);
        weights[at / 2] = RoundPair(even, odd);
        total += even + odd;
      }
      factors[half] = Exp2(scale.largest - largest);
      scale = {largest, fmaf(scale.total, factors[half], total)};
    }
    if (!continues) return;
    SHOAL_UNROLL
    for (int at = 0; at < kSums; ++at) softmax.sums[at] *= factors[HalfOf(at)];
  }

  SHOAL_DEVICE void EndStrand(int index, Softmax& strand, Softmax& merged) const {
    SHOAL_UNROLL
    for (int half = 0; half < 2; ++half) {
      const SoftmaxScale scale{strand.scales[half].largest,
                               WarpReduce(strand.scales[half].total, Sum(), /*lanes=*/4)};
      strand.scales[half] = {};
      if (task_.parts == 1) {
        const Vector<float, 2> factors = merged.scales[half].Merge(scale);
        SHOAL_UNROLL
        for (int at = 0; at < kSums; ++at) {
          if (HalfOf(at) == half)
            merged.sums[at] = SoftmaxScale::Merged(merged.sums[at], strand.sums[at], factors);
        }
      } else if (OwnRow() + 8 * half < rows_) {
        StrandRow& row = SharedRow(index, OwnRow() + 8 * half);
        SHOAL_UNROLL
        for (int at = 2 * half; at < kSums; at += 4) {
          *reinterpret_cast<Vector<float, 2>*>(row.sums + OwnColumn() + ColumnOf(at)) = {
              strand.sums[at], strand.sums[at + 1]};
        }
        if (Lane() % 4 == 0) *reinterpret_cast<SoftmaxScale*>(&row.largest) = scale;
      }
    }
  }

  // Stores `kCount` sums in pairs that are `kStep` sums and `kGap` columns apart.
  template <int kCount, int kStep, int kGap>
  SHOAL_DEVICE void StoreSums(int row, int column, const float* sums, float total) const {
    const int size = op_.shape.value_size();
    Bf16* const out = PlaceOf(op_.out, row, size) + task_.column + column;
    const int room = row < rows_ ? size - task_.column - column : 0;
    const float share = Reciprocal(total);
    SHOAL_UNROLL
    for (int pair = 0; pair < kCount / 2; ++pair) {
      StoreIf(pair * kGap < room, out + pair * kGap,
              RoundPair(sums[pair * kStep] * share, sums[pair * kStep + 1] * share));
    }
  }

  SHOAL_DEVICE void Store(const Softmax& merged) const {
    SHOAL_UNROLL
    for (int half = 0; half < 2; ++half) {
      StoreSums<kSums / 2, 4, 8>(OwnRow() + 8 * half, OwnColumn(), merged.sums + 2 * half,
                                 merged.scales[half].total);
    }
  }

  SHOAL_DEVICE void MergeShared() const {
    using Sums = Vector<float, 8>;
    struct Part {
      Sums sums;
      SoftmaxScale scale;
    };
    constexpr int kThreadsPerRow = kValueRuns * kRun / 8;
    const int column = ThreadIndex() % kThreadsPerRow * 8;
    SHOAL_ROLLED
    for (int row = ThreadIndex() / kThreadsPerRow; row < rows_;
         row += kTeamThreads / kThreadsPerRow) {
      Part merged{{}, SinkOf(row)};
      ForEachLoaded(
          0, strands(), 1,
          [&](int index) {
            const StrandRow& from = SharedRow(index, row);
            return Part{*reinterpret_cast<const Sums*>(from.sums + column),
                        {from.largest, from.total}};
          },
          [&](int, const Part& part) {
            const Vector<float, 2> factors = merged.scale.Merge(part.scale);
            SHOAL_UNROLL
            for (int at = 0; at < 8; ++at)
              merged.sums.at[at] =
                  SoftmaxScale::Merged(merged.sums.at[at], part.sums.at[at], factors);
          });
      StoreSums<8, 2, 2>(row, column, merged.sums.at, merged.scale.total);
    }
  }

  const Kernel& kernel_;
  const Attend& op_;
  const AttentionTask& task_;  // In shared memory, to spare registers.
  RingPlace& ring_;
  const int group_;
  const int size_;
  const int rows_;
  const int pages_;
  const int first_strand_;
  const int end_strand_;
  const int first_keys_ = KeyCount(0);
};

}  // namespace shoal::cuda
