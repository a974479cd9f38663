#include "engine/weights/safetensors.h"

#include <algorithm>
#include <set>

#include "absl/status/status_macros.h"
#include "absl/strings/str_cat.h"
#include "hwy/base.h"
#include "nlohmann/json.hpp"

namespace shoal {
namespace {

using Json = nlohmann::json;

absl::StatusOr<std::set<std::string>> ShardNames(const std::filesystem::path& checkpoint) {
  const absl::StatusOr<File> file = File::Open(checkpoint / "model.safetensors.index.json");
  if (absl::IsNotFound(file.status())) return std::set<std::string>{"model.safetensors"};
  ABSL_RETURN_IF_ERROR(file.status());
  ABSL_ASSIGN_OR_RETURN(const std::string text, file->ReadText(0, file->size()));
  ABSL_ASSIGN_OR_RETURN(Json index, ParseJsonObject(text, file->path()));
  if (!index["weight_map"].is_object()) {
    return absl::InvalidArgumentError(absl::StrCat(file->path(), " has no weight_map"));
  }
  std::set<std::string> names;
  for (const Json& value : index["weight_map"]) {
    const std::string name = value.is_string() ? value.get<std::string>() : "";
    const std::filesystem::path path = std::filesystem::path(name).lexically_normal();
    if (name.empty() || path.is_absolute() || *path.begin() == "..") {
      return absl::InvalidArgumentError(absl::StrCat(file->path(), " names the shard '", name,
                                                     "', which is not a file in its folder"));
    }
    names.insert(path);
  }
  return names;
}

bool IsListOfSizes(const Json& value) {
  return value.is_array() && std::ranges::all_of(value, &Json::is_number_unsigned);
}

// Errors complete the sentence "tensor X in file Y ...".
absl::StatusOr<Safetensors::Tensor> ParseTensor(Json& entry, size_t data_bytes) {
  if (!entry.is_object() || !entry["dtype"].is_string() || !IsListOfSizes(entry["shape"]) ||
      !IsListOfSizes(entry["data_offsets"]) || entry["data_offsets"].size() != 2) {
    return absl::InvalidArgumentError("has a malformed description");
  }
  using enum Safetensors::Type;
  static const std::map<std::string, std::pair<Safetensors::Type, size_t>> types = {
      {"BF16", {kBf16, 2}},  {"F16", {kF16, 2}},     {"F32", {kF32, 4}},
      {"F64", {kF64, 8}},    {"I32", {kI32, 4}},     {"I64", {kI64, 8}},
      {"BOOL", {kOther, 1}}, {"U8", {kU8, 1}},       {"I8", {kI8, 1}},
      {"U16", {kOther, 2}},  {"I16", {kOther, 2}},   {"U32", {kOther, 4}},
      {"U64", {kOther, 8}},  {"F8_E4M3", {kFp8, 1}}, {"F8_E8M0", {kExponent, 1}}};
  const auto name = entry["dtype"].get<std::string>();
  const auto type = types.find(name);
  if (type == types.end()) {
    return absl::UnimplementedError(
        absl::StrCat("has the type ", name, ", which is not supported"));
  }

  Safetensors::Tensor tensor{type->second.first, type->first};
  size_t bytes = type->second.second;
  bool overflow = false;
  for (const size_t extent : entry["shape"]) {
    overflow |= __builtin_mul_overflow(bytes, extent, &bytes) || extent > INT64_MAX;
    tensor.shape.push_back(static_cast<int64_t>(extent));
  }
  tensor.offset = entry["data_offsets"][0];
  const size_t end = entry["data_offsets"][1];
  if (overflow || end < tensor.offset || end - tensor.offset != bytes) {
    return absl::InvalidArgumentError("has offsets that do not match its shape");
  }
  if (end > data_bytes) return absl::DataLossError("lies past the end: the file is truncated");
  return tensor;
}

}  // namespace

absl::StatusOr<Safetensors> Safetensors::Open(const std::filesystem::path& checkpoint) {
  ABSL_ASSIGN_OR_RETURN(const std::set<std::string> names, ShardNames(checkpoint));
  Safetensors result;
  for (const std::string& name : names) {
    ABSL_RETURN_IF_ERROR(result.AddFile(checkpoint / name));
  }
  return result;
}

absl::StatusOr<Safetensors> Safetensors::OpenData(const std::filesystem::path& path) {
  Safetensors result;
  ABSL_RETURN_IF_ERROR(result.AddFile(path));
  return result;
}

std::string Safetensors::identity() const {
  std::string identity;
  for (const File& file : files_) {
    absl::StrAppend(&identity, file.path(), " ", file.size(), " ", file.modified(), "\n");
  }
  return identity;
}

absl::Status Safetensors::AddFile(const std::filesystem::path& path) {
  ABSL_ASSIGN_OR_RETURN(File file, File::Open(path));
  uint64_t header_bytes = 0;
  ABSL_RETURN_IF_ERROR(file.Read(0, {reinterpret_cast<std::byte*>(&header_bytes), 8}));
  if (header_bytes > file.size() - 8) {
    return absl::DataLossError(
        absl::StrCat(file.path(), " is truncated or not in safetensors format"));
  }
  ABSL_ASSIGN_OR_RETURN(const std::string text, file.ReadText(8, header_bytes));
  ABSL_ASSIGN_OR_RETURN(Json header, ParseJsonObject(text, "the header of " + file.path()));
  for (const auto& [key, value] : header["__metadata__"].items()) {
    if (value.is_string()) metadata_[key] = value;
  }
  header.erase("__metadata__");

  const size_t data_start = 8 + header_bytes;
  const auto about = [&](std::string_view name, std::string_view problem) {
    return absl::DataLossError(absl::StrCat("tensor ", name, " in ", file.path(), " ", problem));
  };
  std::map<std::pair<size_t, size_t>, std::string> by_range;
  for (auto& [name, entry] : header.items()) {
    absl::StatusOr<Tensor> tensor = ParseTensor(entry, file.size() - data_start);
    if (!tensor.ok()) return about(name, tensor.status().message());
    const size_t end = entry["data_offsets"][1];
    if (end > tensor->offset && !by_range.emplace(std::pair(tensor->offset, end), name).second) {
      return about(name, "overlaps another");
    }
    tensor->file = static_cast<int>(files_.size());
    tensor->offset += data_start;
    if (!tensors_.emplace(name, *std::move(tensor)).second) {
      return about(name, "is in another shard too");
    }
  }
  size_t covered = 0;
  for (const auto& [range, name] : by_range) {
    if (range.first < std::exchange(covered, range.second)) return about(name, "overlaps another");
  }
  files_.push_back(std::move(file));
  return absl::OkStatus();
}

absl::Status Safetensors::Read(const Tensor& tensor, size_t first, absl::Span<double> out) const {
  const auto convert = [&]<typename T>(std::vector<T> values) {
    absl::Status status;
    if constexpr (std::is_integral_v<T>) {
      status = ReadRaw(tensor, first, absl::MakeSpan(values));
    } else {
      status = Read(tensor, first, absl::MakeSpan(values));
    }
    std::ranges::copy(values, out.begin());
    return status;
  };
  switch (tensor.type) {
    case Type::kF64:
      return ReadRaw(tensor, first, out);
    case Type::kI32:
      return convert(std::vector<int32_t>(out.size()));
    case Type::kI64:
      return convert(std::vector<int64_t>(out.size()));
    case Type::kFp8:
    case Type::kExponent:
    case Type::kU8:
    case Type::kI8:
    case Type::kOther:
      return absl::UnimplementedError(
          "its type is not I32, I64 or floating point of 16 bits or more");
    default:
      return convert(std::vector<float>(out.size()));
  }
}

absl::Status Safetensors::Read(const Tensor& tensor, size_t first, absl::Span<float> out) const {
  if (tensor.type == Type::kF32) return ReadRaw(tensor, first, out);
  if (!IsWeightType(tensor.type)) {
    std::vector<double> numbers(out.size());
    ABSL_RETURN_IF_ERROR(Read(tensor, first, absl::MakeSpan(numbers)));
    std::ranges::transform(numbers, out.begin(), [](double x) { return static_cast<float>(x); });
    return absl::OkStatus();
  }
  std::vector<uint16_t> halves(out.size());
  ABSL_RETURN_IF_ERROR(ReadRaw(tensor, first, absl::MakeSpan(halves)));
  std::ranges::transform(halves, out.begin(), [&](uint16_t bits) {
    return tensor.type == Type::kBf16 ? ToFloat(Bf16{bits})
                                      : hwy::F32FromF16(hwy::float16_t::FromBits(bits));
  });
  return absl::OkStatus();
}

absl::Status Safetensors::Read(const Tensor& tensor, size_t first, absl::Span<Bf16> out) const {
  if (tensor.type == Type::kBf16) return ReadRaw(tensor, first, out);
  std::vector<float> floats(out.size());
  ABSL_RETURN_IF_ERROR(Read(tensor, first, absl::MakeSpan(floats)));
  std::ranges::transform(floats, out.begin(), ToBf16);
  return absl::OkStatus();
}

}  // namespace shoal
