#pragma once

#include <bit>
#include <cstdint>

namespace shoal {

// The top half of a float.
struct Bf16 {
  uint16_t bits;

  bool operator==(const Bf16&) const = default;
};

inline constexpr float kLargest = 1e38F;  // Finite even when rounded to BF16.

constexpr float ToFloat(Bf16 value) { return std::bit_cast<float>(uint32_t{value.bits} << 16); }

// Rounds to nearest, ties to even.
constexpr Bf16 ToBf16(float value) {
  const auto bits = std::bit_cast<uint32_t>(value);
  const bool is_nan = (bits & 0x7fffffff) > 0x7f800000;
  const uint32_t rounded = is_nan ? bits | 0x400000 : bits + 0x7fff + ((bits >> 16) & 1);
  return {static_cast<uint16_t>(rounded >> 16)};
}

}  // namespace shoal
