#pragma once

#include <cstddef>
#include <cstdint>
#include <filesystem>
#include <map>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "absl/types/span.h"
#include "engine/weights/file.h"
#include "kernels/bf16.h"

namespace shoal {

using TensorShape = std::vector<int64_t>;

// The tensors of a checkpoint, in one file or many. Immutable.
class Safetensors {
 public:
  enum class Type { kBf16, kF16, kF32, kF64, kI32, kI64, kFp8, kExponent, kU8, kI8, kOther };

  static constexpr bool IsWeightType(Type type) { return type <= Type::kF32; }

  struct Tensor {
    Type type;
    std::string_view type_name;
    TensorShape shape;
    int file;
    size_t offset;
  };

  // Checks that every tensor lies within its file.
  static absl::StatusOr<Safetensors> Open(const std::filesystem::path& checkpoint);

  // One file by itself.
  static absl::StatusOr<Safetensors> OpenData(const std::filesystem::path& path);

  const std::map<std::string, Tensor>& tensors() const { return tensors_; }
  const std::map<std::string, std::string>& metadata() const { return metadata_; }

  // The paths, sizes and times of the files.
  std::string identity() const;

  // All convert elements, starting at `first`. Only the last needs them to be weights.
  absl::Status Read(const Tensor& tensor, size_t first, absl::Span<double> out) const;
  absl::Status Read(const Tensor& tensor, size_t first, absl::Span<float> out) const;
  absl::Status Read(const Tensor& tensor, size_t first, absl::Span<Bf16> out) const;

  // With no conversion. `first` is in units of T.
  template <typename T>
  absl::Status ReadRaw(const Tensor& tensor, size_t first, absl::Span<T> out) const {
    return files_[tensor.file].Read(
        tensor.offset + first * sizeof(T),
        {reinterpret_cast<std::byte*>(out.data()), out.size() * sizeof(T)});
  }

 private:
  absl::Status AddFile(const std::filesystem::path& path);

  std::vector<File> files_;
  std::map<std::string, Tensor> tensors_;
  std::map<std::string, std::string> metadata_;
};

}  // namespace shoal
