// Rotary positions, and what goes into the cache.
#pragma once

#include "kernels/cuda/device/rows.h"

namespace shoal::cuda {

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
         head * CachedHeadSize(shape);
}

SHOAL_DEVICE float InverseRmsByWarp(const float* values, int size, float epsilon) {
  return InverseRms(WarpReduce(SumOfSquares<4>(values, size, Lane(), kWarpSize), Sum()), size,
                    epsilon);
}

// Turns read(i) and read(half + i) together, into write(index, value).
template <typename Read, typename Write>
SHOAL_DEVICE void RotateByWarp(const float* rotary, int half, Read read, Write write) {
  ForEachLoaded<2>(
      Lane(), half, kWarpSize,
      [&](int i) { return Vector<float, 4>{read(i), read(half + i), rotary[i], rotary[half + i]}; },
      [&](int i, const Vector<float, 4>& loaded) {
        const auto [low, high, cosine, sine] = loaded.at;
        write(i, fmaf(-high, sine, low * cosine));
        write(half + i, fmaf(low, sine, high * cosine));
      });
}

// By a warp. Heads are numbered through the queries, the keys and the values.
SHOAL_DEVICE void RotateHead(const RotateAndCache& op, int row, int head) {
  const AttentionShape& shape = op.shape;
  const int size = shape.head_size;
  const int cached = head - shape.query_heads;
  const bool query = cached < 0;
  const bool value = cached >= shape.kv_heads;
  const float* const in = op.qkv.row(row) + head * size;
  const int slot = op.cache_slots.address()[row];

  const DeviceSpan<float> norm = value ? DeviceSpan<float>() : query ? op.query_norm : op.key_norm;
  const auto span = static_cast<int>(norm.size());
  const int offset = span > size ? (query ? head : cached) * size : 0;
  const float scale = span == 0 ? 1 : InverseRmsByWarp(in - offset, span, op.epsilon);

  // Cached values must be finite, since earlier tokens weigh them by zero.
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
  const int rotated = value ? 0 : op.rotary.width;
  RotateByWarp(op.rotary.row(row), rotated / 2, prepared, write);
  ForEachLoaded<4>(rotated + Lane(), size, kWarpSize, prepared, write);
  for (int i = size + Lane(); !query && i < RunCount(size) * kRun; i += kWarpSize) write(i, 0);
}

// By a warp. Heads are numbered through the queries, and then comes the latent.
SHOAL_DEVICE void RotateHead(const RotateAndCacheLatents& op, int row, int head) {
  const AttentionShape& shape = op.shape;
  const bool query = head < shape.query_heads;
  const int plain = query ? op.plain_queries.width / shape.query_heads : shape.latent_size;
  const float* const in = query ? op.projected_queries.row(row) + head * (plain + op.rotary.width)
                                : op.latents.row(row);
  const int slot = op.cache_slots.address()[row];
  Bf16* const cached = CachedKeys(op.cache, shape, slot / kPageTokens, 0);
  const auto in_cache = [&](int i) {
    return cached + PanelIndex(kPageTokens, slot % kPageTokens, i);
  };

  const float scale = query ? 1 : InverseRmsByWarp(in, plain, op.epsilon);
  ForEachLoaded(
      Lane(), plain, kWarpSize,
      [&](int i) { return Bounded(query ? in[i] : in[i] * scale * op.norm.address()[i]); },
      [&](int i, float value) {
        *(query ? op.plain_queries.row(row) + head * plain + i : in_cache(i)) = ToBf16(value);
      });
  for (int i = shape.head_size + Lane(); !query && i < RunCount(shape.head_size) * kRun;
       i += kWarpSize)
    *in_cache(i) = {};
  const int half = op.rotary.width / 2;
  RotateByWarp(
      op.rotary.row(row), half,
      [&](int i) { return Bounded(in[plain + (op.interleaved ? i % half * 2 + i / half : i)]); },
      [&](int i, float value) {
        i += shape.latent_size;
        *(query ? op.queries.row(row) + head * shape.head_size + i : in_cache(i)) = ToBf16(value);
      });
}

template <typename Rotation>
SHOAL_DEVICE void RotateHeads(const Rotation& op, int heads) {
  const int tasks = *op.count.address() * heads;
  TakeTurn();
  for (int task = BlockIndex() * BlockWarps() + Warp(); task < tasks;
       task += GridBlocks() * BlockWarps()) {
    RotateHead(op, task / heads, task % heads);
  }
}

SHOAL_DEVICE void Run(const RotateAndCache& op) {
  if (BlockIndex() == 0) {
    PrefetchByBlock(op.query_norm);
    PrefetchByBlock(op.key_norm);
  }
  RotateHeads(op, op.shape.query_heads + 2 * op.shape.kv_heads);
}

SHOAL_DEVICE void Run(const RotateAndCacheLatents& op) {
  if (BlockIndex() == 0) PrefetchByBlock(op.norm);
  RotateHeads(op, op.shape.query_heads + 1);
}

}  // namespace shoal::cuda
