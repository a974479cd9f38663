// What the tests of operators share. They reach a device only through Backend.
#pragma once

#include <unistd.h>

#include <algorithm>
#include <cmath>
#include <cstring>
#include <functional>
#include <memory>

#include <string>
#include <vector>

#include "gtest/gtest.h"
#include "kernels/cuda/queue.h"
#include "tests/support/dice.h"
#include "tests/support/targets.h"

namespace shoal {

using Floats = std::vector<float>;
using Ints = std::vector<int32_t>;

// Relative errors: of one rounding to each type, and of the kernels' exponential.
inline constexpr double kFloatError = 0x1p-24;
inline constexpr double kBf16Error = 0x1p-8;
inline constexpr double kExpError = 2e-5;

// What a naive twin computed, and how far from it rounding can take a kernel.
struct Estimate {
  double value = 0;
  double error = 0;

  Estimate Rounded(double relative) const {
    return {value, error + (std::abs(value) + error) * relative};
  }
};
using Estimates = std::vector<Estimate>;

inline Estimate Dot(const float* a, const float* b, int size) {
  double sum = 0;
  double magnitude = 0;
  for (int i = 0; i < size; ++i) {
    const double term = static_cast<double>(a[i]) * b[i];
    sum += term;
    magnitude += term < 0 ? -term : term;
  }
  return {sum, magnitude * size * kFloatError};
}

inline testing::AssertionResult Close(const Floats& actual, const Estimates& expected) {
  if (actual.size() != expected.size()) return testing::AssertionFailure() << "sizes differ";
  for (size_t i = 0; i < actual.size(); ++i) {
    if (std::abs(actual[i] - expected[i].value) <= expected[i].error) continue;
    return testing::AssertionFailure() << "element " << i << " is " << actual[i] << ", not within "
                                       << expected[i].error << " of " << expected[i].value;
  }
  return testing::AssertionSuccess();
}

inline bool SameBits(const Floats& a, const Floats& b) {
  return a.size() == b.size() && std::memcmp(a.data(), b.data(), a.size() * sizeof(float)) == 0;
}

// Uniform within `bound`, and exact in BF16.
inline Floats RandomFloats(Dice& dice, size_t size, float bound = 1) {
  Floats values(size);
  for (float& value : values) value = ToFloat(ToBf16(dice.Between(-9999, 9999) * bound / 9999));
  return values;
}

inline std::vector<Bf16> InBf16(const Floats& values) {
  std::vector<Bf16> halves(values.size());
  std::ranges::transform(values, halves.begin(), ToBf16);
  return halves;
}

template <typename T>
void Append(std::vector<T>& to, const std::vector<T>& more) {
  to.insert(to.end(), more.begin(), more.end());
}

// A run of rows.
struct Piece {
  int first;
  int rows;

  template <typename T>
  std::vector<T> Of(const std::vector<T>& all, int width = 1) const {
    return {all.begin() + first * width, all.begin() + (first + rows) * width};
  }
};

// Runs on each kernel target. Every buffer ends where memory does, so that going past it faults,
// and follows a canary.
class KernelTest : public testing::TestWithParam<std::string> {
 protected:
  void TearDown() override {
    for (const DeviceBytes canary : canaries_) ASSERT_TRUE(Get(canary) == canary_);
  }

  Floats Random(size_t size, float bound = 1) { return RandomFloats(dice, size, bound); }

  template <typename T>
  DeviceSpan<T> Put(const std::vector<T>& values) {
    const size_t bytes = values.size() * sizeof(T);
    cuda::Queue* const queue = backend->cuda_queue();
    const size_t page = queue != nullptr ? queue->gpu().granule_bytes() : getpagesize();
    const size_t backed = RoundUp(canary_.size() + bytes, page);
    const DeviceBytes memory = backend->Reserve(backed + page).value();
    CHECK_OK(backend->Back(memory.Slice(0, backed)));
    canaries_.push_back(memory.Slice(backed - bytes - canary_.size(), canary_.size()));
    const DeviceSpan<T> span = memory.Slice(backed - bytes, bytes).As<T>();
    backend->Upload(canaries_.back(), canary_);
    backend->Upload(span, values);
    CHECK_OK(backend->Finish());
    return span;
  }

  DeviceCount Count(size_t count) { return Put(Ints{static_cast<int32_t>(count)}); }

  // Filled with NaN or -1, so that an element that is read before it is written shows.
  template <typename T>
  DeviceRows<T> Blank(size_t rows, int width = 1) {
    const std::vector<std::byte> ones(rows * width * sizeof(T), std::byte{0xff});
    return {Put(ones).As<T>(), width};
  }

  DeviceRows<Bf16> PutBf16(const Floats& values, int width) { return {Put(InBf16(values)), width}; }

  // `rows` holds Bf16, or the bytes of coded rows.
  template <typename T>
  void Load(const Matrix& matrix, const std::vector<T>& rows) {
    CHECK_OK(backend->Load(matrix, [&](int first_row, absl::Span<std::byte> out) {
      const size_t first = first_row * SourceRowBytes(matrix.shape);
      CHECK_LE(first + out.size(), rows.size() * sizeof(T));
      std::memcpy(out.data(), &rows[first / sizeof(T)], out.size());
      return absl::OkStatus();
    }));
  }
  void Load(const Matrix& matrix, const Floats& weights) { Load(matrix, InBf16(weights)); }

  template <typename T>
  Matrix PutMatrix(const MatrixShape& shape, const std::vector<T>& rows) {
    const Matrix matrix{shape, Blank<std::byte>(backend->PackedBytes(shape)).values};
    Load(matrix, rows);
    return matrix;
  }

  template <typename T>
  std::vector<T> Get(DeviceSpan<T> span) {
    std::vector<T> values(span.size());
    backend->Download(absl::MakeSpan(values), span);
    CHECK_OK(backend->Finish());
    return values;
  }

  Floats Get(const DeviceRows<float>& rows) { return Get(rows.values); }

  Floats Get(const DeviceRows<Bf16>& rows) {
    Floats values(rows.values.size());
    std::ranges::transform(Get(rows.values), values.begin(), ToFloat);
    return values;
  }

  // Runs `op` and returns what it wrote.
  template <typename Operator>
  Floats OutputOf(const Operator& op) {
    backend->Enqueue(op);
    return Get(op.out);
  }

  // Returns compute() of all rows, having checked that no threads, tiles or batches change a bit.
  Floats Invariant(int rows, const std::function<Floats(Piece)>& compute) {
    backend->ExpectRows(1000, 1000);
    Floats whole = compute({0, rows});
    backend->ExpectRows(20, 20);
    backend->SetThreads(3);
    EXPECT_TRUE(SameBits(compute({0, rows}), whole)) << "on three threads";
    backend->ExpectRows(1, 1);
    backend->SetThreads(1);
    Floats joined;
    for (int first = 0, size = 1; first < rows; first += size, size += size < 7 ? 1 : size) {
      Append(joined, compute({first, std::min(size, rows - first)}));
    }
    EXPECT_TRUE(SameBits(joined, whole)) << "in pieces";
    return whole;
  }

  const std::unique_ptr<Backend> backend = CreateBackend(GetParam()).value();
  Dice dice{1};

 private:
  const std::vector<std::byte> canary_ = Dice(0).Noise(256);
  std::vector<DeviceBytes> canaries_;
};

}  // namespace shoal
