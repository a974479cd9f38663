// Products on integer weights, which each back end rounds in its own way.
#include <tuple>

#include "tests/unit/kernels/kernel_test.h"

namespace shoal {
namespace {

struct Precision {
  WeightFormat format;
  double error;  // The most that a product may have, relative to its own root mean square.
};
constexpr Precision kPrecisions[] = {{WeightFormat::kInt8, 0.011}, {WeightFormat::kInt4, 0.085}};

double RelativeError(const Floats& actual, const Floats& exact) {
  double missed = 0;
  double size = 0;
  for (size_t i = 0; i < exact.size(); ++i) {
    missed += std::pow(actual.at(i) - exact[i], 2);
    size += std::pow(exact[i], 2);
  }
  return std::sqrt(missed / size);
}

class QuantizedTest : public KernelTest {
 protected:
  Floats Multiply(const Matrix& matrix, const Floats& in) {
    const auto [outputs, inputs, gated, format] = matrix.shape;
    const int rows = static_cast<int>(in.size()) / inputs;
    if (gated) {
      return OutputOf(
          GatedMatMul{Count(rows), PutBf16(in, inputs), matrix, Blank<Bf16>(rows, outputs)});
    }
    return OutputOf(MatMul{.count = Count(rows),
                           .in = PutBf16(in, inputs),
                           .weights = matrix,
                           .out = Blank<float>(rows, outputs)});
  }

  // Against the BF16 kernel, which has a naive twin.
  double ErrorOf(MatrixShape shape, WeightFormat format, const Floats& weights, const Floats& in) {
    const Floats exact = Multiply(PutMatrix(shape, weights), in);
    shape.format = format;
    const Matrix matrix = PutMatrix(shape, weights);
    return RelativeError(
        Invariant(static_cast<int>(in.size()) / shape.inputs,
                  [&](Piece piece) { return Multiply(matrix, piece.Of(in, shape.inputs)); }),
        exact);
  }
};

INSTANTIATE_TEST_SUITE_P(Targets, QuantizedTest, EveryTarget(), TargetName);

TEST_P(QuantizedTest, ProductsAreCloseAndNoBatchChangesABit) {
  for (const auto& [format, error] : kPrecisions) {
    for (const auto& [rows, outputs, inputs] :
         {std::tuple(199, 70, 34), {13, 131, 1030}, {29, 17, 2054}, {30, 64, 256}}) {
      const Floats in = Random(rows * inputs);
      EXPECT_LT(ErrorOf({outputs, inputs}, format, Random(outputs * inputs), in), error) << inputs;
      EXPECT_LT(
          ErrorOf({outputs, inputs, /*gated=*/true}, format, Random(2 * outputs * inputs), in),
          1.5 * error)
          << inputs;
    }
  }
}

// Scaled to such an input, the others would keep less than a bit each.
TEST_P(QuantizedTest, AnOutlierDoesNotDrownItsNeighbours) {
  constexpr int kInputs = 128;
  Floats in = Random(20 * kInputs);
  for (size_t i = 5; i < in.size(); i += kInputs) in[i] = 64;
  Floats weights = Random(64 * kInputs);
  for (size_t i = 5; i < weights.size(); i += kInputs) weights[i] = 0;
  EXPECT_LT(ErrorOf({64, kInputs}, WeightFormat::kInt8, weights, in), 0.08);
}

TEST_P(QuantizedTest, ZerosStayZerosAndAWildRowHarmsNoOther) {
  constexpr int kInputs = 130;
  for (const auto& [format, error] : kPrecisions) {
    Floats weights = Random(3 * kInputs);
    std::fill_n(weights.begin(), kInputs, 0);
    const Matrix matrix = PutMatrix({3, kInputs, /*gated=*/false, format}, weights);
    Floats in = Random(kInputs);
    const Floats alone = Multiply(matrix, in);
    EXPECT_NEAR(alone[0], 0, 1e-20);
    for (const float filler : {0.0F, NAN, INFINITY, 3e38F}) Append(in, Floats(kInputs, filler));
    const Floats together = Multiply(matrix, in);
    EXPECT_TRUE(SameBits(Piece{0, 1}.Of(together, 3), alone));
    EXPECT_EQ((Piece{1, 1}.Of(together, 3)), Floats(3));
  }
}

TEST_P(QuantizedTest, EmbeddingsComeBack) {
  constexpr int kWidth = 1100;
  const Floats table = Random(131 * kWidth);
  const Ints tokens = {130, 0, 63, 64, 7, 99};
  Floats expected;
  for (const int token : tokens) {
    for (const float value : Piece{token, 1}.Of(table, kWidth)) expected.push_back(value * 12);
  }
  for (const auto& [format, error] : kPrecisions) {
    const Floats out = OutputOf(Embed{Count(tokens.size()), Put(tokens),
                                      PutMatrix({131, kWidth, /*gated=*/false, format}, table), 12,
                                      Blank<float>(tokens.size(), kWidth)});
    EXPECT_LT(RelativeError(out, expected), error);
  }
}

}  // namespace
}  // namespace shoal
