#include "server/grammar/formats.h"

#include <utility>

#include "absl/status/status_macros.h"
#include "absl/strings/match.h"
#include "absl/strings/str_cat.h"
#include "nlohmann/json.hpp"
#include "server/grammar/schema.h"

namespace shoal::format {
namespace {

// Enough to indent. Without a bound, a model that is kept from what it meant to say may never stop.
constexpr int kMaxWhitespace = 16;

}  // namespace

absl::StatusOr<Format> Schema(const nlohmann::ordered_json& schema) {
  ABSL_ASSIGN_OR_RETURN(Format plain, EnforceableSchema(schema));
  return Format{{"type", "json_schema"},
                {"json_schema", std::move(plain)},
                {"max_whitespace_cnt", kMaxWhitespace}};
}

absl::StatusOr<Format> TaggedSchema(const nlohmann::ordered_json& schema, std::string_view style) {
  ABSL_ASSIGN_OR_RETURN(Format format, Schema(schema));
  format["style"] = style;
  return format;
}

Format AnyObject() { return *Schema({{"type", "object"}}); }

Format Regex(std::string_view pattern) { return {{"type", "regex"}, {"pattern", pattern}}; }

Format Rules(std::string_view source) {
  return {{"type", "grammar"},
          {"grammar", source},
          {"syntax", absl::StrContains(source, "::=") ? "ebnf" : "lark"}};
}

Format Literal(std::string_view text) { return {{"type", "const_string"}, {"value", text}}; }

Format Whitespace() { return Regex(R"([ \n]{0,2})"); }

Format Sequence(std::vector<Format> parts) {
  return {{"type", "sequence"}, {"elements", std::move(parts)}};
}

Format OneOf(std::vector<Format> choices) {
  return {{"type", "or"}, {"elements", std::move(choices)}};
}

Format Optional(Format part) { return {{"type", "optional"}, {"content", std::move(part)}}; }

Format Items(const Format& item, const Format& separator, bool many) {
  if (!many) return item;
  return Sequence({item, {{"type", "star"}, {"content", Sequence({separator, item})}}});
}

Format TextWithout(absl::Span<const std::string_view> barred) {
  return {{"type", "any_text"}, {"excludes", std::vector(barred.begin(), barred.end())}};
}

Format TextThrough(std::string_view end, absl::Span<const std::string_view> barred) {
  return {{"type", "tag"}, {"begin", ""}, {"content", TextWithout(barred)}, {"end", end}};
}

Format TextWith(const std::vector<std::string_view>& openers, const Format& body, bool many) {
  Format rules = Format::array();
  for (const std::string_view opener : openers) rules.push_back(Format::array({opener, body}));
  return {{"type", "dispatch"}, {"rules", std::move(rules)}, {"loop", many}};
}

}  // namespace shoal::format
