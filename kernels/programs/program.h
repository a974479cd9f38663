// Row programs: operators that are too light to be worth tuning, and so are written once for every
// device. A program has a `count` of rows, each of `parts()` parts, and a crew of threads calls
//
//   Run(row, part, crew)
//
// for each. A thread takes the elements from crew.first() on, crew.stride() apart, and reads only
// what it has itself written. All call crew.Sum() together, and get the same bits.
#pragma once

#include <algorithm>
#include <bit>
#include <cmath>
#include <cstdint>

#include "kernels/state_ops.h"

#ifdef __CUDACC__
#define SHOAL_PORTABLE __device__ __forceinline__
#else
#define SHOAL_PORTABLE inline
#endif

namespace shoal {

// With kWide, a part has many thousands of elements.
template <typename T>
concept RowProgram = requires { T::kWide; };

template <typename Crew, typename Visit>
SHOAL_PORTABLE void ForEachOwn(const Crew& crew, int count, Visit visit) {
  for (int index = crew.first(); index < count; index += crew.stride()) visit(index);
}

// 1 / rms of read(0) to read(count - 1).
template <typename Crew, typename Read>
SHOAL_PORTABLE float InverseRmsOf(const Crew& crew, int count, float epsilon, Read read) {
  float squares = 0;
  ForEachOwn(crew, count, [&](int index) {
    const float value = read(index);
    squares += value * value;
  });
  return 1 / sqrtf(crew.Sum(squares) / static_cast<float>(count) + epsilon);
}

// These two are plain arithmetic, since libm does not promise the same bits on every host.

// For arguments up to zero.
constexpr float ExpOfNonPositive(float value) {
  constexpr float kNoFraction = 0x1.8p23F;
  constexpr float kLeast = -88;  // Which gives zero.
  const float bounded = value < kLeast ? kLeast : value;
  const float shifted = bounded * 1.44269504F + kNoFraction;
  const float power = shifted - kNoFraction;
  const float rest = bounded - power * 0.693359375F + power * 2.12194440e-4F;
  float series = 1.0F / 720;
  for (const float term : {1.0F / 120, 1.0F / 24, 1.0F / 6, 0.5F, 1.0F, 1.0F})
    series = series * rest + term;
  return series * std::bit_cast<float>((std::bit_cast<uint32_t>(shifted) + 127) << 23);
}

// log(1 + exp(value))
constexpr float Softplus(float value) {
  const float small = ExpOfNonPositive(value < 0 ? value : -value);
  const float ratio = small / (2 + small);
  float series = 1.0F / 13;
  for (const float term : {1.0F / 11, 1.0F / 9, 1.0F / 7, 0.2F, 1.0F / 3, 1.0F})
    series = series * ratio * ratio + term;
  return (value < 0 ? 0 : value) + 2 * ratio * series;
}

constexpr float Logistic(float value) {
  const float small = ExpOfNonPositive(value < 0 ? value : -value);
  return (value < 0 ? small : 1) / (1 + small);
}

// What is kept must be finite, since masks multiply it by zero.
constexpr Bf16 ToFiniteBf16(float value) {
  constexpr float kMost = 1e38F;
  return ToBf16(value > kMost ? kMost : value < -kMost ? -kMost : value >= -kMost ? value : 0);
}

}  // namespace shoal
