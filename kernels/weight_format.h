// How weights are kept, and the rows in which a back end is given them.
#pragma once

#include <cstddef>
#include <cstdint>

#include "kernels/arithmetic.h"
#include "kernels/bf16.h"

namespace shoal {

enum class WeightFormat : uint8_t {
  kBf16,
  // A back end rounds BF16 rows to these in its own way, and may round a product's inputs too.
  kInt8,
  kInt4,
  // Coded as checkpoints are published. A weight is its code's value times a scale.
  kFp8,         // E4M3.
  kMxfp4,       // E2M1, and scales that are powers of two.
  kScaledInt4,  // The code less 8.
};

struct MatrixShape {
  int outputs = 0;
  int inputs = 0;  // A multiple of InputGrain().
  // A gate and an up projection of `outputs` rows each, stored so that one pass computes both.
  bool gated = false;
  WeightFormat format = WeightFormat::kBf16;

  constexpr int rows() const { return gated ? 2 * outputs : outputs; }
};

constexpr bool IsCoded(WeightFormat format) { return format >= WeightFormat::kFp8; }

constexpr int InputGrain(WeightFormat format) {
  return format == WeightFormat::kMxfp4 || format == WeightFormat::kScaledInt4 ? 32 : 2;
}

// A coded row is its scales as floats, and then its codes. Of two in a byte, the low one is first.
struct CodedRowLayout {
  constexpr CodedRowLayout(WeightFormat format, int inputs)
      : inputs_per_scale(format == WeightFormat::kFp8 ? 128 : 32),
        scales(CeilDiv(inputs, inputs_per_scale)),
        code_bytes(format == WeightFormat::kFp8 ? inputs : inputs / 2) {}

  constexpr size_t codes_offset() const { return scales * sizeof(float); }
  constexpr size_t bytes() const { return RoundUp(codes_offset() + code_bytes, sizeof(float)); }

  int inputs_per_scale;
  int scales;
  int code_bytes;
};

// No scale is larger in size, which leaves the kernels room to shift them.
inline constexpr float kLargestScale = 0x1p20F;

// Of a row as a back end is given it: coded, or else in BF16.
constexpr size_t SourceRowBytes(const MatrixShape& shape) {
  return IsCoded(shape.format) ? CodedRowLayout(shape.format, shape.inputs).bytes()
                               : shape.inputs * sizeof(Bf16);
}

constexpr float ValueOfCode(WeightFormat format, int code) {
  if (format == WeightFormat::kScaledInt4) return static_cast<float>(code - 8);
  const bool wide = format == WeightFormat::kFp8;
  const int sign = wide ? 0x80 : 0x8;
  const int steps = wide ? 8 : 2;  // From one power of two to the next.
  const int exponent = code % sign / steps;
  const int units = exponent == 0 ? code % steps : (steps + code % steps) << (exponent - 1);
  return static_cast<float>(units) * (wide ? 0x1p-9F : 0.5F) * (code < sign ? 1.0F : -1.0F);
}

class CodedRow {
 public:
  CodedRow(WeightFormat format, int inputs, const std::byte* row)
      : format_(format), layout_(format, inputs), row_(row) {}

  const uint8_t* codes() const {
    return reinterpret_cast<const uint8_t*>(row_ + layout_.codes_offset());
  }
  int code(int input) const {
    return format_ == WeightFormat::kFp8 ? codes()[input]
                                         : codes()[input / 2] >> (input % 2 * 4) & 0xf;
  }
  float scale(int input) const {
    return reinterpret_cast<const float*>(row_)[input / layout_.inputs_per_scale];
  }
  float operator[](int input) const { return ValueOfCode(format_, code(input)) * scale(input); }

 private:
  WeightFormat format_;
  CodedRowLayout layout_;
  const std::byte* row_;
};

}  // namespace shoal
