// Vector helpers for rows of any length. Like every -inl.h file, compiled once for each target.
#if defined(SHOAL_KERNELS_CPU_VECTOR_INL_H_) == defined(HWY_TARGET_TOGGLE)
#ifdef SHOAL_KERNELS_CPU_VECTOR_INL_H_
#undef SHOAL_KERNELS_CPU_VECTOR_INL_H_
#else
#define SHOAL_KERNELS_CPU_VECTOR_INL_H_
#endif

#include <cmath>
#include <cstddef>
#include <limits>

#include "hwy/contrib/math/fast_math-inl.h"
#include "hwy/highway.h"
#include "kernels/bf16.h"

HWY_BEFORE_NAMESPACE();
namespace shoal::cpu::HWY_NAMESPACE {

namespace hn = hwy::HWY_NAMESPACE;

using Floats = hn::ScalableTag<float>;
using Vector = hn::Vec<Floats>;
inline constexpr Floats kFloats;
inline constexpr hn::Rebind<hwy::bfloat16_t, Floats> kBf16s;
using Words = hn::Vec<hn::RebindToUnsigned<Floats>>;
inline constexpr hn::RebindToUnsigned<Floats> kWords;
inline constexpr hn::RebindToSigned<Floats> kInts;
inline constexpr hn::Repartition<uint8_t, Floats> kBytes;
inline constexpr hn::Repartition<int16_t, Floats> kShorts;
inline constexpr int kLanes = hn::MaxLanes(kFloats);
inline constexpr float kInfinity = std::numeric_limits<float>::infinity();

HWY_INLINE Vector Splat(float value) { return hn::Set(kFloats, value); }

// Lanes from `lanes` on read as zero, and are not written.
HWY_INLINE Vector Read(const float* from, int lanes = kLanes) {
  return lanes == kLanes ? hn::LoadU(kFloats, from) : hn::LoadN(kFloats, from, lanes);
}

HWY_INLINE Vector Read(const Bf16* from, int lanes = kLanes) {
  const auto* values = reinterpret_cast<const hwy::bfloat16_t*>(from);
  return hn::PromoteTo(
      kFloats, lanes == kLanes ? hn::LoadU(kBf16s, values) : hn::LoadN(kBf16s, values, lanes));
}

HWY_INLINE void Write(Vector vector, float* to, int lanes = kLanes) {
  if (lanes == kLanes) return hn::StoreU(vector, kFloats, to);
  hn::StoreN(vector, kFloats, to, lanes);
}

HWY_INLINE void Write(Vector vector, Bf16* to, int lanes = kLanes) {
  auto* values = reinterpret_cast<hwy::bfloat16_t*>(to);
  const auto rounded = hn::DemoteTo(kBf16s, vector);
  if (lanes == kLanes) return hn::StoreU(rounded, kBf16s, values);
  hn::StoreN(rounded, kBf16s, values, lanes);
}

// The first or the second of the two BF16 numbers in each word.
HWY_INLINE Vector HalfOf(Words pairs, int odd) {
  return hn::BitCast(
      kFloats, odd != 0 ? hn::And(pairs, hn::Set(kWords, 0xffff0000)) : hn::ShiftLeft<16>(pairs));
}

// Calls body(index, lanes) across `size` elements.
template <typename Body>
HWY_INLINE HWY_FLATTEN void ForEachVector(int size, Body body) {
  int index = 0;
  for (; index + kLanes <= size; index += kLanes) body(index, kLanes);
  if (index < size) body(index, size - index);
}

HWY_INLINE void Round(const float* values, int size, Bf16* out) {
  ForEachVector(size,
                [&](int i, int lanes) HWY_ATTR { Write(Read(values + i, lanes), out + i, lanes); });
}

HWY_INLINE Vector KeepLanes(Vector vector, int lanes, float otherwise) {
  if (lanes == kLanes) return vector;
  return hn::IfThenElse(hn::FirstN(kFloats, lanes), vector, Splat(otherwise));
}

// Clamps, and turns NaN into zero.
HWY_INLINE Vector Bounded(Vector vector, float bound) {
  return hn::Clamp(hn::IfThenZeroElse(hn::IsNaN(vector), vector), Splat(-bound), Splat(bound));
}

// For arguments up to zero. The same bits on every host, which libm does not promise.
HWY_INLINE Vector ExpOfNegative(Vector vector) { return hn::FastExpMinusOrZero(kFloats, vector); }

HWY_INLINE Vector Sigmoid(Vector vector) {
  const Vector decay = ExpOfNegative(hn::Neg(hn::Abs(vector)));
  return hn::Div(hn::IfNegativeThenElse(vector, decay, Splat(1)), hn::Add(decay, Splat(1)));
}

HWY_INLINE float Largest(const float* values, int size) {
  Vector largest = Splat(-kInfinity);
  ForEachVector(size, [&](int i, int lanes) HWY_ATTR {
    largest = hn::Max(largest, KeepLanes(Read(values + i, lanes), lanes, -kInfinity));
  });
  return hn::ReduceMax(kFloats, largest);
}

// out = exp((values - largest) * scale). Returns the sum.
template <typename Out>
HWY_INLINE float Exponentiate(const float* values, int size, float largest, float scale, Out* out) {
  Vector sum = Splat(0);
  ForEachVector(size, [&](int i, int lanes) HWY_ATTR {
    const Vector shifted = hn::Mul(hn::Sub(Read(values + i, lanes), Splat(largest)), Splat(scale));
    const Vector weight = KeepLanes(ExpOfNegative(shifted), lanes, 0);
    Write(weight, out + i, lanes);
    sum = hn::Add(sum, weight);
  });
  return hn::ReduceSum(kFloats, sum);
}

template <typename Out>
HWY_INLINE void Normalize(const float* in, const float* weight, int size, float epsilon, Out* out) {
  Vector squares = Splat(0);
  ForEachVector(size, [&](int i, int lanes) HWY_ATTR {
    const Vector value = Read(in + i, lanes);
    squares = hn::MulAdd(value, value, squares);
  });
  const Vector scale = Splat(1 / std::sqrt(hn::ReduceSum(kFloats, squares) / size + epsilon));
  ForEachVector(size, [&](int i, int lanes) HWY_ATTR {
    Write(hn::Mul(hn::Mul(Read(in + i, lanes), scale), Read(weight + i, lanes)), out + i, lanes);
  });
}

// Fills `indices` with those of the `count` largest values, largest first. A tie goes to the lower
// index. They are in range and distinct even if some values are NaN.
HWY_INLINE void SelectLargest(const float* values, int size, int count, int32_t* indices) {
  for (int index = 0; index < size && count > 0; ++index) {
    if (index >= count && !(values[index] > values[indices[count - 1]])) continue;
    int rank = std::min(index, count - 1);
    for (; rank > 0 && values[index] > values[indices[rank - 1]]; --rank) {
      indices[rank] = indices[rank - 1];
    }
    indices[rank] = index;
  }
}

}  // namespace shoal::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
