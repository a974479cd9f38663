// Plain arithmetic, since libm does not promise the same bits on every host.
#pragma once

#include <bit>
#include <cstdint>
#include <initializer_list>

#include "kernels/bf16.h"

namespace shoal {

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
  return ToBf16(value > kLargest     ? kLargest
                : value < -kLargest  ? -kLargest
                : value >= -kLargest ? value
                                     : 0);
}

}  // namespace shoal
