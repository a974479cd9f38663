// The inner loop of a product on FP8 weights. A group's codes are multiplied as BF16 weights would
// be, and its sum is then scaled.
#if defined(SHOAL_KERNELS_CPU_FP8_TILE_INL_H_) == defined(HWY_TARGET_TOGGLE)
#ifdef SHOAL_KERNELS_CPU_FP8_TILE_INL_H_
#undef SHOAL_KERNELS_CPU_FP8_TILE_INL_H_
#else
#define SHOAL_KERNELS_CPU_FP8_TILE_INL_H_
#endif

#include <algorithm>

#include "kernels/cpu/tile-inl.h"

HWY_BEFORE_NAMESPACE();
namespace shoal::cpu::HWY_NAMESPACE {

// An E4M3 code in the low bits of a half-precision number's exponent and the high ones of its
// fraction has its own value over this, even if it is subnormal.
inline constexpr float kFp8Shrinkage = 256;

// Of vector `v` of the columns at `codes`, the shrunken values for the first input or the second.
HWY_INLINE Vector ValuesOfCodes(const uint8_t* codes, int v, int odd) {
  const hn::CappedTag<int16_t, std::min(2 * kLanes, kStripWidth)> shorts;
  const hn::Repartition<uint8_t, decltype(shorts)> bytes;
  constexpr int kAtOnce = hn::MaxLanes(shorts) / kLanes;
  // Starting a byte early puts the first codes on top.
  const auto words =
      hn::BitCast(shorts, hn::LoadU(bytes, codes + 2 * (v - v % kAtOnce) * kLanes + odd - 1));
  const auto halves = hn::BitCast(
      hn::Rebind<hwy::float16_t, decltype(shorts)>(),
      hn::And(hn::ShiftRight<1>(words), hn::Set(shorts, static_cast<int16_t>(0xbf80))));
#if HWY_MAX_BYTES >= 64
  return hn::PromoteTo(kFloats, halves);
#else
  return v % 2 != 0 ? hn::PromoteUpperTo(kFloats, halves) : hn::PromoteLowerTo(kFloats, halves);
#endif
}

HWY_INLINE Words PairsOfCodes(const uint8_t* codes, int v) {
  return hn::Or(hn::ShiftRight<16>(hn::BitCast(kWords, ValuesOfCodes(codes, v, 0))),
                hn::BitCast(kWords, ValuesOfCodes(codes, v, 1)));
}

template <int kRows, int kVectors>
HWY_INLINE void MultiplyColumns(const TileOf<Bf16, Fp8Group>& tile, const TileInput* const* rows,
                                int first_column) {
  constexpr int kStrips = CeilDiv(kVectors * kLanes, kStripWidth);
  constexpr int kStripVectors = kStripWidth / kLanes;
  const size_t inputs = tile.inputs;
  const size_t strip_bytes = GroupCount(inputs) * sizeof(Fp8Group);
  const size_t start = first_column / kStripWidth * strip_bytes;
  const int column = first_column % kStripWidth;
  const Fp8Group* group = tile.panel + start / sizeof(Fp8Group);
  const size_t fetch_stride =
      tile.upcoming != nullptr ? CeilDiv<size_t>(2 * sizeof(Fp8Group) / kGroupInputs, tile.sharers)
                               : 0;
  const char* fetch =
      static_cast<const char*>(tile.upcoming != nullptr ? tile.upcoming : tile.panel) + start;

  for (size_t first = 0; first < inputs; first += kGroupInputs, ++group) {
    Vector sums[kRows][kVectors];
#pragma GCC unroll 8
    for (int r = 0; r < kRows; ++r) {
#pragma GCC unroll 8
      for (Vector& sum : sums[r]) sum = Splat(0);
    }
    const uint8_t* codes = &group->codes[0][column][0];
    const auto strip_of = [&](int v) { return codes + v / kStripVectors * strip_bytes; };
    for (size_t k = first, end = std::min(first + kGroupInputs, inputs); k < end; k += 2) {
#pragma GCC unroll 8
      for (int strip = 0; strip < kStrips; ++strip) {
        __builtin_prefetch(fetch + strip * strip_bytes, 0, 2);
      }
      AddPair(
          rows, k, sums,
          [&](int v) HWY_ATTR { return PairsOfCodes(strip_of(v), v % kStripVectors); },
          [&](int v, int odd)
              HWY_ATTR { return ValuesOfCodes(strip_of(v), v % kStripVectors, odd); });
      codes += 2 * kStripWidth;
      fetch += fetch_stride;
    }

    const bool adding = first > 0 || tile.accumulate;
#pragma GCC unroll 8
    for (int v = 0; v < kVectors; ++v) {
      const float* scales = group[v / kStripVectors * GroupCount(inputs)].scales;
      const Vector scale =
          hn::Mul(Read(scales + column + v % kStripVectors * kLanes), Splat(kFp8Shrinkage));
#pragma GCC unroll 8
      for (int r = 0; r < kRows; ++r) {
        float* const out = tile.sums + r * kPanelWidth + first_column + v * kLanes;
        Write(hn::MulAdd(sums[r][v], scale, adding ? Read(out) : Splat(0)), out);
      }
    }
  }
}

}  // namespace shoal::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
