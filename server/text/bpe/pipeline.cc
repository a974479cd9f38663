#include "server/text/bpe/pipeline.h"

#include <algorithm>
#include <string_view>
#include <utility>

#include "absl/container/flat_hash_map.h"
#include "absl/status/status_macros.h"
#include "absl/strings/str_cat.h"
#include "nlohmann/json.hpp"
#include "server/text/bpe/overrides.h"
#include "server/text/bpe/stages.h"
#include "server/text/bpe/tiktoken.h"
#include "server/text/json_file.h"

namespace shoal::bpe {
namespace {

using Json = nlohmann::ordered_json;

constexpr uint64_t kMaxTokens = 1 << 21;
// The search for added tokens takes up to this many steps at each byte of a text.
constexpr size_t kMaxAddedTokenBytes = 1024;

template <typename... Parts>
absl::Status Invalid(const Parts&... parts) {
  return absl::InvalidArgumentError(absl::StrCat(parts...));
}

absl::StatusOr<Vocabulary> ReadVocabulary(const Json& entries, std::vector<TokenText>& tokens) {
  Vocabulary vocabulary(entries.size());
  tokens.reserve(entries.size());
  for (const auto& [spelling, number] : entries.get_ref<const Json::object_t&>()) {
    if (!number.is_number_unsigned() || number.get<uint64_t>() >= kMaxTokens) {
      return Invalid("an id is not a whole number from 0 to ", kMaxTokens - 1);
    }
    const auto id = number.get<int32_t>();
    if (id >= std::ssize(tokens)) tokens.resize(id + 1);
    if (!tokens[id].spelling.empty()) return Invalid("two tokens have the id ", id);
    tokens[id].spelling = spelling;
    vocabulary.emplace(spelling, id);
  }
  return vocabulary;
}

absl::Status AddMerge(const Json& merge, Model& model) {
  if (merge.is_array() && merge.size() == 2) {
    return model.AddMerge(merge[0].get_ref<const std::string&>(),
                          merge[1].get_ref<const std::string&>());
  }
  const std::string_view pair = merge.is_string() ? merge.get<std::string_view>() : "";
  if (std::ranges::count(pair, ' ') != 1) return Invalid("a merge is not a pair of tokens");
  return model.AddMerge(pair.substr(0, pair.find(' ')), pair.substr(pair.find(' ') + 1));
}

absl::Status ReadModel(const Json& section, Pipeline& pipeline) {
  const auto setting = [&](const char* key) { return section.value(key, Json()); };
  if (const Json type = setting("type"); !type.is_null() && type != "BPE") {
    return Invalid(type.get<std::string_view>().substr(0, 100), " is not supported, only BPE");
  }
  for (const char* key : {"dropout", "continuing_subword_prefix", "end_of_word_suffix"}) {
    const Json value = setting(key);
    const bool is_off =
        value.is_string() ? value.get<std::string_view>().empty() : value.is_null() || value == 0;
    if (!is_off) return Invalid(key, " is not supported");
  }
  ABSL_ASSIGN_OR_RETURN(Vocabulary vocabulary,
                        ReadVocabulary(section.at("vocab"), pipeline.tokens));
  Model::Options options = {.fuse_unknown = setting("fuse_unk") == true,
                            .byte_fallback = setting("byte_fallback") == true,
                            .ignore_merges = setting("ignore_merges") == true};
  if (const Json unknown = setting("unk_token"); !unknown.is_null()) {
    const auto found = vocabulary.find(unknown.get<std::string_view>());
    if (found == vocabulary.end()) return Invalid("unk_token is not in the vocabulary");
    options.unknown = found->second;
  }
  const auto& merges = section.at("merges").get_ref<const Json::array_t&>();
  pipeline.model = Model(std::move(vocabulary), options, merges.size());
  for (const Json& merge : merges) ABSL_RETURN_IF_ERROR(AddMerge(merge, pipeline.model));
  return absl::OkStatus();
}

// Like the `tokenizers` library, this disregards the ids in the list: a token that the vocabulary
// lacks gets the next free one.
absl::StatusOr<std::vector<AddedToken>> NumberAddedTokens(const Json& list, Pipeline& pipeline) {
  const Vocabulary& vocabulary = pipeline.model.vocabulary();
  std::vector<AddedToken> tokens;
  absl::flat_hash_map<std::string, size_t> positions;
  for (const Json& entry : list) {
    const auto content = entry.at("content").get<std::string>();
    if (content.empty()) continue;
    if (content.size() > kMaxAddedTokenBytes) {
      return Invalid("one is longer than ", kMaxAddedTokenBytes, " bytes");
    }
    const auto [position, is_new] = positions.try_emplace(content, tokens.size());
    if (is_new) {
      const auto known = vocabulary.find(content);
      const int32_t id = known == vocabulary.end() ? pipeline.tokens.size() : known->second;
      if (known == vocabulary.end()) pipeline.tokens.push_back({.spelling = content});
      tokens.push_back({.content = content, .id = id});
    }
    AddedToken& token = tokens[position->second];
    const bool special = entry.value("special", false);
    token.special |= special;
    token.normalized = entry.value("normalized", !special);
    token.single_word = entry.value("single_word", false);
    token.lstrip = entry.value("lstrip", false);
    token.rstrip = entry.value("rstrip", false);
    if (entry.value("is_eos", false)) pipeline.eos_token = token.id;
  }
  return tokens;
}

absl::Status ReadAddedTokens(const Json& list, Pipeline& pipeline) {
  const size_t ids = pipeline.tokens.size();
  ABSL_ASSIGN_OR_RETURN(const std::vector<AddedToken> tokens, NumberAddedTokens(list, pipeline));
  // The library would number the new tokens from the count of the old, and so give an id twice.
  if (pipeline.tokens.size() > ids && ids != pipeline.model.vocabulary().size()) {
    return Invalid("adding to a vocabulary with gaps in its ids is not supported");
  }
  for (const AddedToken& token : tokens) {
    TokenText& text = pipeline.tokens[token.id];
    if (token.normalized) {
      MaskedText content;
      content.Append(token.content, /*from_user=*/false);
      text.spelling = pipeline.Normalize(std::move(content)).text();
    }
    // The library knows special tokens by their spelling, and misses one that has been respelled.
    text.special = token.special && text.spelling == token.content;
    (token.normalized ? pipeline.normalized_tokens : pipeline.raw_tokens).Add(token, text.spelling);
    if (token.IsControl()) pipeline.model.MarkAsControl(token.id);
  }
  return absl::OkStatus();
}

// Runs `read`, and says where it failed, whether by status or by the JSON library's exception.
template <typename Read>
absl::Status Within(std::string_view place, const Read& read) {
  try {
    const absl::Status status = read();
    return status.ok() ? status : Invalid(place, ": ", status.message());
  } catch (const Json::exception& error) {
    const std::string_view message = error.what();  // It starts with the library's error number.
    return Invalid(place, ": ", message.substr(message.find(' ') + 1, 200));
  }
}

// `document` is as in tokenizer.json, and `file` is what to blame.
absl::StatusOr<std::unique_ptr<Pipeline>> BuildPipeline(Json& document,
                                                        const std::filesystem::path& file) {
  // Each section may need those above it.
  constexpr std::pair<const char*, absl::Status (*)(const Json&, Pipeline&)> kSections[] = {
      {"model", ReadModel},
      {"normalizer", ReadNormalizer},
      {"added_tokens", ReadAddedTokens},
      {"pre_tokenizer", ReadPreTokenizer},
      {"post_processor", ReadPostProcessor},
      {"decoder", ReadDecoder}};
  auto pipeline = std::make_unique<Pipeline>();
  for (const auto& section : kSections) {
    ABSL_RETURN_IF_ERROR(Within(absl::StrCat(file.string(), ": ", section.first), [&] {
      return section.second(document[section.first], *pipeline);
    }));
  }
  for (TokenText& token : pipeline->tokens) {
    token.bytes = pipeline->decoder.TokenBytes(token.spelling, /*is_first_token=*/false);
  }
  return pipeline;
}

absl::StatusOr<std::unique_ptr<Pipeline>> LoadTiktoken(const std::filesystem::path& file,
                                                       const Json& config) {
  ABSL_ASSIGN_OR_RETURN(const std::string ranks, ReadTextFile(file));
  Json document;
  ABSL_RETURN_IF_ERROR(
      Within(file.string(), [&] { return TranslateTiktoken(ranks, config, document); }));
  ABSL_ASSIGN_OR_RETURN(auto pipeline, BuildPipeline(document, file));
  pipeline->model.MergeByRank();
  return pipeline;
}

}  // namespace

absl::StatusOr<std::unique_ptr<Pipeline>> LoadPipeline(const std::filesystem::path& checkpoint) {
  ABSL_ASSIGN_OR_RETURN(Json config, ReadOptionalObject(checkpoint / "tokenizer_config.json"));
  if (DeclaresTiktoken(config)) return LoadTiktoken(checkpoint / "tiktoken.model", config);

  const std::filesystem::path file = checkpoint / "tokenizer.json";
  ABSL_ASSIGN_OR_RETURN(Json document, ReadJsonFile(file));
  if (!document.contains("model")) return Invalid(file.string(), " has no \"model\"");
  ABSL_RETURN_IF_ERROR(
      Within(checkpoint.string(), [&] { return ApplyOverrides(checkpoint, config, document); }));
  return BuildPipeline(document, file);
}

}  // namespace shoal::bpe
