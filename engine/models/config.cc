#include "engine/models/config.h"

#include <algorithm>

#include "absl/status/status_macros.h"
#include "absl/strings/str_cat.h"
#include "engine/weights/file.h"
#include "nlohmann/json.hpp"

namespace shoal {

struct ModelConfig::Document {
  nlohmann::json root;
  absl::Status status;
};

absl::StatusOr<ModelConfig> ModelConfig::Parse(std::string_view text) {
  auto document = std::make_shared<Document>();
  ABSL_ASSIGN_OR_RETURN(document->root, ParseJsonObject(text, "config.json"));
  return ModelConfig(document, &document->root);
}

const nlohmann::json* ModelConfig::Find(std::string_view key) const {
  if (object_ == nullptr) return nullptr;
  const auto found = object_->find(key);
  return found == object_->end() || found->is_null() ? nullptr : &*found;
}

int ModelConfig::Whole(std::string_view key, int least, int most, int otherwise) {
  const nlohmann::json* value = Find(key);
  const double size = value == nullptr ? otherwise : value->is_number() ? value->get<double>() : -1;
  if (size >= least && size <= most && size == static_cast<int>(size))
    return static_cast<int>(size);
  Refuse(absl::StrCat(key, " must be a whole number from ", least, " to ", most));
  return least;
}

int ModelConfig::Size(std::string_view key, int most, std::optional<int> otherwise) {
  return Whole(key, 1, most, otherwise.value_or(0));
}

int ModelConfig::Count(std::string_view key, int most, int otherwise) {
  return Whole(key, 0, most, otherwise);
}

double ModelConfig::Positive(std::string_view key, std::optional<double> otherwise) {
  const nlohmann::json* value = Find(key);
  if (value == nullptr && otherwise) return *otherwise;
  if (value != nullptr && value->is_number() && *value > 1e-30 && *value < 1e30) return *value;
  Refuse(absl::StrCat(key, " must be a positive number"));
  return 1;
}

bool ModelConfig::Flag(std::string_view key, bool otherwise) {
  const nlohmann::json* value = Find(key);
  if (value != nullptr && value->is_boolean()) return *value;
  if (value != nullptr) Refuse(absl::StrCat(key, " must be true or false"));
  return otherwise;
}

std::string ModelConfig::Text(std::string_view key, std::string_view otherwise) {
  const nlohmann::json* value = Find(key);
  if (value != nullptr && value->is_string()) return *value;
  if (value != nullptr) Refuse(absl::StrCat(key, " must be a string"));
  return std::string(otherwise);
}

std::vector<int> ModelConfig::Integers(std::string_view key) {
  const nlohmann::json* value = Find(key);
  if (value == nullptr) return {};
  if (value->is_array() && std::ranges::all_of(*value, &nlohmann::json::is_number_integer)) {
    return *value;
  }
  Refuse(absl::StrCat(key, " must be a list of whole numbers"));
  return {};
}

std::vector<std::string> ModelConfig::Texts(std::string_view key) {
  const nlohmann::json* value = Find(key);
  if (value == nullptr) return {};
  if (value->is_array() && std::ranges::all_of(*value, &nlohmann::json::is_string)) return *value;
  Refuse(absl::StrCat(key, " must be a list of strings"));
  return {};
}

std::string ModelConfig::Json(std::string_view key) const {
  const nlohmann::json* value = Find(key);
  if (value == nullptr) return "";
  // Printing recurses, and a file may nest without limit.
  if (std::ranges::all_of(*value, &nlohmann::json::is_primitive)) return value->dump();
  return value->is_array() ? "[...]" : "{...}";
}

std::vector<std::string> ModelConfig::Keys() const {
  std::vector<std::string> keys;
  if (object_ == nullptr || !object_->is_object()) return keys;
  for (const auto& member : object_->items()) keys.push_back(member.key());
  return keys;
}

ModelConfig ModelConfig::Object(std::string_view key) {
  const nlohmann::json* value = Find(key);
  if (value != nullptr && !value->is_object()) Refuse(absl::StrCat(key, " must be an object"));
  return {document_, value};
}

void ModelConfig::Refuse(std::string_view problem) {
  document_->status.Update(absl::InvalidArgumentError(absl::StrCat("config.json: ", problem)));
}

void ModelConfig::RefuseIfSet(std::string_view flag) {
  if (Flag(flag)) Refuse(absl::StrCat(flag, " is not supported for this model_type"));
}

const absl::Status& ModelConfig::status() const { return document_->status; }

}  // namespace shoal
