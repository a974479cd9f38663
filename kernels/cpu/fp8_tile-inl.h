// The inner loop of a product on FP8 weights. A group's codes are multiplied as BF16 weights would
// be, and its sum is then scaled.
#if defined(SHOAL_KERNELS_CPU_FP8_TILE_INL_H_) == defined(HWY_TARGET_TOGGLE)
#ifdef SHOAL_KERNELS_CPU_FP8_TILE_INL_H_
#undef SHOAL_KERNELS_CPU_FP8_TILE_INL_H_
#else
#define SHOAL_KERNELS_CPU_FP8_TILE_INL_H_
#endif

#include <algorithm>
#include <array>
#include <concepts>

#include "kernels/cpu/tile-inl.h"

HWY_BEFORE_NAMESPACE();
namespace shoal::cpu::HWY_NAMESPACE {

// Moved to the low end of a floating-point number's exponent and the high end of its fraction, an
// E4M3 code has its own value over a power of two, even if it is subnormal. Half precision is the
// way that is safe on any processor, but with AVX2 it cannot keep up with memory. So those that
// multiply subnormal floats at full speed take their groups as this, and go straight to floats.
struct SubnormalFp8Group : Fp8Group {};

// Calls body(null pointer to the kind of group to use).
template <typename Body>
HWY_INLINE void WithFp8Groups(Body body) {
#if HWY_TARGET == HWY_AVX2
  if (__builtin_cpu_is("amd")) return body(static_cast<SubnormalFp8Group*>(nullptr));
#endif
  body(static_cast<Fp8Group*>(nullptr));
}

// These give both ways the same products, and the same overflow for inputs from 2^32 on.
HWY_INLINE Vector AsInputs(Vector values, const TileOf<Bf16, SubnormalFp8Group>& /*tile*/) {
  return hn::Mul(values, Splat(0x1p96F));
}
HWY_INLINE Vector AsInputs(Vector values, const TileOf<Bf16, Fp8Group>& /*tile*/) {
  return hn::Mul(hn::Mul(values, Splat(0x1p96F)), Splat(0x1p-112F));
}

// What products are then too small by. Inputs that stay in BF16 are not scaled.
inline constexpr float kFp8Shrinkage = std::is_same_v<TileInput, Bf16> ? 0x1p8F : 0x1p24F;

// Of the columns at `codes`, the shrunken values for the first input or the second. Two vectors
// hold the even columns and then the odd ones.
template <int kRows>
HWY_INLINE Vector ValuesOfCodes(const uint8_t* codes, int v, int odd,
                                const SubnormalFp8Group* /*kind*/) {
  const hn::Repartition<int8_t, Floats> bytes;
  const auto* first = reinterpret_cast<const int8_t*>(codes) + 2 * (v - v % 2) * kLanes;
  // Multiplying is the faster way to shift the codes, if registers are left for its factors.
  const auto factors = hn::BitCast(kBytes, hn::Set(kShorts, odd != 0 ? 0x1000 : 0x10));
  const Words both = hn::BitCast(
      kWords, kRows <= 3
                  ? hn::SatWidenMulPairwiseAdd(kShorts, factors, hn::LoadU(bytes, first))
                  : hn::ShiftRight<4>(hn::BitCast(kShorts, hn::LoadU(bytes, first + odd - 1))));
  return hn::BitCast(
      kFloats, hn::And(v % 2 != 0 ? both : hn::ShiftLeft<16>(both), hn::Set(kWords, 0x87f00000)));
}

// The same, with the columns in order.
template <int kRows>
HWY_INLINE Vector ValuesOfCodes(const uint8_t* codes, int v, int odd, const Fp8Group* /*kind*/) {
  const hn::CappedTag<int16_t, std::min(2 * kLanes, kStripWidth)> shorts;
  const hn::Repartition<uint8_t, decltype(shorts)> bytes;
  constexpr int kAtOnce = hn::MaxLanes(shorts) / kLanes;
  // Starting a byte early puts the first codes on top.
  const auto words =
      hn::BitCast(shorts, hn::LoadU(bytes, codes + 2 * (v - v % kAtOnce) * kLanes + odd - 1));
  const auto halves =
      hn::BitCast(hn::Rebind<hwy::float16_t, decltype(shorts)>(),
                  hn::And(hn::ShiftRight<1>(words), hn::Set(shorts, static_cast<int16_t>(0xbf80))));
#if HWY_MAX_BYTES >= 64
  return hn::PromoteTo(kFloats, halves);
#else
  return v % 2 != 0 ? hn::PromoteUpperTo(kFloats, halves) : hn::PromoteLowerTo(kFloats, halves);
#endif
}

#if HWY_TARGET == HWY_AVX3_ZEN4
// The low and the high byte of each shrunken magnitude, in BF16.
inline constexpr auto kMagnitudeBytes = [] {
  std::array<std::array<uint8_t, 128>, 2> bytes{};
  for (int code = 0; code < 128; ++code) {
    const int units = code < 8 ? code : (8 + code % 8) << (code / 8 - 1);
    const uint16_t bits = ToBf16(static_cast<float>(units) * 0x1p-9F / kFp8Shrinkage).bits;
    bytes[0][code] = bits & 0xff;
    bytes[1][code] = bits >> 8;
  }
  return bytes;
}();

// Of strip `v`, the values for both inputs. Looking up two strips at once takes half the work of
// converting them.
HWY_INLINE Words PairsOfCodes(const uint8_t* codes, size_t strip_stride, int v) {
  const hn::Repartition<uint64_t, Floats> runs;
  const auto strip = [&](int odd) HWY_ATTR {
    const uint8_t* const first = codes + (v - v % 2 + odd) * strip_stride;
    return hn::LoadU(hn::Half<decltype(runs)>(), reinterpret_cast<const uint64_t*>(first));
  };
  // Interleaving works within blocks of 16 bytes, so each gets eight from either strip.
  static constexpr int64_t kOrder[] = {0, 4, 1, 5, 2, 6, 3, 7};
  const auto both = hn::BitCast(kBytes, hn::TableLookupLanes(hn::Combine(runs, strip(1), strip(0)),
                                                             hn::SetTableIndices(runs, kOrder)));
  const auto sign = hn::Set(kBytes, 0x80);
  const auto magnitudes = hn::IndicesFromVec(kBytes, hn::AndNot(sign, both));
  const auto look_up = [&](const auto& table) HWY_ATTR {
    return hn::TwoTablesLookupLanes(kBytes, hn::LoadU(kBytes, &table[0]),
                                    hn::LoadU(kBytes, &table[64]), magnitudes);
  };
  const auto low = look_up(kMagnitudeBytes[0]);
  const auto high = hn::OrAnd(look_up(kMagnitudeBytes[1]), both, sign);
  return hn::BitCast(kWords, v % 2 != 0 ? hn::InterleaveUpper(kBytes, low, high)
                                        : hn::InterleaveLower(kBytes, low, high));
}
#endif

// The tile's sums must be a panel's width apart.
template <int kRows, int kVectors, std::derived_from<Fp8Group> Group>
HWY_INLINE void MultiplyColumns(const TileOf<Bf16, Group>& tile, const TileInput* const* rows,
                                int first_column) {
  constexpr int kStripVectors = kStripWidth / kLanes;
  const size_t inputs = tile.inputs;
  const size_t strip_stride = tile.strip_stride;
  const size_t first_strip = first_column / kStripWidth;
  const int column = first_column % kStripWidth;
  const Upcoming upcoming = tile.Fetched();
  const size_t fetch_stride = upcoming.Step(2 * sizeof(Group) / kGroupInputs);
  const char* fetch = upcoming.Strip(first_strip);

  for (size_t first = 0; first < inputs; first += kGroupInputs) {
    const Group* const group = tile.Strip(first_strip) + first / kGroupInputs;
    Vector sums[kRows][kVectors];
#pragma GCC unroll 8
    for (int r = 0; r < kRows; ++r) {
#pragma GCC unroll 8
      for (Vector& sum : sums[r]) sum = Splat(0);
    }
    const uint8_t* codes = &group->codes[0][column][0];
    const auto singles = [&](int v, int odd) HWY_ATTR {
      return ValuesOfCodes<kRows>(codes + v / kStripVectors * strip_stride, v % kStripVectors, odd,
                                  group);
    };
    const auto pairs = [&](int v) HWY_ATTR {
#if HWY_TARGET == HWY_AVX3_ZEN4
      return PairsOfCodes(codes, strip_stride, v);
#else
      return hn::Or(hn::ShiftRight<16>(hn::BitCast(kWords, singles(v, 0))),
                    hn::BitCast(kWords, singles(v, 1)));
#endif
    };
    for (size_t k = first, end = std::min(first + kGroupInputs, inputs); k < end; k += 2) {
      FetchLines<kVectors>(fetch, strip_stride);
      AddPair(rows, k, sums, pairs, singles);
      codes += 2 * kStripWidth;
      fetch += fetch_stride;
    }

    const bool adding = first > 0 || tile.accumulate;
#pragma GCC unroll 8
    for (int v = 0; v < kVectors; ++v) {
      const float* scales =
          tile.Strip(first_strip + v / kStripVectors)[first / kGroupInputs].scales;
      const Vector scale =
          hn::Mul(Read(scales + column + v % kStripVectors * kLanes), Splat(kFp8Shrinkage));
#pragma GCC unroll 8
      for (int r = 0; r < kRows; ++r) {
        float* const out = tile.sums + r * kPanelWidth + first_column + v * kLanes;
        Vector sum = sums[r][v];
        if constexpr (std::is_same_v<Group, SubnormalFp8Group>) {
          sum = v % 2 != 0 ? hn::InterleaveWholeUpper(kFloats, sums[r][v - 1], sum)
                           : hn::InterleaveWholeLower(kFloats, sum, sums[r][v + 1]);
        }
        Write(hn::MulAdd(sum, scale, adding ? Read(out) : Splat(0)), out);
      }
    }
  }
}

}  // namespace shoal::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
