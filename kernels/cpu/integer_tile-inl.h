// The inner loop of a product on quantised weights. A group is summed exactly in integers, and the
// groups in order, so any tile gives the same bits.
#if defined(SHOAL_KERNELS_CPU_INTEGER_TILE_INL_H_) == defined(HWY_TARGET_TOGGLE)
#ifdef SHOAL_KERNELS_CPU_INTEGER_TILE_INL_H_
#undef SHOAL_KERNELS_CPU_INTEGER_TILE_INL_H_
#else
#define SHOAL_KERNELS_CPU_INTEGER_TILE_INL_H_
#endif

#include <cstring>
#include <memory>

#include "kernels/cpu/quantize-inl.h"
#include "kernels/cpu/tile-inl.h"

HWY_BEFORE_NAMESPACE();
namespace shoal::cpu::HWY_NAMESPACE {

// Highway's x86 vectors have 64-bit lanes to GCC. It would carry each sum round the loop in both
// types, and run out of registers.
using Sums = int32_t __attribute__((vector_size(sizeof(Vector))));
using ShortSums = uint16_t __attribute__((vector_size(sizeof(Vector))));

template <typename Tag, typename Native>
HWY_INLINE hn::Vec<Tag> FromNative(Tag /*tag*/, Native sums) {
  return hn::Vec<Tag>{__builtin_bit_cast(decltype(hn::Vec<Tag>::raw), sums)};
}
template <typename Native, typename V>
HWY_INLINE Native ToNative(V vector) {
  return __builtin_bit_cast(Native, vector.raw);
}

template <typename Native, typename V>
HWY_INLINE void AddNow(Native& sums, V products) {
  sums += ToNative<Native>(products);
  KeepInOrder(sums);
}

// The four bytes at `values`, in every lane.
template <typename T>
HWY_INLINE auto SplatWord(const T* values) {
  uint32_t word;
  std::memcpy(&word, values, sizeof(word));
  return hn::BitCast(hn::Repartition<T, Floats>(), hn::Set(kWords, word));
}

// Unrolling is slow to compile, and is known to pay only here.
inline constexpr int kUnrolledQuadPairs = HWY_TARGET == HWY_AVX2 ? 4 : 1;

// Where vector `v` of a pass starts in its strip.
template <int kVectors>
constexpr int ColumnInStrip(int first_column, int v) {
  return kVectors * kLanes < kStripWidth ? first_column % kStripWidth + v * kLanes
                                         : v * kLanes % kStripWidth;
}

// Each of these adds one quad of each row times that of each vector of columns.

template <int kRows, int kVectors, typename Group>
HWY_INLINE void AddQuad(const InputsOf<Group>* const (&rows)[kRows], size_t quad,
                        const Words (&bytes)[kVectors], Sums (&sums)[kRows][kVectors]) {
#pragma GCC unroll 8
  for (int r = 0; r < kRows; ++r) {
    const auto input = SplatWord(rows[r]->values + 4 * quad);
#pragma GCC unroll 8
    for (int v = 0; v < kVectors; ++v) {
      sums[r][v] = ToNative<Sums>(hn::SumOfMulQuadAccumulate(kInts, hn::BitCast(kBytes, bytes[v]),
                                                             input, FromNative(kInts, sums[r][v])));
    }
  }
}

template <int kRows, int kVectors, typename Group>
  requires kAsShorts<Group>
HWY_INLINE void AddQuad(const InputsOf<Group>* const (&rows)[kRows], size_t quad,
                        const Words (&bytes)[kVectors], Sums (&sums)[kRows][kVectors]) {
#pragma GCC unroll 2
  for (size_t odd = 0; odd < 2; ++odd) {
    const hn::Repartition<uint16_t, Floats> halves;
    hn::Vec<decltype(kShorts)> pairs[kVectors];
#pragma GCC unroll 8
    for (int v = 0; v < kVectors; ++v) {
      const auto both = hn::BitCast(halves, bytes[v]);
      pairs[v] = hn::BitCast(
          kShorts, odd != 0 ? hn::ShiftRight<8>(both) : hn::And(both, hn::Set(halves, 0xff)));
    }
#pragma GCC unroll 8
    for (int r = 0; r < kRows; ++r) {
      const auto input = SplatWord(rows[r]->values + 4 * quad + 2 * odd);
#pragma GCC unroll 8
      for (int v = 0; v < kVectors; ++v) {
        AddNow(sums[r][v], hn::WidenMulPairwiseAdd(kInts, pairs[v], input));
      }
    }
  }
}

// A quarter's sums reach at most 16 * 15 * 127.
template <int kRows, int kVectors, typename Group>
HWY_INLINE void AddQuad(const InputsOf<Group>* const (&rows)[kRows], size_t quad,
                        const Words (&nibbles)[kVectors], ShortSums (&sums)[kRows][kVectors]) {
#pragma GCC unroll 8
  for (int r = 0; r < kRows; ++r) {
    const auto input = SplatWord(rows[r]->values + 4 * quad);
#pragma GCC unroll 8
    for (int v = 0; v < kVectors; ++v) {
      AddNow(sums[r][v],
             hn::SatWidenMulPairwiseAdd(kShorts, hn::BitCast(kBytes, nibbles[v]), input));
    }
  }
}

// Adds a quarter of a group, and calls fetch(quad of the quarter) after each quad.
template <int kRows, int kVectors, typename Input, typename Group, typename Fetch>
HWY_INLINE void AddQuarter(const Input* const (&rows)[kRows], int quarter,
                           const QuadReader<Group> (&readers)[kVectors],
                           Sums (&sums)[kRows][kVectors], Fetch fetch) {
  [[maybe_unused]] ShortSums with_nibbles[kRows][kVectors] = {};
#pragma GCC unroll kUnrolledQuadPairs
  for (int even = 0; even < Int4Group::kQuarterQuads; even += 2) {
#pragma GCC unroll 2
    for (int odd = 0; odd < 2; ++odd) {
      const int quad = quarter * Int4Group::kQuarterQuads + even + odd;
      Words columns[kVectors];
      if constexpr (kAsNibbles<Group>) {
#pragma GCC unroll 8
        for (int v = 0; v < kVectors; ++v) columns[v] = readers[v].Nibbles(even + odd);
        AddQuad(rows, quad, columns, with_nibbles);
      } else {
#pragma GCC unroll 8
        for (int v = 0; v < kVectors; ++v) columns[v] = readers[v][even + odd];
        AddQuad(rows, quad, columns, sums);
      }
      fetch(even + odd);
    }
  }
  if constexpr (kAsNibbles<Group>) {
#pragma GCC unroll 8
    for (int r = 0; r < kRows; ++r) {
#pragma GCC unroll 8
      for (int v = 0; v < kVectors; ++v) {
        sums[r][v] += ToNative<Sums>(readers[v].Product(FromNative(kShorts, with_nibbles[r][v]),
                                                        rows[r]->part_sums[quarter]));
      }
    }
  }
}

template <int kRows, int kVectors, typename Input, typename Group>
  requires kIsQuantized<Group>
HWY_INLINE void MultiplyColumns(const TileOf<InputsOf<Input>, Group>& tile, int first_column) {
  constexpr int kPairs = kGroupQuads / 2;
  constexpr int kStrips = StripsOf(kVectors);
  const size_t groups = GroupCount(tile.inputs);
  const size_t first_strip = first_column / kStripWidth;
  const auto column_of = [&](int v) { return ColumnInStrip<kVectors>(first_column, v); };
  // A pass fetches as many strips at a time as it reads, but takes turns among all four.
  const Upcoming upcoming = tile.Fetched();
  const size_t fetch_stride = upcoming.Step(sizeof(Group) / kPairs);
  const char* fetch =
      upcoming.Strip(0) + first_strip * groups * kPairs / kPanelStrips * fetch_stride;

  for (size_t index = 0; index < groups; ++index) {
    const auto group_of = [&](int v) -> const Group& {
      return tile.Strip(first_strip + v * kLanes / kStripWidth)[index];
    };
    const InputsOf<Input>* rows[kRows];
    Sums sums[kRows][kVectors];
#pragma GCC unroll 8
    for (int r = 0; r < kRows; ++r) {
      rows[r] = tile.rows[r] + index;
#pragma GCC unroll 8
      for (Sums& sum : sums[r]) sum = ToNative<Sums>(hn::Set(kInts, rows[r]->zero_sum));
    }

    for (int quarter = 0; quarter < 4; ++quarter) {
      QuadReader<Group> quads[kVectors];
#pragma GCC unroll 8
      for (int v = 0; v < kVectors; ++v) quads[v].Open(group_of(v), column_of(v), quarter);
      AddQuarter(rows, quarter, quads, sums, [&](int quad) {
        const int strip = quad / 2 * kStrips % kPanelStrips;
        const int odd = quad % 2;
        if (odd == 0 || std::is_same_v<Group, Int8Group>) {
          FetchLines<kVectors>(fetch + strip * upcoming.strip_stride + odd * 64,
                               upcoming.strip_stride);
        }
        if (odd != 0 && strip + kStrips == kPanelStrips) fetch += fetch_stride;
      });
    }

    const bool first = index == 0 && !tile.accumulate;
#pragma GCC unroll 8
    for (int r = 0; r < kRows; ++r) {
#pragma GCC unroll 8
      for (int v = 0; v < kVectors; ++v) {
        float* const out = tile.sums + r * kPanelWidth + first_column + v * kLanes;
        const Vector unit = hn::Mul(Read(group_of(v).units + column_of(v)), Splat(rows[r]->unit));
        Write(hn::MulAdd(hn::ConvertTo(kFloats, FromNative(kInts, sums[r][v])), unit,
                         first ? Splat(0) : Read(out)),
              out);
      }
    }
  }
}

// The tile's sums must be a panel's width apart.
template <int kRows, typename Input, typename Group>
  requires kIsQuantized<Group>
HWY_NOINLINE void MultiplyRows(const TileOf<InputsOf<Input>, Group>& tile) {
  constexpr int kVectors = VectorsFor(kRows);
  const auto own = tile;  // No store can change a copy.
  for (int column = 0; column < kPanelWidth; column += kVectors * kLanes) {
    MultiplyColumns<kRows, kVectors>(own, column);
  }
}

// Nibbles that are multiplied as bytes can be made into those once, for all the tiles of a slab.
template <typename Weights>
inline constexpr bool kWidens = kMultipliesQuads && std::is_same_v<Weights, Int4Group>;
inline constexpr int kFewestTilesToWiden = 3;

inline void Widen(const Int4Group& group, Int8Group& out) {
  for (int column = 0; column < kStripWidth; column += kLanes) {
    Write(Read(group.units + column), out.units + column);
    for (int quarter = 0; quarter < 4; ++quarter) {
      QuadReader<Int4Group> quads;
      quads.Open(group, column, quarter);
#pragma GCC unroll 8
      for (int quad = 0; quad < Int4Group::kQuarterQuads; ++quad) {
        hn::StoreU(quads[quad], kWords,
                   out.quads[quarter * Int4Group::kQuarterQuads + quad] + column);
      }
    }
  }
}

// A copy of a slab in bytes, which lasts until this thread's next call.
template <typename Input>
TileOf<Input, Int8Group> Widened(const TileOf<Input, Int4Group>& slab) {
  struct alignas(64) Strips {
    Int8Group groups[kPanelStrips * GroupCount(kSlabInputs)];
  };
  thread_local const auto strips = std::make_unique<Strips>();
  const size_t groups = GroupCount(slab.inputs);
  for (size_t index = 0; index < groups; ++index) {
    for (size_t strip = 0; strip < kPanelStrips; ++strip) {
      Widen(slab.Strip(strip)[index], strips->groups[strip * groups + index]);
    }
  }
  // The next slab is still in nibbles, so there is less of it to fetch.
  Upcoming upcoming = slab.upcoming;
  upcoming.sharers = static_cast<int>(upcoming.sharers * sizeof(Int8Group) / sizeof(Int4Group));
  return {.panel = strips->groups,
          .strip_stride = groups * sizeof(Int8Group),
          .inputs = slab.inputs,
          .sums_stride = slab.sums_stride,
          .accumulate = slab.accumulate,
          .upcoming = upcoming};
}

}  // namespace shoal::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
