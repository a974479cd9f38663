#include "server/text/bpe/tiktoken.h"

#include <string>
#include <utility>

#include "absl/container/flat_hash_set.h"
#include "absl/status/status_macros.h"
#include "absl/strings/ascii.h"
#include "absl/strings/escaping.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_replace.h"
#include "absl/strings/str_split.h"
#include "nlohmann/json.hpp"
#include "server/text/bpe/byte_alphabet.h"

namespace shoal::bpe {
namespace {

using Json = nlohmann::ordered_json;
using Spellings = absl::flat_hash_set<std::string>;

// So many ids follow the ranks, whether or not they have been given a token.
constexpr size_t kReservedIds = 256;
// Finding a token's merges takes time in the square of its length.
constexpr size_t kMaxRankedTokenBytes = 1024;

// The class takes Han out of the letters with `&&`, which PCRE2 lacks here. Leaving out Han and all
// other categories gives the same sets, and unlike a lookahead needs no stack on a long word.
std::string KimiPattern() {
  return absl::StrReplaceAll(R"(\p{Han}+|LEAD?UPPER*LOWER+TAIL?|LEAD?UPPER+LOWER*TAIL?|\p{N}{1,3})"
                             R"(| ?[^\s\p{L}\p{N}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+)",
                             {{"LEAD", R"([^\r\n\p{L}\p{N}])"},
                              {"UPPER", R"([^\p{Han}\p{Ll}\p{N}\p{P}\p{S}\p{Z}\p{C}])"},
                              {"LOWER", R"([^\p{Han}\p{Lu}\p{Lt}\p{N}\p{P}\p{S}\p{Z}\p{C}])"},
                              {"TAIL", "(?i:'s|'t|'re|'ve|'m|'ll|'d)"}});
}

// Each line is a token in Base64, a space and its rank.
absl::Status ReadRanks(std::string_view ranks, Spellings& spellings, Json::object_t& vocabulary) {
  int single_bytes = 0;
  int number = 0;
  for (std::string_view line : absl::StrSplit(ranks, '\n')) {
    ++number;
    line = absl::StripAsciiWhitespace(line);
    if (line.empty()) continue;
    const std::pair<std::string_view, std::string_view> fields =
        absl::StrSplit(line, absl::MaxSplits(' ', 1));
    std::string bytes;
    uint64_t rank = 0;
    if (!absl::Base64Unescape(fields.first, &bytes) || bytes.empty() ||
        bytes.size() > kMaxRankedTokenBytes || !absl::SimpleAtoi(fields.second, &rank)) {
      return absl::InvalidArgumentError(absl::StrCat("line ", number, " is not a token of up to ",
                                                     kMaxRankedTokenBytes,
                                                     " bytes in Base64, followed by its rank"));
    }
    std::string spelling;
    AppendInByteAlphabet(bytes, spelling);
    if (!spellings.insert(spelling).second) {
      return absl::InvalidArgumentError(absl::StrCat("line ", number, " repeats a token"));
    }
    single_bytes += bytes.size() == 1;
    vocabulary.emplace_back(std::move(spelling), rank);
  }
  if (single_bytes == 256) return absl::OkStatus();
  return absl::InvalidArgumentError("each of the 256 bytes must be a token");
}

absl::Status AddReservedTokens(const Json& config, Spellings& spellings, Json& tokens) {
  Json unplaced = config.value("added_tokens_decoder", Json::object());
  Json eos = config.value("eos_token", Json("[EOS]"));
  if (eos.is_object()) eos = Json(eos.at("content"));
  const size_t first = spellings.size();
  for (size_t id = first; id < first + kReservedIds; ++id) {
    const std::string key = absl::StrCat(id);
    const Json listed =
        unplaced.value(key, Json{{"content", absl::StrCat("<|reserved_token_", id, "|>")}});
    unplaced.erase(key);
    const auto content = listed.at("content").get<std::string>();
    if (content.empty() || !spellings.insert(content).second) {
      return absl::InvalidArgumentError(
          absl::StrCat("token ", id, " of added_tokens_decoder is empty or repeats another"));
    }
    tokens.push_back({{"content", content},
                      {"special", listed.value("special", false)},
                      {"normalized", false},
                      {"is_eos", eos == content}});
  }
  if (unplaced.empty()) return absl::OkStatus();
  return absl::InvalidArgumentError(
      absl::StrCat("the ids of added_tokens_decoder must be among the ", kReservedIds,
                   " that follow its ", first, " ranks"));
}

}  // namespace

bool DeclaresTiktoken(const Json& config) {
  const auto declared = config.find("tokenizer_class");
  return declared != config.end() && *declared == "TikTokenTokenizer";
}

absl::Status TranslateTiktoken(std::string_view ranks, const Json& config, Json& document) {
  const Json split = {{"type", "Split"},
                      {"behavior", "Isolated"},
                      {"invert", false},
                      {"pattern", {{"Regex", KimiPattern()}}}};
  const Json bytes = {{"type", "ByteLevel"}, {"add_prefix_space", false}, {"use_regex", false}};
  // Every section is here, since adding one later would copy the vocabulary.
  document = {
      {"added_tokens", Json::array()},
      {"normalizer", nullptr},
      {"pre_tokenizer", {{"type", "Sequence"}, {"pretokenizers", Json::array({split, bytes})}}},
      {"post_processor", nullptr},
      {"decoder", bytes},
      {"model", {{"ignore_merges", true}, {"merges", Json::array()}, {"vocab", Json::object()}}}};
  Spellings spellings;
  ABSL_RETURN_IF_ERROR(
      ReadRanks(ranks, spellings, document["model"]["vocab"].get_ref<Json::object_t&>()));
  return AddReservedTokens(config, spellings, document["added_tokens"]);
}

}  // namespace shoal::bpe
