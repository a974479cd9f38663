#pragma once

#include <filesystem>
#include <map>
#include <optional>
#include <string>

#include "absl/status/statusor.h"

namespace shoal {

struct TemplateSource {
  std::filesystem::path origin;
  std::string text;
};

// What a checkpoint's files say about chats.
struct TemplateFiles {
  TemplateSource standard;
  std::optional<TemplateSource> for_tools;
  std::map<std::string, std::string> special_tokens;  // By names such as "bos_token".
  bool sorts_tools = false;  // Kimi's tokenizer class orders their keys before it renders them.
};

// Looks where transformers does, and then among the built-in templates, unless `file` is given.
// Fails with NotFound only if there is no `file` and neither place has a template.
absl::StatusOr<TemplateFiles> ReadTemplateFiles(const std::filesystem::path& checkpoint,
                                                const std::optional<std::filesystem::path>& file);

}  // namespace shoal
