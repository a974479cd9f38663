#include "engine/weights/stored_tensor.h"

#include <algorithm>
#include <cmath>
#include <cstring>

#include "absl/status/status_macros.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "absl/strings/strip.h"

namespace shoal {
namespace {

using TensorType = Safetensors::Type;

constexpr int kFp8Block = 128;
constexpr int kExponentBias = 127;

const Safetensors::Tensor* TensorNamed(const Safetensors& files, const std::string& name) {
  const auto found = files.tensors().find(name);
  return found == files.tensors().end() ? nullptr : &found->second;
}

template <typename... Words>
absl::Status Unfit(std::string_view name, const Words&... words) {
  return absl::InvalidArgumentError(absl::StrCat("tensor ", name, " ", words...));
}

bool AreExponents(const Safetensors::Tensor& scales) {
  return scales.type == TensorType::kU8 || scales.type == TensorType::kExponent;
}

std::string SiblingOf(const std::string& name, std::string_view last) {
  return absl::StrCat(absl::StripSuffix(name, ".weight"), last);
}

std::string Shown(const TensorShape& shape) { return "[" + absl::StrJoin(shape, ", ") + "]"; }

}  // namespace

bool StoredTensor::Exists(const Safetensors& files, const std::string& name) {
  return files.tensors().contains(name) || files.tensors().contains(name + "_packed");
}

StoredTensor::StoredTensor(const Safetensors& files, const TensorPart& part)
    : files_(&files),
      name_(part.name),
      entry_(std::max(part.index, 0)),
      rows_(part.stored_rows()),
      columns_(part.stored_columns()) {}

absl::StatusOr<StoredTensor> StoredTensor::Find(const Safetensors& files, const TensorPart& part) {
  if (!Exists(files, part.name)) {
    return absl::InvalidArgumentError(absl::StrCat("the checkpoint lacks the tensor ", part.name));
  }
  StoredTensor stored(files, part);
  ABSL_RETURN_IF_ERROR(stored.FindValues(part));
  if (IsCoded(stored.format_)) {
    ABSL_RETURN_IF_ERROR(
        stored.FindScales(part.index < 0 ? TensorShape() : TensorShape{part.shape[0]}));
  }
  return stored;
}

absl::Status StoredTensor::FindValues(const TensorPart& part) {
  TensorShape shape = part.shape;
  values_ = TensorNamed(*files_, name_);
  bool typed = true;
  if (values_ == nullptr) {
    values_ = TensorNamed(*files_, name_ + "_packed");
    format_ = WeightFormat::kScaledInt4;
    typed = values_->type == TensorType::kI32;
    shape.back() /= 8;
  } else if (name_.ends_with("_blocks")) {
    format_ = WeightFormat::kMxfp4;
    typed = values_->type == TensorType::kU8;
    shape.back() /= 32;
    shape.push_back(16);
  } else if (values_->type == TensorType::kFp8) {
    format_ = WeightFormat::kFp8;
  } else if (values_->type == TensorType::kI8 &&
             files_->tensors().contains(SiblingOf(name_, ".scale"))) {
    format_ = WeightFormat::kMxfp4;
    shape.back() /= 2;
  } else if (part.index_limit > 0) {
    typed = values_->type == TensorType::kI32 || values_->type == TensorType::kI64;
  } else {
    typed = Safetensors::IsWeightType(values_->type);
  }
  if (!typed) {
    return Unfit(name_, "has the type ", values_->type_name, ", which is not supported there");
  }
  if (IsCoded(format_) && columns_ % InputGrain(format_) != 0) {
    return Unfit(name_, "needs a multiple of ", InputGrain(format_), " inputs");
  }
  if (values_->shape == shape) return absl::OkStatus();
  return Unfit(name_, "has the shape ", Shown(values_->shape), ", but config.json implies ",
               Shown(shape));
}

absl::Status StoredTensor::FindScales(const TensorShape& stack) {
  std::string name = name_ + "_scale";
  for (const std::string& other : {name + "_inv", SiblingOf(name_, ".scale"),
                                   absl::StrCat(absl::StripSuffix(name_, "_blocks"), "_scales")}) {
    if (files_->tensors().contains(other)) name = other;
  }
  scales_ = TensorNamed(*files_, name);
  if (scales_ == nullptr) return Unfit(name_, "has no scales beside it");
  if (!AreExponents(*scales_) &&
      (format_ == WeightFormat::kMxfp4 || !Safetensors::IsWeightType(scales_->type))) {
    return Unfit(name, "has the type ", scales_->type_name, ", which is not supported there");
  }

  // One scale for the tensor or for each row may come without its axes of size 1.
  TensorShape shape = scales_->shape;
  if (shape.size() < stack.size() + 2) shape.resize(stack.size() + 2, 1);
  const int64_t down = shape[stack.size()];
  const int64_t across = shape.back();
  const int grain = CodedRowLayout(format_, columns_).inputs_per_scale;
  rows_per_scale_ = down == rows_ ? 1 : down == 1 ? rows_ : kFp8Block;
  columns_per_scale_ = across <= 1                     ? RoundUp(columns_, grain)
                       : format_ == WeightFormat::kFp8 ? kFp8Block
                                                       : static_cast<int>(columns_ / across);
  TensorShape fitting = stack;
  if (columns_per_scale_ > 0 && columns_per_scale_ % grain == 0) {
    fitting.insert(fitting.end(),
                   {CeilDiv(rows_, rows_per_scale_), CeilDiv(columns_, columns_per_scale_)});
  }
  if (shape == fitting) return absl::OkStatus();
  return Unfit(name, "has the shape ", Shown(scales_->shape), ", which does not fit ", rows_,
               " rows of ", columns_, " weights");
}

// Returns whole rows of scales, from that which `first_row` has.
absl::StatusOr<std::vector<float>> StoredTensor::ReadScales(int first_row, int rows) const {
  const size_t across = CeilDiv(columns_, columns_per_scale_);
  const int first = first_row / rows_per_scale_;
  const size_t start = (entry_ * CeilDiv(rows_, rows_per_scale_) + first) * across;
  std::vector<float> scales((CeilDiv(first_row + rows, rows_per_scale_) - first) * across);
  if (AreExponents(*scales_)) {
    std::vector<uint8_t> exponents(scales.size());
    ABSL_RETURN_IF_ERROR(files_->ReadRaw(*scales_, start, absl::MakeSpan(exponents)));
    std::ranges::transform(exponents, scales.begin(),
                           [](int exponent) { return std::ldexp(1.0F, exponent - kExponentBias); });
  } else {
    ABSL_RETURN_IF_ERROR(files_->Read(*scales_, start, absl::MakeSpan(scales)));
  }
  if (std::ranges::all_of(scales, [](float scale) { return std::abs(scale) <= kLargestScale; }))
    return scales;
  return Unfit(name_, "has a scale that is not a number or is above ", kLargestScale);
}

absl::Status StoredTensor::Read(int first_row, absl::Span<std::byte> out) const {
  const CodedRowLayout layout(format_, columns_);
  const auto rows = static_cast<int>(out.size() / layout.bytes());
  const size_t code_bytes = layout.code_bytes;
  std::vector<uint8_t> codes(rows * code_bytes);
  ABSL_RETURN_IF_ERROR(
      files_->ReadRaw(*values_, (entry_ * rows_ + first_row) * code_bytes, absl::MakeSpan(codes)));
  if (format_ == WeightFormat::kFp8 &&
      std::ranges::count_if(codes, [](uint8_t code) { return (code & 0x7f) == 0x7f; }) > 0) {
    return Unfit(name_, "has a weight that is not a number");
  }
  ABSL_ASSIGN_OR_RETURN(const std::vector<float> scales, ReadScales(first_row, rows));

  const size_t across = CeilDiv(columns_, columns_per_scale_);
  const int repeats = columns_per_scale_ / layout.inputs_per_scale;
  std::ranges::fill(out, std::byte{});
  for (int row = 0; row < rows; ++row) {
    std::byte* const to = &out[row * layout.bytes()];
    const float* const from =
        &scales[((first_row + row) / rows_per_scale_ - first_row / rows_per_scale_) * across];
    for (int index = 0; index < layout.scales; ++index)
      reinterpret_cast<float*>(to)[index] = from[index / repeats];
    std::memcpy(to + layout.codes_offset(), &codes[row * code_bytes], code_bytes);
  }
  return absl::OkStatus();
}

template <typename T>
absl::Status StoredTensor::ReadAs(int first_row, absl::Span<T> out) const {
  if (!IsCoded(format_))
    return files_->Read(*values_, (entry_ * rows_ + first_row) * columns_, out);
  const size_t row_bytes = CodedRowLayout(format_, columns_).bytes();
  std::vector<std::byte> coded(out.size() / columns_ * row_bytes);
  ABSL_RETURN_IF_ERROR(Read(first_row, absl::MakeSpan(coded)));
  T* to = out.data();
  for (size_t start = 0; start < coded.size(); start += row_bytes) {
    const CodedRow row(format_, columns_, &coded[start]);
    for (int column = 0; column < columns_; ++column) {
      if constexpr (std::is_same_v<T, Bf16>) {
        *to++ = ToBf16(row[column]);
      } else {
        *to++ = row[column];
      }
    }
  }
  return absl::OkStatus();
}

absl::Status StoredTensor::Read(int first_row, absl::Span<float> out) const {
  return ReadAs(first_row, out);
}

absl::Status StoredTensor::Read(int first_row, absl::Span<Bf16> out) const {
  return ReadAs(first_row, out);
}

}  // namespace shoal
