// Prepares queries for attention, and puts keys and values into the paged cache.
#if defined(SHOAL_KERNELS_CPU_CACHE_INL_H_) == defined(HWY_TARGET_TOGGLE)
#ifdef SHOAL_KERNELS_CPU_CACHE_INL_H_
#undef SHOAL_KERNELS_CPU_CACHE_INL_H_
#else
#define SHOAL_KERNELS_CPU_CACHE_INL_H_
#endif

#include <cstring>

#include "kernels/cpu/packing.h"
#include "kernels/cpu/thread_pool.h"
#include "kernels/cpu/vector-inl.h"

HWY_BEFORE_NAMESPACE();
namespace shoal::cpu::HWY_NAMESPACE {

// Normalises `size` values in runs as long as the weight.
HWY_INLINE void NormalizeRuns(float* values, int size, DeviceSpan<float> weight, float epsilon) {
  const int run = static_cast<int>(weight.size());
  for (int i = 0; run > 0 && i < size; i += run) {
    Normalize(values + i, weight.address(), run, epsilon, values + i);
  }
}

HWY_INLINE void Rotate(const float* head, int size, const float* rotary, Bf16* out) {
  const int half = size / 2;
  ForEachVector(half, [&](int i, int lanes) HWY_ATTR {
    const Vector low = Read(head + i, lanes);
    const Vector high = Read(head + half + i, lanes);
    const Vector cos = Read(rotary + i, lanes);
    const Vector sin = Read(rotary + half + i, lanes);
    Write(hn::NegMulAdd(high, sin, hn::Mul(low, cos)), out + i, lanes);
    Write(hn::MulAdd(low, sin, hn::Mul(high, cos)), out + half + i, lanes);
  });
}

// Cached values must be finite, since earlier tokens weigh them by zero.
HWY_INLINE void MakeFinite(const float* in, int size, float bound, float* out) {
  ForEachVector(size, [&](int i, int lanes)
                          HWY_ATTR { Write(Bounded(Read(in + i, lanes), bound), out + i, lanes); });
}

HWY_INLINE void StoreColumn(const Bf16* values, size_t size, int column, Bf16* panel) {
  for (size_t i = 0; i < size; i += 2) {
    std::memcpy(panel + PanelIndex(i, column, size), values + i, 2 * sizeof(Bf16));
  }
}

// Products take tokens in pairs, so a sequence that ends on half of one needs zeros for the other
// half. What the page's last owner left there need not be finite.
HWY_INLINE bool EndsOnHalfAPair(DeviceCount count, DeviceSpan<int32_t> cache_slots, int row) {
  const int32_t* const slot = cache_slots.address() + row;
  return slot[0] % 2 == 0 && (row + 1 == *count.address() || slot[1] != slot[0] + 1);
}

inline void Run(const RotateAndCache& op, ThreadPool& pool) {
  const AttentionShape& shape = op.shape;
  const int size = shape.head_size;
  pool.ForEachRow(*op.count.address(), [&](int row) HWY_ATTR {
    float* queries = op.qkv.row(row);
    float* keys = queries + shape.query_heads * size;
    const float* values = keys + shape.kv_heads * size;
    NormalizeRuns(queries, shape.query_heads * size, op.query_norm, op.epsilon);
    NormalizeRuns(keys, shape.kv_heads * size, op.key_norm, op.epsilon);
    MakeFinite(queries, op.qkv.width, op.clip > 0 ? op.clip : kLargest, queries);

    const auto rotate = [&](const float* head, Bf16* out) HWY_ATTR {
      const int turned = op.rotary.width;
      Rotate(head, turned, op.rotary.row(row), out);
      Round(head + turned, size - turned, out + turned);
    };
    for (int head = 0; head < shape.query_heads; ++head) {
      rotate(queries + head * size, op.queries.row(row) + head * size);
    }
    const int page = op.cache_slots.address()[row] / kPageTokens;
    const int token = op.cache_slots.address()[row] % kPageTokens;
    Bf16 key[kMaxHeadSize];
    Bf16 value[kMaxHeadSize];
    const bool pads = EndsOnHalfAPair(op.count, op.cache_slots, row);
    for (int head = 0; head < shape.kv_heads; ++head) {
      rotate(keys + head * size, key);
      Round(values + head * size, size, value);
      const CachedHead cached(op.cache, shape, page, head);
      StoreColumn(key, size, token, cached.keys);
      for (size_t i = 0; i < static_cast<size_t>(size); ++i) {
        Bf16* const place = cached.values + i / kPanelWidth * PanelSize(kPageTokens) +
                            PanelIndex(token, i % kPanelWidth, kPageTokens);
        place[0] = value[i];
        if (pads) place[1] = {};
      }
    }
  });
}

inline void Run(const RotateAndCacheLatents& op, ThreadPool& pool) {
  const AttentionShape& shape = op.shape;
  const int turned = op.rotary.width;
  const int plain = op.plain_queries.width / shape.query_heads;
  pool.ForEachRow(*op.count.address(), [&](int row) HWY_ATTR {
    const auto rotate = [&](const float* in, Bf16* out) HWY_ATTR {
      float halves[kMaxLatentHeadSize];
      for (int i = 0; op.interleaved && i < turned; ++i) halves[i % 2 * turned / 2 + i / 2] = in[i];
      Rotate(op.interleaved ? halves : in, turned, op.rotary.row(row), out);
    };
    for (int head = 0; head < shape.query_heads; ++head) {
      const float* query = op.projected_queries.row(row) + head * (plain + turned);
      Round(query, plain, op.plain_queries.row(row) + head * plain);
      rotate(query + plain, op.queries.row(row) + head * shape.head_size + shape.latent_size);
    }

    float latent[kMaxLatentHeadSize];
    MakeFinite(op.latents.row(row), shape.head_size, kLargest, latent);
    Bf16 key[kMaxLatentHeadSize];
    Normalize(latent, op.norm.address(), shape.latent_size, op.epsilon, key);
    rotate(latent + shape.latent_size, key + shape.latent_size);
    const int slot = op.cache_slots.address()[row];
    Bf16* const keys = CachedHead(op.cache, shape, slot / kPageTokens, 0).keys;
    StoreColumn(key, shape.head_size, slot % kPageTokens, keys);
    if (!EndsOnHalfAPair(op.count, op.cache_slots, row)) return;
    std::ranges::fill(key, Bf16{});
    StoreColumn(key, shape.head_size, slot % kPageTokens + 1, keys);
  });
}

}  // namespace shoal::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
