// The inner loop of every matrix product, attention's included.
#if defined(SHOAL_KERNELS_CPU_TILE_INL_H_) == defined(HWY_TARGET_TOGGLE)
#ifdef SHOAL_KERNELS_CPU_TILE_INL_H_
#undef SHOAL_KERNELS_CPU_TILE_INL_H_
#else
#define SHOAL_KERNELS_CPU_TILE_INL_H_
#endif

#include <algorithm>
#include <bit>
#include <cstring>

#include "kernels/cpu/packing.h"
#include "kernels/cpu/vector-inl.h"

HWY_BEFORE_NAMESPACE();
namespace shoal::cpu::HWY_NAMESPACE {

inline constexpr int kTileRows = 6;

// What a tile fetches from memory while its arithmetic runs: a share of each strip of a slab. The
// tiles that reuse one slab thereby fetch the next between them.
struct Upcoming {
  const void* start = nullptr;
  // Only a widened tile's differs from this. Other loops use their own, which saves registers.
  size_t strip_stride = 0;
  int sharers = 0;  // With none, fetching stays at the start.

  const char* Strip(size_t index) const {
    return static_cast<const char*>(start) + index * strip_stride;
  }
  // How far fetching moves while the tile reads `bytes` of a strip.
  size_t Step(size_t bytes) const { return sharers > 0 ? CeilDiv<size_t>(bytes, sharers) : 0; }
};

// sums[r][0..64) = or += rows[r][0..inputs) times the slab at `panel`.
template <typename Inputs, typename Weights>
struct TileOf {
  const Inputs* rows[kTileRows];
  int row_count;
  const Weights* panel;
  size_t strip_stride;  // In bytes.
  int inputs;           // Even, and at most kSlabInputs.
  float* sums;
  int sums_stride;
  bool accumulate;
  Upcoming upcoming;

  const Weights* Strip(size_t index) const {
    return reinterpret_cast<const Weights*>(reinterpret_cast<const std::byte*>(panel) +
                                            index * strip_stride);
  }
  // With nothing upcoming, a tile keeps fetching what it already has.
  Upcoming Fetched() const {
    return upcoming.start != nullptr ? upcoming : Upcoming{panel, strip_stride};
  }
};
using Tile = TileOf<Bf16, Bf16>;

// How many vectors of columns go at once. Each takes a register for each row's sums and, unless it
// is used at once, one for itself. An input and a mask take two more.
constexpr int VectorsFor(int rows) {
  constexpr unsigned kRegisters = (HWY_ARCH_X86 && kLanes < 16) ? 16 : 32;
  return std::min<int>(
      {static_cast<int>(std::bit_floor((kRegisters - 2) / (rows == 1 ? 1 : rows + 1))),
       kPanelWidth / kLanes, 8});
}

constexpr int StripsOf(int vectors) { return CeilDiv(vectors * kLanes, kStripWidth); }

// One in each of the strips that so many vectors of columns cover.
template <int kVectors>
HWY_INLINE void FetchLines(const char* first, size_t strip_stride) {
  constexpr int kStrips = StripsOf(kVectors);
#pragma GCC unroll 4
  for (int strip = 0; strip < kStrips; ++strip) {
    __builtin_prefetch(first + strip * strip_stride);
  }
}

#if HWY_NATIVE_DOT_BF16
using TileInput = Bf16;
#else
using TileInput = float;
#endif

// Left to itself, GCC would put off an addition to `sums`, and have to keep its terms in memory.
template <typename Native>
HWY_INLINE void KeepInOrder([[maybe_unused]] Native& sums) {
#if HWY_ARCH_X86
  asm volatile("" : "+v"(sums));
#endif
}

// Adds inputs k and k + 1 of each row times their weights. A target takes those of a vector of
// columns from pairs(v), in BF16, or else from singles(v, 0 or 1).
template <int kRows, int kVectors, typename Pairs, typename Singles>
HWY_INLINE HWY_FLATTEN void AddPair(const TileInput* const* rows, size_t k,
                                    Vector (&sums)[kRows][kVectors], [[maybe_unused]] Pairs pairs,
                                    [[maybe_unused]] Singles singles) {
#if HWY_NATIVE_DOT_BF16
  const hn::Repartition<hwy::bfloat16_t, Floats> halves;
  hn::Vec<decltype(halves)> columns[kVectors];
#pragma GCC unroll 8
  for (int v = 0; v < kVectors; ++v) columns[v] = hn::BitCast(halves, pairs(v));
#pragma GCC unroll 8
  for (int r = 0; r < kRows; ++r) {
    uint32_t pair;
    std::memcpy(&pair, rows[r] + k, sizeof(pair));
    const auto input = hn::BitCast(halves, hn::Set(kWords, pair));
    Vector unused = Splat(0);
#pragma GCC unroll 8
    for (int v = 0; v < kVectors; ++v) {
      sums[r][v] = hn::ReorderWidenMulAccumulate(kFloats, columns[v], input, sums[r][v], unused);
    }
  }
#else
#pragma GCC unroll 2
  for (int odd = 0; odd < 2; ++odd) {
    Vector columns[kVectors];
#pragma GCC unroll 8
    for (int r = 0; r < kRows; ++r) {
      const Vector input = Splat(rows[r][k + odd]);
#pragma GCC unroll 8
      for (int v = 0; v < kVectors; ++v) {
        if (r == 0) columns[v] = singles(v, odd);
        sums[r][v] = hn::MulAdd(columns[v], input, sums[r][v]);
        KeepInOrder(sums[r][v].raw);
      }
    }
  }
#endif
}

// Computes kRows by kVectors * kLanes sums, all held in registers.
template <int kRows, int kVectors>
HWY_INLINE void MultiplyColumns(const Tile& tile, const TileInput* const* rows, int first_column) {
  Vector sums[kRows][kVectors];
  float* const out = tile.sums + first_column;
#pragma GCC unroll 8
  for (int r = 0; r < kRows; ++r) {
#pragma GCC unroll 8
    for (int v = 0; v < kVectors; ++v) {
      sums[r][v] = tile.accumulate ? Read(out + r * tile.sums_stride + v * kLanes) : Splat(0);
    }
  }

  const size_t inputs = tile.inputs;
  const size_t strip_pairs = tile.strip_stride / sizeof(uint32_t);
  const auto column_at = [&](int column) {
    return column / kStripWidth * strip_pairs + column % kStripWidth;
  };
  const auto* weights = reinterpret_cast<const uint32_t*>(tile.panel) + column_at(first_column);
  // A pass fetches the strips that it reads. But a few rows wait for memory, and get it faster by
  // fetching a share of all four in every pass.
  constexpr int kShares = kRows > 1 && kRows <= 4 ? kPanelWidth / (kVectors * kLanes) : 1;
  const Upcoming upcoming = tile.Fetched();
  const size_t fetch_stride = upcoming.Step(kStripWidth * sizeof(uint32_t) / kShares);
  const char* fetch = kShares > 1 ? upcoming.Strip(0) + first_column / (kVectors * kLanes) *
                                                            fetch_stride * inputs / 2
                                  : upcoming.Strip(first_column / kStripWidth);
  for (size_t k = 0; k < inputs; k += 2, weights += kStripWidth, fetch += fetch_stride) {
    FetchLines<kVectors * kShares>(fetch, strip_pairs * sizeof(uint32_t));
    const auto pairs = [&](int v)
                           HWY_ATTR { return hn::LoadU(kWords, weights + column_at(v * kLanes)); };
    AddPair(rows, k, sums, pairs, [&](int v, int odd) HWY_ATTR { return HalfOf(pairs(v), odd); });
  }

#pragma GCC unroll 8
  for (int r = 0; r < kRows; ++r) {
#pragma GCC unroll 8
    for (int v = 0; v < kVectors; ++v) Write(sums[r][v], out + r * tile.sums_stride + v * kLanes);
  }
}

// Some kinds of weights need their inputs scaled.
HWY_INLINE Vector AsInputs(Vector values, const Tile& /*tile*/) { return values; }

template <int kRows, typename Weights>
HWY_NOINLINE void MultiplyRows(const TileOf<Bf16, Weights>& tile) {
  constexpr int kVectors = VectorsFor(kRows);
  const TileInput* rows[kRows];
#if HWY_NATIVE_DOT_BF16
  std::copy_n(tile.rows, kRows, rows);
#else
  HWY_ALIGN float widened[kRows][kSlabInputs + kLanes];
  for (int r = 0; r < kRows; ++r) {
    ForEachVector(tile.inputs, [&](int i, int lanes) HWY_ATTR {
      Write(AsInputs(Read(tile.rows[r] + i, lanes), tile), widened[r] + i);
    });
    rows[r] = widened[r];
  }
#endif
  for (int column = 0; column < kPanelWidth; column += kVectors * kLanes) {
    MultiplyColumns<kRows, kVectors>(tile, rows, column);
  }
}

template <int kMostRows = kTileRows, typename Inputs, typename Weights>
HWY_INLINE void Multiply(const TileOf<Inputs, Weights>& tile) {
  if constexpr (kMostRows > 1) {
    if (tile.row_count < kMostRows) return Multiply<kMostRows - 1>(tile);
  }
  MultiplyRows<kMostRows>(tile);
}

// Where part `index` starts when `size` things are split into `parts` nearly equal parts. Even
// tiles matter: a last tile of one row would take half as long as a full one.
HWY_INLINE int PartStart(int size, int parts, int index) {
  return static_cast<int>(int64_t{size} * index / parts);
}

}  // namespace shoal::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
