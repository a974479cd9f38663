// The inner loop of a product on 4-bit codes. The inputs that share a weight's scale are rounded to
// 16 bits, and go as two planes of bytes. Their sum is exact, so any tile gives the same bits.
#if defined(SHOAL_KERNELS_CPU_NIBBLE_TILE_INL_H_) == defined(HWY_TARGET_TOGGLE)
#ifdef SHOAL_KERNELS_CPU_NIBBLE_TILE_INL_H_
#undef SHOAL_KERNELS_CPU_NIBBLE_TILE_INL_H_
#else
#define SHOAL_KERNELS_CPU_NIBBLE_TILE_INL_H_
#endif

#include <algorithm>
#include <array>
#include <type_traits>

#include "kernels/cpu/integer_tile-inl.h"

HWY_BEFORE_NAMESPACE();
namespace shoal::cpu::HWY_NAMESPACE {

// A code is multiplied as a byte, its level: value = LevelStep() * (level - ZeroLevel()).
constexpr float LevelStep(WeightFormat format) { return format == WeightFormat::kMxfp4 ? 0.5F : 1; }
constexpr uint8_t ZeroLevel(WeightFormat format) { return format == WeightFormat::kMxfp4 ? 12 : 8; }

alignas(16) inline constexpr std::array<uint8_t, 16> kMxfp4Levels = [] {
  constexpr WeightFormat kFormat = WeightFormat::kMxfp4;
  std::array<uint8_t, 16> levels{};
  for (int code = 0; code < 16; ++code) {
    levels[code] = ValueOfCode(kFormat, code) / LevelStep(kFormat) + ZeroLevel(kFormat);
  }
  return levels;
}();

template <WeightFormat kFormat>
struct InputsOf<NibbleGroup<kFormat>> {
  using Group = NibbleGroup<kFormat>;

  // input = unit * (256 * high plane + low plane) / LevelStep()
  struct Part {
    int8_t values[2][2][Group::kPartInputs / 2];  // By plane, low first, and then even or odd.
    uint32_t zero_sums[2];                        // By plane. They cancel ZeroLevel().
    float unit;
  };
  Part parts[Group::kParts];
};

// What the sums of a plane start from: one integer, or two shorts if that is how they are kept.
template <WeightFormat kFormat>
HWY_INLINE uint32_t ZeroSums(const int8_t (&plane)[2][16]) {
  const hn::Full128<int16_t> shorts;
  const hn::Full128<int8_t> bytes;
  const hn::Full128<uint32_t> words;
  const auto zero = hn::Set(hn::Full128<uint8_t>(), ZeroLevel(kFormat));
  auto sums =
      hn::Neg(hn::Add(hn::SatWidenMulPairwiseAdd(shorts, zero, hn::LoadU(bytes, plane[0])),
                      hn::SatWidenMulPairwiseAdd(shorts, zero, hn::LoadU(bytes, plane[1]))));
  sums = hn::Add(sums, hn::BitCast(shorts, hn::Shuffle1032(hn::BitCast(words, sums))));
  sums = hn::Add(sums, hn::BitCast(shorts, hn::Shuffle2301(hn::BitCast(words, sums))));
  return kMultipliesQuads ? hn::GetLane(sums) + hn::ExtractLane(sums, 1)
                          : hn::GetLane(hn::BitCast(words, sums));
}

template <WeightFormat kFormat>
HWY_INLINE void QuantizeInputs(const Bf16* values, int size, InputsOf<NibbleGroup<kFormat>>& out) {
  constexpr int kPartInputs = NibbleGroup<kFormat>::kPartInputs;
  constexpr int kMost = 127 * 256;
  const hn::Rebind<int8_t, Floats> narrow;
  for (int first = 0; first < std::min(size, kGroupInputs); first += kPartInputs) {
    auto& part = out.parts[first / kPartInputs];
    Vector largest = Splat(0);
    for (int i = 0; i < kPartInputs; i += kLanes) {
      largest = hn::Max(largest, hn::Abs(Read(values + first + i)));
    }
    largest = hn::MaxOfLanes(kFloats, largest);
    part.unit = hn::GetLane(largest) * (LevelStep(kFormat) / kMost);
    const Vector scale = hn::Div(Splat(kMost), hn::Max(largest, Splat(kLeastUnit)));
    for (int i = 0; i < kPartInputs / 2; i += kLanes) {
      const Words pairs = hn::LoadU(kWords, reinterpret_cast<const uint32_t*>(values + first) + i);
#pragma GCC unroll 2
      for (int odd = 0; odd < 2; ++odd) {
        const auto whole = hn::Clamp(hn::NearestInt(hn::Mul(HalfOf(pairs, odd), scale)),
                                     hn::Set(kInts, -kMost), hn::Set(kInts, kMost));
        const auto high = hn::ShiftRight<8>(hn::Add(whole, hn::Set(kInts, 128)));
        const auto low = hn::Sub(whole, hn::ShiftLeft<8>(high));
        hn::StoreU(hn::DemoteTo(narrow, low), narrow, part.values[0][odd] + i);
        hn::StoreU(hn::DemoteTo(narrow, high), narrow, part.values[1][odd] + i);
      }
    }
    for (int plane = 0; plane < 2; ++plane) {
      part.zero_sums[plane] = ZeroSums<kFormat>(part.values[plane]);
    }
  }
}

template <WeightFormat kFormat>
HWY_INLINE auto LevelsOf(Words both, int odd) {
  const auto codes = hn::BitCast(
      kBytes, hn::And(odd != 0 ? hn::ShiftRight<4>(both) : both, hn::Set(kWords, 0x0f0f0f0f)));
  if constexpr (kFormat == WeightFormat::kMxfp4) {
    return hn::TableLookupBytes(hn::LoadDup128(kBytes, kMxfp4Levels.data()), codes);
  } else {
    return codes;
  }
}

// Powers of two, or zeros.
HWY_INLINE Vector Read(const uint8_t* exponents) {
  const auto bytes = hn::LoadU(hn::Rebind<uint8_t, Floats>(), exponents);
  return hn::BitCast(kFloats, hn::ShiftLeft<23>(hn::PromoteTo(kWords, bytes)));
}

// Shorts may wrap round on the way, but end within 16 * 12 * 128 of zero.
using PlaneSums = std::conditional_t<kMultipliesQuads, Sums, ShortSums>;

template <typename Levels, typename Input>
HWY_INLINE void AddLevels(Levels levels, Input input, Sums& sums) {
  sums = ToNative<Sums>(hn::SumOfMulQuadAccumulate(kInts, levels, input, FromNative(kInts, sums)));
}
template <typename Levels, typename Input>
HWY_INLINE void AddLevels(Levels levels, Input input, ShortSums& sums) {
  AddNow(sums, hn::SatWidenMulPairwiseAdd(kShorts, levels, input));
}

HWY_INLINE auto JoinPlanes(Sums low, Sums high) { return FromNative(kInts, low + high * 256); }
HWY_INLINE auto JoinPlanes(ShortSums low, ShortSums high) {
  return hn::Add(hn::WidenMulPairwiseAdd(kInts, FromNative(kShorts, low), hn::Set(kShorts, 1)),
                 hn::WidenMulPairwiseAdd(kInts, FromNative(kShorts, high), hn::Set(kShorts, 256)));
}

template <WeightFormat kFormat>
using NibbleTile = TileOf<InputsOf<NibbleGroup<kFormat>>, NibbleGroup<kFormat>>;

// Adds one part of the groups at `index` to kVectors vectors of columns.
template <int kRows, int kVectors, WeightFormat kFormat>
HWY_INLINE void AddPart(const NibbleTile<kFormat>& tile, size_t index, size_t part,
                        size_t first_column, const char* fetch) {
  using Group = NibbleGroup<kFormat>;
  const auto group_of = [&](int v) {
    return tile.Strip(first_column / kStripWidth + v * kLanes / kStripWidth) + index;
  };
  const auto column_of = [&](int v) { return ColumnInStrip<kVectors>(first_column, v); };
  const auto inputs_of = [&](int row) { return &tile.rows[row][index].parts[part]; };
  PlaneSums sums[2 * kRows][kVectors];
#pragma GCC unroll 8
  for (int p = 0; p < 2 * kRows; ++p) {
    const Words zero = hn::Set(kWords, inputs_of(p / 2)->zero_sums[p % 2]);
#pragma GCC unroll 8
    for (PlaneSums& sum : sums[p]) sum = ToNative<PlaneSums>(zero);
  }
#pragma GCC unroll kUnrolledQuadPairs
  for (size_t word = 0; word < Group::kPartWords; ++word) {
    FetchLines<kVectors>(fetch + word * 64, tile.strip_stride);
#pragma GCC unroll 2
    for (int odd = 0; odd < 2; ++odd) {
      hn::Vec<decltype(kBytes)> levels[kVectors];
#pragma GCC unroll 8
      for (int v = 0; v < kVectors; ++v) {
        const Words both = hn::LoadU(kWords, group_of(v)->nibbles[part][word] + column_of(v));
        levels[v] = LevelsOf<kFormat>(both, odd);
      }
#pragma GCC unroll 8
      for (int p = 0; p < 2 * kRows; ++p) {
        const auto input = SplatWord(inputs_of(p / 2)->values[p % 2][odd] + 4 * word);
#pragma GCC unroll 8
        for (int v = 0; v < kVectors; ++v) AddLevels(levels[v], input, sums[p][v]);
      }
    }
  }
  FetchLines<kVectors>(fetch + Group::kPartWords * 64, tile.strip_stride);  // For the scales.
#pragma GCC unroll 8
  for (int v = 0; v < kVectors; ++v) {
    const Vector scale = Read(group_of(v)->scales[part] + column_of(v));
#pragma GCC unroll 8
    for (int r = 0; r < kRows; ++r) {
      float* const out = tile.sums + r * kPanelWidth + first_column + v * kLanes;
      Write(hn::MulAdd(hn::ConvertTo(kFloats, JoinPlanes(sums[2 * r][v], sums[2 * r + 1][v])),
                       hn::Mul(scale, Splat(inputs_of(r)->unit)), Read(out)),
            out);
    }
  }
}

// The tile's sums must be a panel's width apart.
template <int kRows, WeightFormat kFormat>
  requires(2 * kRows <= kTileRows)
HWY_NOINLINE void MultiplyRows(const NibbleTile<kFormat>& tile) {
  using Group = NibbleGroup<kFormat>;
  constexpr int kVectors = VectorsFor(2 * kRows);
  const NibbleTile<kFormat> own = tile;  // No store can change a copy.
  if (!own.accumulate) std::fill_n(own.sums, kRows * kPanelWidth, 0);
  const size_t parts = own.inputs / Group::kPartInputs;
  const Upcoming upcoming = own.Fetched();
  const size_t fetch_stride = upcoming.Step(sizeof(Group) / Group::kParts);
  for (size_t index = 0; index < GroupCount(own.inputs); ++index) {
    const size_t first = index * Group::kParts;
    const size_t present = std::min<size_t>(parts - first, Group::kParts);
    for (size_t column = 0; column < kPanelWidth; column += kVectors * kLanes) {
      const char* const fetch = upcoming.Strip(column / kStripWidth) + first * fetch_stride;
#pragma GCC unroll 1
      for (size_t part = 0; part < present; ++part) {
        AddPart<kRows, kVectors>(own, index, part, column, fetch + part * fetch_stride);
      }
    }
  }
}

// Each plane takes the registers of a row, so more rows go in two turns.
template <int kRows, WeightFormat kFormat>
  requires(2 * kRows > kTileRows)
HWY_NOINLINE void MultiplyRows(const NibbleTile<kFormat>& tile) {
  constexpr int kFirst = kRows / 2;
  MultiplyRows<kFirst>(tile);
  NibbleTile<kFormat> rest = tile;
  std::copy_n(tile.rows + kFirst, kRows - kFirst, rest.rows);
  rest.sums += kFirst * kPanelWidth;
  rest.upcoming = {};
  MultiplyRows<kRows - kFirst>(rest);
}

}  // namespace shoal::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
