#pragma once

#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "engine/weights/safetensors.h"
#include "engine/weights/weight_table.h"

namespace shoal {

// A matrix as a checkpoint has it: in floating point, or as codes beside a tensor of scales. A
// vector is a matrix of one column. It refers to the files, and any thread may read it.
class StoredTensor {
 public:
  static bool Exists(const Safetensors& files, const std::string& name);
  // All of the part's tensor or entry, whichever rows and columns the part selects.
  static absl::StatusOr<StoredTensor> Find(const Safetensors& files, const TensorPart& part);

  // kBf16 stands for any type of floating point.
  WeightFormat format() const { return format_; }
  int columns() const { return columns_; }
  std::vector<const Safetensors::Tensor*> tensors() const { return {values_, scales_}; }

  // Each fills `out` with whole rows. Only the last needs them to be coded.
  absl::Status Read(int first_row, absl::Span<float> out) const;
  absl::Status Read(int first_row, absl::Span<Bf16> out) const;
  absl::Status Read(int first_row, absl::Span<std::byte> out) const;

 private:
  StoredTensor(const Safetensors& files, const TensorPart& part);

  absl::Status FindValues(const TensorPart& part);
  absl::Status FindScales(const TensorShape& stack);
  absl::StatusOr<std::vector<float>> ReadScales(int first_row, int rows) const;
  template <typename T>
  absl::Status ReadAs(int first_row, absl::Span<T> out) const;

  const Safetensors* files_;
  std::string name_;
  size_t entry_;
  int rows_ = 0;
  int columns_ = 0;
  WeightFormat format_ = WeightFormat::kBf16;
  const Safetensors::Tensor* values_ = nullptr;
  const Safetensors::Tensor* scales_ = nullptr;
  int rows_per_scale_ = 1;
  int columns_per_scale_ = 1;
};

}  // namespace shoal
