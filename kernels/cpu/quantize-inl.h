// Rounds weights and inputs to integers, in groups of 128.
//
// Both are first turned by the same rotation, which leaves their product as it was. It spreads an
// outlier over its whole group, so one scale serves 128 values better than it otherwise would 32.
#if defined(SHOAL_KERNELS_CPU_QUANTIZE_INL_H_) == defined(HWY_TARGET_TOGGLE)
#ifdef SHOAL_KERNELS_CPU_QUANTIZE_INL_H_
#undef SHOAL_KERNELS_CPU_QUANTIZE_INL_H_
#else
#define SHOAL_KERNELS_CPU_QUANTIZE_INL_H_
#endif

#include <algorithm>
#include <array>
#include <cstdint>
#include <type_traits>

#include "kernels/cpu/packing.h"
#include "kernels/cpu/vector-inl.h"

HWY_BEFORE_NAMESPACE();
namespace shoal::cpu::HWY_NAMESPACE {

// Whether an instruction multiplies quads of bytes. Without one, bytes go as pairs of shorts, and
// nibbles, whose sums fit in shorts, are multiplied before they are made into bytes.
inline constexpr bool kMultipliesQuads = HWY_TARGET <= HWY_AVX3_DL || HWY_TARGET == HWY_NEON_BF16;
template <typename Group>
inline constexpr bool kAsShorts = !kMultipliesQuads && std::is_same_v<Group, Int8Group>;
template <typename Group>
inline constexpr bool kAsNibbles = !kMultipliesQuads && std::is_same_v<Group, Int4Group>;

// The inputs for a group of weights.
template <typename Group>
struct InputsOf {
  // As shorts, each quad is in the order 0, 2, 1, 3.
  std::conditional_t<kAsShorts<Group>, int16_t, int8_t> values[kGroupInputs];
  float unit;
  int32_t zero_sum;  // Cancels what kByteZero adds to a product.
  int32_t part_sums[kAsNibbles<Group> ? 4 : 1];
};

// One row or column of a group.
class GroupValues {
 public:
  static constexpr int kVectors = kGroupInputs / kLanes;

  // Values past `size` are zeros.
  template <typename T>
  HWY_INLINE GroupValues(const T* values, int size) {
#pragma GCC unroll 8
    for (int v = 0; v < kVectors; ++v) {
      const int left = size - v * kLanes;
      vectors[v] = left > 0 ? Read(values + v * kLanes, std::min(left, kLanes)) : Splat(0);
    }
  }

  HWY_INLINE void Rotate() {
    Flip();
    Mix();
  }
  HWY_INLINE void RotateBack() {
    Mix();
    Flip();
  }

  Vector vectors[kVectors];

 private:
  // Without these arbitrary signs, values that are all alike would gather in one. Their size makes
  // the whole keep lengths.
  static constexpr std::array<float, kGroupInputs> kSigns = [] {
    constexpr uint64_t kBits[] = {0x243f6a8885a308d3, 0x13198a2e03707344};
    std::array<float, kGroupInputs> signs{};
    for (int i = 0; i < kGroupInputs; ++i) {
      signs[i] = (kBits[i / 64] >> i % 64 & 1) != 0 ? 0.088388348F : -0.088388348F;
    }
    return signs;
  }();

  HWY_INLINE void Flip() {
#pragma GCC unroll 8
    for (int v = 0; v < kVectors; ++v) vectors[v] = hn::Mul(vectors[v], Read(&kSigns[v * kLanes]));
  }

  // The Walsh-Hadamard transform.
  HWY_INLINE void Mix() {
    const auto lane = hn::Iota(kInts, 0);
#pragma GCC unroll 4
    for (int stride = 1; stride < kLanes; stride *= 2) {
      const auto bit = hn::Set(kInts, stride);
      const auto partners = hn::IndicesFromVec(kFloats, hn::Xor(lane, bit));
      const Vector sign =
          hn::IfThenElse(hn::RebindMask(kFloats, hn::TestBit(lane, bit)), Splat(-1), Splat(1));
#pragma GCC unroll 8
      for (Vector& vector : vectors) {
        vector = hn::MulAdd(vector, sign, hn::TableLookupLanes(vector, partners));
      }
    }
#pragma GCC unroll 4
    for (int stride = 1; stride < kVectors; stride *= 2) {
#pragma GCC unroll 8
      for (int v = 0; v < kVectors; ++v) {
        if ((v & stride) != 0) continue;
        const Vector high = vectors[v + stride];
        vectors[v + stride] = hn::Sub(vectors[v], high);
        vectors[v] = hn::Add(vectors[v], high);
      }
    }
  }
};

// Keeps the reciprocal of a unit finite.
inline constexpr float kLeastUnit = 1e-30F;

template <typename Group>
HWY_INLINE void QuantizeInputs(const Bf16* values, int size, InputsOf<Group>& out) {
  GroupValues group =
      size >= kGroupInputs ? GroupValues(values, kGroupInputs) : GroupValues(values, size);
  group.Rotate();
  Vector largest = Splat(kLeastUnit);
#pragma GCC unroll 8
  for (const Vector vector : group.vectors) largest = hn::Max(largest, hn::Abs(vector));
  largest = hn::MaxOfLanes(kFloats, largest);
  const Vector scale = hn::Div(Splat(127), largest);
  const hn::Rebind<std::remove_extent_t<decltype(out.values)>, Floats> narrow;
  constexpr int kPartVectors = GroupValues::kVectors / std::extent_v<decltype(out.part_sums)>;
  auto sum = hn::Zero(kInts);
  out.zero_sum = 0;
#pragma GCC unroll 16
  for (int v = 0; v < GroupValues::kVectors; ++v) {
    // Only what is not finite needs the clamp, without which its sums would overflow.
    auto rounded = hn::Clamp(hn::NearestInt(hn::Mul(group.vectors[v], scale)), hn::Set(kInts, -127),
                             hn::Set(kInts, 127));
    sum = hn::Add(sum, rounded);
    if constexpr (kAsShorts<Group>) rounded = hn::Per4LaneBlockShuffle<3, 1, 2, 0>(rounded);
    hn::StoreU(hn::DemoteTo(narrow, rounded), narrow, out.values + v * kLanes);
    if ((v + 1) % kPartVectors != 0) continue;
    out.part_sums[v / kPartVectors] = hn::ReduceSum(kInts, sum);
    out.zero_sum -= kByteZero * out.part_sums[v / kPartVectors];
    sum = hn::Zero(kInts);
  }
  out.unit = hn::GetLane(largest) * (1.0F / 127);
}

// These two quantise a vector of columns, from `column` on, given as one vector for each input.

inline void QuantizeColumns(const Vector* weights, int column, Int8Group& out) {
  Vector largest = Splat(kLeastUnit);
  for (int i = 0; i < kGroupInputs; ++i) largest = hn::Max(largest, hn::Abs(weights[i]));
  Write(hn::Mul(largest, Splat(1.0F / 127)), out.units + column);
  const Vector scale = hn::Div(Splat(127), largest);
  for (int quad = 0; quad < kGroupQuads; ++quad) {
    Words bytes = hn::Zero(kWords);
    for (int i = 4 * quad + 3; i >= 4 * quad; --i) {
      const auto byte = hn::NearestInt(hn::MulAdd(weights[i], scale, Splat(kByteZero)));
      bytes = hn::Or(hn::ShiftLeft<8>(bytes), hn::BitCast(kWords, byte));
    }
    hn::StoreU(bytes, kWords, out.quads[quad] + column);
  }
}

// The 16 levels of one quarter of an Int4Group, for a vector of columns.
struct Levels {
  static constexpr int kInputs = kGroupInputs / 4;
  // Levels that are a little too close to reach both ends have the least error.
  static constexpr float kStepsAcross = 15.6F;

  // The nearest to the ideal that the format can hold, and then so many steps and grains off it.
  static HWY_INLINE Levels Near(Vector lowest, Vector highest, int steps, int grains) {
    const Vector ideal = hn::Mul(hn::Sub(highest, lowest), Splat(1 / kStepsAcross));
    const Vector step =
        hn::Clamp(hn::Add(hn::Round(ideal), Splat(steps)), Splat(Int4Group::kLeastStep), Splat(15));
    const Vector middle = hn::Mul(hn::Add(lowest, highest), Splat(0.5F));
    const Vector per_grain = Splat(1.0F / Int4Group::kOffsetGrain);
    const Vector grain = hn::Round(hn::Mul(hn::NegMulAdd(step, Splat(7.5F), middle), per_grain));
    const Vector most = hn::Floor(hn::Mul(hn::NegMulAdd(step, Splat(15), Splat(255)), per_grain));
    return {step, hn::Clamp(hn::Add(grain, Splat(grains)), Splat(0), hn::Min(most, Splat(31)))};
  }

  // Calls visit(input, nearest nibble, distance from it in steps).
  template <typename Visit>
  HWY_INLINE void ForEachNibble(const Vector* bytes, Visit visit) const {
    const Vector per_step = hn::Div(Splat(1), step);
    const Vector start = hn::Mul(hn::Mul(grains, Splat(Int4Group::kOffsetGrain)), per_step);
#pragma GCC unroll 8
    for (int i = 0; i < kInputs; ++i) {
      const Vector exact = hn::MulSub(bytes[i], per_step, start);
      const Vector nibble = hn::Round(hn::Clamp(exact, Splat(0), Splat(15)));
      visit(i, nibble, hn::Sub(exact, nibble));
    }
  }

  static HWY_INLINE Levels Fit(const Vector* bytes, Vector lowest, Vector highest) {
    Levels best = Near(lowest, highest, 0, 0);
    Vector least = Splat(kInfinity);
    for (int steps = -1; steps <= 1; ++steps) {
      for (int grains = -2; grains <= 2; ++grains) {
        const Levels tried = Near(lowest, highest, steps, grains);
        Vector squares[2] = {Splat(0), Splat(0)};
        tried.ForEachNibble(bytes, [&](int i, Vector /*nibble*/, Vector miss) HWY_ATTR {
          squares[i % 2] = hn::MulAdd(miss, miss, squares[i % 2]);
        });
        const Vector error =
            hn::Mul(hn::Add(squares[0], squares[1]), hn::Mul(tried.step, tried.step));
        const auto better = hn::Lt(error, least);
        least = hn::IfThenElse(better, error, least);
        best = {hn::IfThenElse(better, tried.step, best.step),
                hn::IfThenElse(better, tried.grains, best.grains)};
      }
    }
    return best;
  }

  Vector step;
  Vector grains;
};

inline void QuantizeColumns(const Vector* weights, int column, Int4Group& out) {
  Vector lowest[4];
  Vector highest[4];
  Vector unit = Splat(kLeastUnit);
  for (int quarter = 0; quarter < 4; ++quarter) {
    Vector low = Splat(kInfinity);
    Vector high = Splat(-kInfinity);
    for (int i = quarter * Levels::kInputs; i < (quarter + 1) * Levels::kInputs; ++i) {
      low = hn::Min(low, weights[i]);
      high = hn::Max(high, weights[i]);
    }
    lowest[quarter] = low;
    highest[quarter] = high;
    // The largest step must span each quarter, and a byte must nearly reach its ends.
    unit = hn::Max(unit, hn::Mul(hn::Sub(high, low), Splat(1 / (15 * Levels::kStepsAcross))));
    unit = hn::Max(unit, hn::Mul(hn::Max(high, hn::Neg(low)), Splat(1.0F / 132)));
  }
  Write(unit, out.units + column);

  const Vector scale = hn::Div(Splat(1), unit);
  const auto byte_of = [&](Vector weight)
                           HWY_ATTR { return hn::MulAdd(weight, scale, Splat(kByteZero)); };
  const auto word_of = [](Vector whole)
                           HWY_ATTR { return hn::BitCast(kWords, hn::NearestInt(whole)); };
  Words all_levels = hn::Zero(kWords);
  for (int quarter = 0; quarter < 4; ++quarter) {
    Vector bytes[Levels::kInputs];
    for (int i = 0; i < Levels::kInputs; ++i) {
      bytes[i] = byte_of(weights[quarter * Levels::kInputs + i]);
    }
    const Levels levels = Levels::Fit(bytes, byte_of(lowest[quarter]), byte_of(highest[quarter]));
    const Vector code =
        hn::MulAdd(levels.grains, Splat(8), hn::Sub(levels.step, Splat(Int4Group::kLeastStep)));
    all_levels = hn::Or(all_levels, hn::ShiftLeftSame(word_of(code), 8 * quarter));
    Words nibbles = hn::Zero(kWords);
    levels.ForEachNibble(bytes, [&](int i, Vector nibble, Vector /*miss*/) HWY_ATTR {
      nibbles = hn::Or(nibbles, hn::ShiftLeftSame(word_of(nibble), i % 4 * 8 + i % 8 / 4 * 4));
      if (i % 8 < 7) return;
      hn::StoreU(nibbles, kWords, out.nibbles[(quarter * Levels::kInputs + i) / 8] + column);
      nibbles = hn::Zero(kWords);
    });
  }
  hn::StoreU(all_levels, kWords, out.levels + column);
}

template <typename Group>
void QuantizeStrip(const Bf16* columns, int inputs, Group* strip) {
  for (int first = 0; first < kStripWidth; first += kLanes) {
    for (int input = 0; input < inputs; input += kGroupInputs) {
      HWY_ALIGN float rotated[kLanes][kGroupInputs];
      for (int lane = 0; lane < kLanes; ++lane) {
        GroupValues group(columns + static_cast<size_t>(first + lane) * inputs + input,
                          inputs - input);
        group.Rotate();
        for (int v = 0; v < GroupValues::kVectors; ++v) {
          Write(group.vectors[v], rotated[lane] + v * kLanes);
        }
      }
      Vector by_input[kGroupInputs];
      const auto starts = hn::Mul(hn::Iota(kInts, 0), hn::Set(kInts, kGroupInputs));
      for (int i = 0; i < kGroupInputs; ++i) {
        by_input[i] = hn::GatherIndex(kFloats, &rotated[0][i], starts);
      }
      QuantizeColumns(by_input, first, strip[input / kGroupInputs]);
    }
  }
}

inline void Pack(const std::byte* columns, const MatrixShape& shape, std::byte* strip) {
  WithWeights(shape.format, [&]<typename Weights>(Weights* /*kind*/) HWY_ATTR {
    if constexpr (kIsQuantized<Weights>) {
      QuantizeStrip(reinterpret_cast<const Bf16*>(columns), shape.inputs,
                    reinterpret_cast<Weights*>(strip));
    } else {
      PackStrip(columns, shape, reinterpret_cast<Weights*>(strip));
    }
  });
}

// Gives the bytes of one quarter of a group, for a vector of columns.
template <typename Group>
class QuadReader;

template <>
class QuadReader<Int8Group> {
 public:
  HWY_INLINE void Open(const Int8Group& group, int column, int quarter) {
    first_ = group.quads[quarter * Int4Group::kQuarterQuads] + column;
  }
  HWY_INLINE Words operator[](int quad) const {
    return hn::LoadU(kWords, first_ + quad * kStripWidth);
  }

 private:
  const uint32_t* first_;
};

template <>
class QuadReader<Int4Group> {
 public:
  HWY_INLINE void Open(const Int4Group& group, int column, int quarter) {
    first_ = group.nibbles[quarter * Int4Group::kQuarterQuads / 2] + column;
    const auto own_byte = hn::Or(hn::And(hn::Iota(kBytes, 0), hn::Set(kBytes, 12)),
                                 hn::Set(kBytes, static_cast<uint8_t>(quarter)));
    const Words codes = hn::BitCast(
        kWords, hn::TableLookupBytes(hn::LoadU(kWords, group.levels + column), own_byte));
    steps_ = hn::OrAnd(hn::Set(kWords, 0x00080008), codes, hn::Set(kWords, 0x00070007));
    offsets_ = hn::And(hn::ShiftRight<1>(codes), hn::Set(kWords, 0x7c7c7c7c));
  }
  HWY_INLINE Words Nibbles(int quad) const {
    const Words both = hn::LoadU(kWords, first_ + quad / 2 * kStripWidth);
    return hn::And(quad % 2 != 0 ? hn::ShiftRight<4>(both) : both, hn::Set(kWords, 0x0f0f0f0f));
  }
  // No byte overflows, so wider arithmetic does two or four at once.
  HWY_INLINE Words operator[](int quad) const {
    return hn::Add(offsets_, hn::BitCast(kWords, hn::Mul(hn::BitCast(kShorts, Nibbles(quad)),
                                                         hn::BitCast(kShorts, steps_))));
  }
  // The product with a quarter's inputs, from their sum and their product with its nibbles.
  HWY_INLINE auto Product(hn::Vec<decltype(kShorts)> with_nibbles, int32_t input_sum) const {
    return hn::Add(
        hn::WidenMulPairwiseAdd(kInts, with_nibbles, hn::BitCast(kShorts, steps_)),
        hn::WidenMulPairwiseAdd(kInts, hn::BitCast(kShorts, hn::ShiftRight<24>(offsets_)),
                                hn::BitCast(kShorts, hn::Set(kInts, input_sum))));
  }

 private:
  const uint32_t* first_;
  Words steps_;
  Words offsets_;
};

template <typename Group>
void DequantizeColumn(const Group* strip, int column, int inputs, float scale, float* out) {
  const int own = column % kStripWidth;
  for (int input = 0; input < inputs; input += kGroupInputs) {
    const Group& group = strip[input / kGroupInputs];
    HWY_ALIGN float values[kGroupInputs];
    QuadReader<Group> quads;
    for (int quad = 0; quad < kGroupQuads; ++quad) {
      quads.Open(group, own - own % kLanes, quad / Int4Group::kQuarterQuads);
      const uint32_t bytes = hn::ExtractLane(quads[quad % Int4Group::kQuarterQuads], own % kLanes);
      for (int i = 0; i < 4; ++i) {
        values[4 * quad + i] = static_cast<float>(bytes >> 8 * i & 0xff) - kByteZero;
      }
    }
    GroupValues weights(values, kGroupInputs);
    weights.RotateBack();
    ForEachVector(std::min(inputs - input, kGroupInputs), [&](int i, int lanes) HWY_ATTR {
      Write(hn::Mul(weights.vectors[i / kLanes], Splat(group.units[own] * scale)), out + input + i,
            lanes);
    });
  }
}

}  // namespace shoal::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
