// Random weights in BF16 or a coded format, and the naive twins of the products on them.
#pragma once

#include <cmath>
#include <vector>

#include "tests/unit/kernels/kernel_test.h"

namespace shoal {

inline constexpr WeightFormat kCodedFormats[] = {WeightFormat::kFp8, WeightFormat::kMxfp4,
                                                 WeightFormat::kScaledInt4};

class TwinMatrix {
 public:
  // Weights are within about 1, unless their scales are `wild`.
  TwinMatrix(const MatrixShape& shape, Dice& dice, bool wild = false)
      : shape_(shape), source_(shape.rows() * SourceRowBytes(shape)) {
    if (!IsCoded(shape.format)) {
      values_ = RandomFloats(dice, shape.rows() * shape.inputs);
      std::memcpy(source_.data(), InBf16(values_).data(), source_.size());
      return;
    }
    const CodedRowLayout layout(shape.format, shape.inputs);
    for (int row = 0; row < shape.rows(); ++row) {
      std::byte* const bytes = &source_[row * layout.bytes()];
      for (int i = 0; i < layout.scales; ++i) {
        const float scale = RandomScale(dice, wild);
        std::memcpy(bytes + i * sizeof(float), &scale, sizeof(float));
      }
      for (int i = 0; i < layout.code_bytes; ++i) {
        const int code = dice.Below(256);
        const bool nan = shape.format == WeightFormat::kFp8 && code % 128 == 127;
        bytes[layout.codes_offset() + i] = static_cast<std::byte>(nan ? code - 1 : code);
      }
      for (int i = 0; i < shape.inputs; ++i) values_.push_back(Row(row)[i]);
    }
  }

  const MatrixShape& shape() const { return shape_; }
  const std::vector<std::byte>& source() const { return source_; }
  const float* values(int row) const { return &values_[row * shape_.inputs]; }
  CodedRow Row(int row) const {
    return {shape_.format, shape_.inputs, &source_[row * SourceRowBytes(shape_)]};
  }

  // A back end may round a scale to BF16 and then each weight, flush what is nearly subnormal, and
  // for 4-bit codes round inputs to 16 bits of the largest.
  Estimate Product(int row, const float* in, float bias = 0) const {
    const float* weights = values(row);
    Estimate sum = Dot(weights, in, shape_.inputs);
    if (IsCoded(shape_.format)) {
      double terms = 0;
      double used = 0;
      double largest = 0;
      for (int i = 0; i < shape_.inputs; ++i) {
        if (in[i] == 0) continue;
        const double weight = weights[i] < 0 ? -weights[i] : weights[i];
        const double input = in[i] < 0 ? -in[i] : in[i];
        terms += weight * input;
        used += weight;
        largest = input > largest ? input : largest;
      }
      sum.error += terms * kBf16Error * (2 + kBf16Error) + 0x1p-100;
      if (shape_.format != WeightFormat::kFp8) sum.error += used * largest * 0x1.1p-16;
    }
    return bias == 0 ? sum : Estimate{sum.value + bias, sum.error}.Rounded(kFloatError);
  }

  // Every output of a gated matrix, rounded to BF16. `bias` is null, or has one for each row.
  Estimates Gated(const float* in, const Activation& rule = {}, const float* bias = nullptr) const {
    const auto product = [&](int row) { return Product(row, in, bias != nullptr ? bias[row] : 0); };
    Estimates result;
    for (int output = 0; output < shape_.outputs; ++output) {
      const Estimate gate = product(output);
      const Estimate up = product(shape_.outputs + output);
      const double g = std::min<double>(gate.value, rule.limit);
      const double u = std::clamp<double>(up.value, -rule.limit, rule.limit) + rule.up_offset;
      const double silu = g / (1 + std::exp(-rule.sharpness * g));
      constexpr double kSteepestSilu = 1.1;
      const double error =
          kSteepestSilu * gate.error * (std::abs(u) + up.error) + std::abs(silu) * up.error;
      result.push_back(Estimate{silu * u, error + 0x1p-126}.Rounded(kExpError + kBf16Error));
    }
    return result;
  }

 private:
  float RandomScale(Dice& dice, bool wild) const {
    constexpr float kExtremes[] = {0, 0x1p-127F, 0x1p-60F, kLargestScale};
    if (wild && dice.OneIn(4)) return kExtremes[dice.Below(4)];
    const int tame = shape_.format == WeightFormat::kFp8 ? -8 : -4;
    const int exponent = wild ? dice.Between(-30, 19) : tame + dice.Between(-1, 1);
    if (shape_.format == WeightFormat::kMxfp4) return std::ldexp(1.0F, exponent);
    const float fraction = 1 + dice.Below(9999) / 9999.0F;
    return std::ldexp(dice.OneIn(4) ? -fraction : fraction, exponent);
  }

  MatrixShape shape_;
  std::vector<std::byte> source_;
  Floats values_;
};

}  // namespace shoal
