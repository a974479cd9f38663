#include "server/text/bpe/overrides.h"

#include <algorithm>
#include <map>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "absl/container/flat_hash_set.h"
#include "absl/status/status_macros.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_replace.h"
#include "nlohmann/json.hpp"
#include "server/text/bpe/tokenizer_classes.h"
#include "server/text/json_file.h"

namespace shoal::bpe {
namespace {

using Json = nlohmann::ordered_json;

constexpr std::string_view kStandardTokens[] = {"bos_token", "eos_token", "unk_token", "sep_token",
                                                "pad_token", "cls_token", "mask_token"};

// Each of these would change ids or text in a way that is not implemented.
constexpr const char* kUnsupportedFlags[] = {
    "split_special_tokens", "fix_mistral_regex",
    "clean_up_tokenization_spaces_for_bpe_even_though_it_will_corrupt_output"};

// Returns null for a key that is missing.
const Json& Field(const Json& object, std::string_view key) {
  static const Json kNull;
  const auto found = object.find(key);
  return found == object.end() ? kNull : *found;
}

std::string TextOrEmpty(const Json& value) {
  return value.is_null() ? "" : value.get<std::string>();
}

// The settings give a token as its content, or as an object.
std::string Content(const Json& token) {
  return (token.is_object() ? token.at("content") : token).get<std::string>();
}

bool Mentions(const Json& section, std::string_view type) {
  return section.dump().find(absl::StrCat("\"", type, "\"")) != std::string::npos;
}

// Puts the stages of the class in place of the file's.
absl::Status Rebuild(const TokenizerClass& python_class, const Json& config, Json& document) {
  const Json& prefix_setting = Field(config, "add_prefix_space");
  const bool prefix =
      prefix_setting.is_null() ? python_class.add_prefix_space : prefix_setting.get<bool>();
  const char* const scheme = !prefix                           ? "never"
                             : Field(config, "legacy") == true ? "always"
                                                               : "first";
  ABSL_ASSIGN_OR_RETURN(
      Json stages,
      ParseJson(absl::StrReplaceAll(python_class.stages, {{"$LETTERS", python_class.letters},
                                                          {"$PREFIX", prefix ? "true" : "false"},
                                                          {"$STRIP", prefix ? "1" : "0"},
                                                          {"$SCHEME", scheme}})));
  for (const char* key : {"type", "vocab", "merges"}) {
    stages["model"][key] = std::move(document.at("model")[key]);
  }
  for (auto& [key, stage] : stages.get_ref<Json::object_t&>()) document[key] = std::move(stage);
  return absl::OkStatus();
}

// Returns the tokens that the settings list, by id. Older checkpoints spread them over three files.
absl::StatusOr<std::map<int64_t, Json>> ListedTokens(const std::filesystem::path& checkpoint,
                                                     const Json& document, Json& config) {
  std::map<int64_t, Json> tokens;
  if (config.contains("added_tokens_decoder")) {
    for (const auto& [key, token] : config["added_tokens_decoder"].get_ref<Json::object_t&>()) {
      int64_t id = 0;
      if (!absl::SimpleAtoi(key, &id)) {
        return absl::InvalidArgumentError("a key of added_tokens_decoder is not a number");
      }
      tokens[id] = token;
    }
    return tokens;
  }
  ABSL_ASSIGN_OR_RETURN(const Json names,
                        ReadOptionalObject(checkpoint / "special_tokens_map.json"));
  config.update(names);
  ABSL_ASSIGN_OR_RETURN(const Json ids, ReadOptionalObject(checkpoint / "added_tokens.json"));
  for (const auto& [content, id] : ids.get_ref<const Json::object_t&>()) {
    tokens[id.get_ref<const uint64_t&>()]["content"] = content;
  }
  for (const Json& token : Field(document, "added_tokens")) {
    tokens[token.at("id").get_ref<const uint64_t&>()] = token;
  }
  return tokens;
}

// The tokens that have a name, such as `eos_token`, in the order in which they would get new ids.
std::vector<Json> NamedTokens(const Json& config) {
  std::vector<Json> tokens;
  for (const std::string_view name : kStandardTokens) {
    if (!Field(config, name).is_null()) tokens.push_back(Field(config, name));
  }
  for (const auto& [name, token] : config.get_ref<const Json::object_t&>()) {
    if (name.ends_with("_token") && std::ranges::count(kStandardTokens, name) == 0 &&
        (token.is_string() || token.contains("content"))) {
      tokens.push_back(token);
    }
  }
  const Json& extra = Field(config, "extra_special_tokens");
  if (extra.is_object()) tokens.insert(tokens.end(), extra.begin(), extra.end());
  return tokens;
}

const Json& UnnamedTokens(const Json& config) {
  const Json& extra = Field(config, "extra_special_tokens");
  return extra.is_array() && !extra.empty() ? extra : Field(config, "additional_special_tokens");
}

// Of two entries with the same content, the later one's flags count.
Json AddedTokens(const TokenizerClass& python_class, const Json& in_file,
                 const std::map<int64_t, Json>& listed, const Json& config) {
  Json tokens = python_class.stages.empty() && !in_file.is_null() ? in_file : Json::array();
  std::vector<Json> specials = NamedTokens(config);
  absl::flat_hash_set<std::string> named;
  for (const Json& token : specials) named.insert(Content(token));
  specials.insert(specials.end(), UnnamedTokens(config).begin(), UnnamedTokens(config).end());

  // Having a name makes a listed token special, unless the file already has it as ordinary.
  absl::flat_hash_set<std::string> present;
  absl::flat_hash_set<std::string> present_as_ordinary;
  for (const Json& token : tokens) {
    present.insert(Content(token));
    if (Field(token, "special") != true) present_as_ordinary.insert(Content(token));
  }
  for (const auto& [id, token] : listed) {
    tokens.push_back(token);
    const std::string content = Content(token);
    present.insert(content);
    if (named.contains(content) && !present_as_ordinary.contains(content)) {
      tokens.back()["special"] = true;
    }
  }
  for (const Json& token : specials) {
    const bool is_new = present.insert(Content(token)).second;
    if (!is_new && !python_class.resets_special_tokens) continue;
    tokens.push_back(token.is_object() && !python_class.resets_special_tokens ? token : Json());
    tokens.back()["content"] = Content(token);
    tokens.back()["special"] = true;
  }
  return tokens;
}

}  // namespace

absl::Status ApplyOverrides(const std::filesystem::path& checkpoint, Json& config, Json& document) {
  ABSL_ASSIGN_OR_RETURN(const Json model_config, ReadOptionalObject(checkpoint / "config.json"));
  for (const char* flag : kUnsupportedFlags) {
    if (Field(config, flag) == true) {
      return absl::InvalidArgumentError(absl::StrCat(flag, " is not supported"));
    }
  }
  std::string declared = TextOrEmpty(Field(config, "tokenizer_class"));
  if (declared.empty()) declared = TextOrEmpty(Field(model_config, "tokenizer_class"));
  const bool is_byte_level = Mentions(Field(document, "pre_tokenizer"), "ByteLevel") ||
                             Mentions(Field(document, "decoder"), "ByteLevel");
  ABSL_ASSIGN_OR_RETURN(
      const TokenizerClass* python_class,
      ChooseClass(TextOrEmpty(Field(model_config, "model_type")), declared, is_byte_level));

  ABSL_ASSIGN_OR_RETURN(const auto listed, ListedTokens(checkpoint, document, config));
  ABSL_ASSIGN_OR_RETURN(const Json defaults, ParseJson(python_class->default_tokens));
  config.insert(defaults.begin(), defaults.end());
  Json tokens = AddedTokens(*python_class, Field(document, "added_tokens"), listed, config);
  const Json& eos = Field(config, "eos_token");
  for (Json& token : tokens) token["is_eos"] = !eos.is_null() && Content(token) == Content(eos);
  document["added_tokens"] = std::move(tokens);
  return python_class->stages.empty() ? absl::OkStatus() : Rebuild(*python_class, config, document);
}

}  // namespace shoal::bpe
