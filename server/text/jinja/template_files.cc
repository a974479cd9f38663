#include "server/text/jinja/template_files.h"

#include <string_view>
#include <utility>

#include "absl/status/status_macros.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/strip.h"
#include "nlohmann/json.hpp"
#include "server/text/bpe/tiktoken.h"
#include "server/text/json_file.h"

namespace shoal {
namespace {

using Json = nlohmann::ordered_json;
using Path = std::filesystem::path;
using NamedSources = std::map<std::string, TemplateSource>;

// For architectures that are published without a template. Each is named for its `model_type`.
constexpr std::pair<std::string_view, std::string_view> kBuiltInTemplates[] = {
#include "built_in_templates.inc"
};

// Null unless `object` has such a member and it is a string.
const std::string* FindString(const Json& object, std::string_view key) {
  const auto member = object.find(key);
  return member == object.end() ? nullptr : member->get_ptr<const std::string*>();
}

void AddSpecialTokens(const Json& config, std::string_view suffix, TemplateFiles& files) {
  for (const auto& [name, token] : config.get_ref<const Json::object_t&>()) {
    if (name == "extra_special_tokens" && token.is_object()) AddSpecialTokens(token, "", files);
    const std::string* text =
        token.is_object() ? FindString(token, "content") : token.get_ptr<const std::string*>();
    if (text != nullptr && name.ends_with(suffix)) files.special_tokens[name] = *text;
  }
}

absl::Status AddFile(const std::string& name, const Path& path, NamedSources& sources) {
  ABSL_ASSIGN_OR_RETURN(const std::string text, ReadTextFile(path));
  sources[name] = {path, std::string(absl::StripPrefix(text, "\xEF\xBB\xBF"))};
  return absl::OkStatus();
}

absl::Status AddFromConfig(const Json& config, const Path& path, NamedSources& sources) {
  const auto entries = config.find("chat_template");
  if (entries == config.end() || entries->is_null()) return absl::OkStatus();
  if (entries->is_string()) {
    sources["default"] = {path, entries->get<std::string>()};
    return absl::OkStatus();
  }
  for (const Json& entry : *entries) {
    const std::string* name = FindString(entry, "name");
    const std::string* text = FindString(entry, "template");
    if (name == nullptr || text == nullptr) {
      return absl::InvalidArgumentError(absl::StrCat(
          path.string(), ": 'chat_template' must be a string or a list of {name, template}"));
    }
    sources[*name] = {path, *text};
  }
  return absl::OkStatus();
}

absl::Status AddBuiltIn(const Path& checkpoint, NamedSources& sources) {
  ABSL_ASSIGN_OR_RETURN(const Json config, ReadOptionalObject(checkpoint / "config.json"));
  const std::string* model_type = FindString(config, "model_type");
  if (model_type == nullptr) return absl::OkStatus();
  for (const auto& [name, text] : kBuiltInTemplates) {
    if (name == *model_type + ".jinja") sources["default"] = {name, std::string(text)};
  }
  return absl::OkStatus();
}

}  // namespace

absl::StatusOr<TemplateFiles> ReadTemplateFiles(const Path& checkpoint,
                                                const std::optional<Path>& file) {
  TemplateFiles files;
  const Path config_path = checkpoint / "tokenizer_config.json";
  ABSL_ASSIGN_OR_RETURN(const Json config, ReadOptionalObject(config_path));
  files.sorts_tools = bpe::DeclaresTiktoken(config);
  AddSpecialTokens(config, "_token", files);
  if (!config.contains("added_tokens_decoder")) {  // Only then is the older file in force.
    ABSL_ASSIGN_OR_RETURN(const Json map,
                          ReadOptionalObject(checkpoint / "special_tokens_map.json"));
    AddSpecialTokens(map, "_token", files);
  }

  NamedSources sources;
  if (file) {
    const absl::Status status = AddFile("default", *file, sources);
    if (!status.ok()) return absl::InvalidArgumentError(status.message());
  } else {
    for (const auto& [name, path] : {std::pair("default", "chat_template.jinja"),
                                     {"tool_use", "additional_chat_templates/tool_use.jinja"}}) {
      absl::Status status = AddFile(name, checkpoint / path, sources);
      if (!status.ok() && !absl::IsNotFound(status)) return status;
    }
  }
  if (sources.empty()) {
    ABSL_RETURN_IF_ERROR(AddFromConfig(config, config_path, sources));
  }
  if (sources.empty()) {
    ABSL_RETURN_IF_ERROR(AddBuiltIn(checkpoint, sources));
  }
  if (!sources.contains("default")) {
    return absl::NotFoundError(absl::StrCat(checkpoint.string(), " has no default chat template"));
  }
  files.standard = std::move(sources["default"]);
  if (sources.contains("tool_use")) files.for_tools = std::move(sources["tool_use"]);
  return files;
}

}  // namespace shoal
