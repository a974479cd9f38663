// The operators that work on one row at a time. A step of a few tokens waits for each of their
// trips to memory, so they make those together, and before their turn where they can.
#pragma once

#include "kernels/cuda/device/cooperation.h"
#include "kernels/cuda/device/decoding.h"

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

// A thread decodes what it would in a product, and keeps one row of the two.
template <Codec kCodec>
SHOAL_DEVICE void EmbedCoded(const Embed& op, int token, float* out) {
  const MatrixShape& shape = op.table.shape;
  const std::byte* const runs =
      op.table.packed.address() + BandsBytes(shape, token / kTeamRows * kTeamBands);
  for (int part = ThreadIndex(); part < 4 * RunCount(shape.inputs); part += BlockThreads()) {
    const int thread =
        token % kTeamRows / kBandRows * kWarpSize + BandRow(token) % 8 * 4 + part % 4;
    uint32_t pairs[kRunPairs];
    OwnCodes<kCodec>(runs + part / 4 * TeamRunBytes(kCodec), thread).Decode(shape.format, pairs);
    SHOAL_UNROLL
    for (int at = 0; at < kRunPairs; at += 2) {
      const uint32_t pair = BandRow(token) < 8 ? pairs[at] : pairs[at + 1];
      const int column = part / 4 * kRun + PairColumn(thread, at);
      if (column >= shape.inputs) break;
      out[column] = std::bit_cast<float>(pair << 16) * kSumScale * op.scale;
      out[column + 1] = std::bit_cast<float>(pair & 0xffff0000) * kSumScale * op.scale;
    }
  }
}

SHOAL_DEVICE void Run(const Embed& op) {
  const int width = op.out.width;
  const Codec codec = CodecOf(op.table.shape.format);
  TakeTurn();
  for (int row = BlockIndex(); row < *op.count.address(); row += GridBlocks()) {
    const int token = TokenOf(op, row);
    if (codec == Codec::kBytes) EmbedCoded<Codec::kBytes>(op, token, op.out.row(row));
    if (codec == Codec::kNibbles) EmbedCoded<Codec::kNibbles>(op, token, op.out.row(row));
    if (codec != Codec::kPlain) continue;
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
  const int width = op.out.width;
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
