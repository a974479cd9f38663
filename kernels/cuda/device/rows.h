// The operators that work on one row at a time. A step of a few tokens waits for each of their
// trips to memory, so they make those together, and before their turn where they can.
#pragma once

#include "kernels/cuda/device/cooperation.h"

namespace shoal::cuda {

SHOAL_DEVICE void PrefetchByBlock(DeviceSpan<float> values) {
  constexpr size_t kLine = 128 / sizeof(float);
  for (size_t at = ThreadIndex() * kLine; at < values.size(); at += BlockThreads() * kLine) {
    Prefetch(values.address() + at);
  }
}

SHOAL_DEVICE void Run(const CopyRanges& kernel) {
  const CopyRanges::Range& range = kernel.ranges[BlockIndex()];
  AwaitEarlierKernels();
  CopyTogether(range.to, range.from, range.bytes, ThreadIndex(), BlockThreads());
}

SHOAL_DEVICE void Run(const Embed& op) {
  const int width = op.out.width;
  TakeTurn();
  for (int row = BlockIndex(); row < *op.count.address(); row += GridBlocks()) {
    const int token = TokenOf(op, row);
    const Bf16* band = reinterpret_cast<const Bf16*>(op.table.packed.address()) +
                       token / kBandRows * BandSize(width);
    ForEachLoaded(
        ThreadIndex(), width, BlockThreads(),
        [&](int i) { return band[PanelIndex(kBandRows, BandRow(token), i)]; },
        [&](int i, Bf16 value) { op.out.row(row)[i] = ToFloat(value) * op.scale; });
  }
}

template <int kBatch>
SHOAL_DEVICE float SumOfSquares(const float* values, int size, int first, int stride) {
  float sum = 0;
  ForEachLoaded<kBatch>(
      first, size, stride, [&](int i) { return values[i]; },
      [&](int, float value) { sum = fmaf(value, value, sum); });
  return sum;
}

SHOAL_DEVICE float InverseRms(float squares, int size, float epsilon) {
  return 1 / sqrtf(squares / static_cast<float>(size) + epsilon);
}

SHOAL_DEVICE void Run(const NormRows& kernel) {
  const RmsNorm& op = kernel.op;
  const int width = op.in.width;
  const int count = *op.count.address();
  if (BlockIndex() == 0) {
    if (ThreadIndex() == 0) *kernel.heartbeat = Nanoseconds();
    PrefetchByBlock(op.weight);
  }
  TakeTurn();
  for (int row = BlockIndex(); row < count; row += GridBlocks()) {
    const float* in = op.in.row(op.select.empty() ? row : op.select.address()[row]);
    const float squares =
        BlockReduce(SumOfSquares<8>(in, width, ThreadIndex(), BlockThreads()), Sum());
    const float scale = InverseRms(squares, width, op.epsilon);
    ForEachLoaded(
        ThreadIndex(), width, BlockThreads(),
        [&](int i) { return in[i] * scale * op.weight.address()[i]; },
        [&](int i, float value) { op.out.row(row)[i] = ToBf16(value); });
  }
}

SHOAL_DEVICE void Run(const RotaryTable& op) {
  const auto half = static_cast<int>(op.frequencies.size());
  TakeTurn();
  for (int row = BlockIndex(); row < *op.count.address(); row += GridBlocks()) {
    for (int i = ThreadIndex(); i < half; i += BlockThreads()) {
      // Models were trained with the angle rounded to a float.
      const double angle =
          static_cast<float>(op.positions.address()[row]) * op.frequencies.address()[i];
      op.out.row(row)[i] = static_cast<float>(cos(angle)) * op.scale;
      op.out.row(row)[half + i] = static_cast<float>(sin(angle)) * op.scale;
    }
  }
}

SHOAL_DEVICE Bf16* CachedKeys(const LayerCache& cache, const AttentionShape& shape, size_t page,
                              int head) {
  return reinterpret_cast<Bf16*>(cache.first_page.address() + page * cache.page_stride) +
         head * 2 * CachedPanelSize(shape.head_size);
}

// By a warp. Heads are numbered through the queries, the keys and the values.
SHOAL_DEVICE void RotateHead(const RotateAndCache& op, int row, int head) {
  const AttentionShape& shape = op.shape;
  const int size = shape.head_size;
  const int half = size / 2;
  const int cached = head - shape.query_heads;
  const bool query = cached < 0;
  const bool value = cached >= shape.kv_heads;
  const float* const in = op.qkv.row(row) + head * size;
  const int slot = op.cache_slots.address()[row];

  const DeviceSpan<float> norm = value ? DeviceSpan<float>() : query ? op.query_norm : op.key_norm;
  const auto span = static_cast<int>(norm.size());
  const int offset = span > size ? (query ? head : cached) * size : 0;
  const float scale =
      span == 0
          ? 1
          : InverseRms(WarpReduce(SumOfSquares<4>(in - offset, span, Lane(), kWarpSize), Sum()),
                       span, op.epsilon);

  // Cached values must be finite: a page's next owner multiplies what is left in it by zero.
  const float bound = op.clip > 0 ? op.clip : float{kLargest};
  const auto prepared = [&](int i) {
    return Bounded(span == 0 ? in[i] : in[i] * scale * norm.address()[offset + i], bound);
  };
  Bf16* const out = query ? op.queries.row(row) + head * size
                          : CachedKeys(op.cache, shape, slot / kPageTokens,
                                       value ? cached - shape.kv_heads : cached) +
                                (value ? CachedPanelSize(size) : 0);
  const auto write = [&](int i, float result) {
    out[query ? i : PanelIndex(kPageTokens, slot % kPageTokens, i)] = ToBf16(result);
  };
  ForEachLoaded<2>(
      Lane(), half, kWarpSize,
      [&](int i) {
        return Vector<float, 4>{prepared(i), prepared(half + i), value ? 1 : op.rotary.row(row)[i],
                                value ? 0 : op.rotary.row(row)[half + i]};
      },
      [&](int i, const Vector<float, 4>& loaded) {
        const auto [low, high, cosine, sine] = loaded.at;
        write(i, fmaf(-high, sine, low * cosine));
        write(half + i, fmaf(low, sine, high * cosine));
      });
}

SHOAL_DEVICE void Run(const RotateAndCache& op) {
  const int heads = op.shape.query_heads + 2 * op.shape.kv_heads;
  const int tasks = *op.count.address() * heads;
  if (BlockIndex() == 0) {
    PrefetchByBlock(op.query_norm);
    PrefetchByBlock(op.key_norm);
  }
  TakeTurn();
  for (int task = BlockIndex() * BlockWarps() + Warp(); task < tasks;
       task += GridBlocks() * BlockWarps()) {
    RotateHead(op, task / heads, task % heads);
  }
}

// By a warp.
SHOAL_DEVICE void RouteRow(const Route& op, int row) {
  const int experts = op.logits.width;
  const int top_k = op.experts.width;
  const float* const scores = op.logits.row(row);
  uint64_t own_best = BestRank<4>(scores, experts, Lane(), kWarpSize, ~uint64_t{0});
  uint64_t rank = WarpMax(own_best);
  const float largest = ValueOf(rank);

  float total = 0;
  float own_weight = 0;  // The last that falls to this lane.
  for (int k = 0; k < top_k; ++k) {
    const float weight = Exp(ValueOf(rank) - largest);
    total += weight;
    if (Lane() == k % kWarpSize) {
      op.experts.row(row)[k] = IndexOf(rank);
      op.weights.row(row)[k] = own_weight = weight;
    }
    own_best = BestRank<4>(scores, experts, Lane(), kWarpSize, rank);
    rank = WarpMax(own_best);
  }
  if (!op.rule.renormalize) {
    total = 0;
    for (int i = Lane(); i < experts; i += kWarpSize) total += Exp(Bounded(scores[i]) - largest);
    total = WarpReduce(total, Sum());
  }
  float* const weights = op.weights.row(row);
  for (int k = Lane(); k < top_k; k += kWarpSize)
    weights[k] = (k + kWarpSize < top_k ? weights[k] : own_weight) / total;
}

SHOAL_DEVICE void RouteRows(const Route& op, int count) {
  for (int row = BlockIndex() * BlockWarps() + Warp(); row < count;
       row += GridBlocks() * BlockWarps()) {
    RouteRow(op, row);
  }
}

SHOAL_DEVICE void Run(const Route& op) {
  const int count = *op.count.address();
  TakeTurn();
  RouteRows(op, count);
}

// A thread takes 2 * kPairs neighbouring values.
template <int kPairs>
SHOAL_DEVICE void CombineRows(const Combine& op, Extent tokens) {
  using Pairs = Vector<uint32_t, kPairs>;
  using Floats = Vector<float, 2 * kPairs>;
  struct Result {
    Pairs values;
    float weight;
  };
  const ExchangeBuffers& buffers = op.buffers;
  const int parts = op.out.width / (2 * kPairs);
  for (int task = BlockIndex() * BlockThreads() + ThreadIndex(); task < tokens.rows * parts;
       task += GridBlocks() * BlockThreads()) {
    const int token = task / parts;
    const int32_t* const rows = buffers.own_result_rows.address() + token * buffers.top_k;
    Floats* const place =
        reinterpret_cast<Floats*>(op.out.row(tokens.first + token)) + task % parts;
    Floats out = *place;
    float sums[2 * kPairs] = {};
    ForEachLoaded(
        0, buffers.top_k, 1,
        [&](int k) {
          return Result{reinterpret_cast<const Pairs*>(buffers.results.row(rows[k]))[task % parts],
                        op.weights.row(tokens.first + token)[k]};
        },
        [&](int, const Result& result) {
          SHOAL_UNROLL
          for (int at = 0; at < 2 * kPairs; ++at) {
            const uint32_t pair = result.values.at[at / 2];
            sums[at] = fmaf(std::bit_cast<float>(at % 2 == 0 ? pair << 16 : pair & 0xffff0000),
                            result.weight, sums[at]);
          }
        });
    SHOAL_UNROLL
    for (int at = 0; at < 2 * kPairs; ++at) out.at[at] = fmaf(sums[at], op.scale, out.at[at]);
    *place = out;
  }
}

SHOAL_DEVICE void Run(const Combine& op) {
  const Extent tokens = TokensOfRound(op.count, op.round, op.buffers);
  TakeTurn();
  const auto addresses = reinterpret_cast<uintptr_t>(op.out.row(0)) |
                         reinterpret_cast<uintptr_t>(op.buffers.results.row(0));
  op.out.width % 8 == 0 && addresses % sizeof(Octet) == 0 ? CombineRows<4>(op, tokens)
                                                          : CombineRows<1>(op, tokens);
}

}  // namespace shoal::cuda
