#pragma once

#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "absl/status/statusor.h"
#include "nlohmann/json_fwd.hpp"

namespace shoal {

// A checkpoint's config.json. Null counts as absent. The first problem is kept in status() and a
// harmless value returned, so that an architecture reads as a plain description.
class ModelConfig {
 public:
  static absl::StatusOr<ModelConfig> Parse(std::string_view text);

  bool Has(std::string_view key) const { return Find(key) != nullptr; }
  // From 1 to `most`.
  int Size(std::string_view key, int most, std::optional<int> otherwise = std::nullopt);
  // From 0 to `most`.
  int Count(std::string_view key, int most, int otherwise);
  double Positive(std::string_view key, std::optional<double> otherwise = std::nullopt);
  bool Flag(std::string_view key, bool otherwise = false);
  std::string Text(std::string_view key, std::string_view otherwise = "");
  std::vector<int> Integers(std::string_view key);
  std::vector<std::string> Texts(std::string_view key);
  // Any value, with no spaces. It is empty if absent.
  std::string Json(std::string_view key) const;
  std::vector<std::string> Keys() const;
  // An absent object is an empty one. It shares this one's status.
  ModelConfig Object(std::string_view key);

  void Refuse(std::string_view problem);
  void RefuseIfSet(std::string_view flag);
  const absl::Status& status() const;

 private:
  struct Document;

  ModelConfig(std::shared_ptr<Document> document, const nlohmann::json* object)
      : document_(std::move(document)), object_(object) {}

  const nlohmann::json* Find(std::string_view key) const;
  int Whole(std::string_view key, int least, int most, int otherwise);

  std::shared_ptr<Document> document_;
  const nlohmann::json* object_;
};

}  // namespace shoal
