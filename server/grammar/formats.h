// The parts from which a grammar is put together, as GrammarCompiler takes it.
#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "absl/status/statusor.h"
#include "absl/types/span.h"
#include "nlohmann/json_fwd.hpp"

namespace shoal::format {

using Format = nlohmann::ordered_json;

// Fails, naming the keyword, if the schema asks for something that would not be enforced.
absl::StatusOr<Format> Schema(const nlohmann::ordered_json& schema);
// The same for an object whose members are written in the tags that XGrammar calls `style`.
absl::StatusOr<Format> TaggedSchema(const nlohmann::ordered_json& schema, std::string_view style);
Format AnyObject();
Format Regex(std::string_view pattern);
Format Rules(std::string_view source);  // GBNF or Lark.
Format Literal(std::string_view text);
Format Whitespace();

Format Sequence(std::vector<Format> parts);
Format OneOf(std::vector<Format> choices);
Format Optional(Format part);
// One `item`, or with `many`, one or more.
Format Items(const Format& item, const Format& separator, bool many);
// Free text that holds none of `barred`.
Format TextWithout(absl::Span<const std::string_view> barred);
// The same, up to and including `end`.
Format TextThrough(std::string_view end, absl::Span<const std::string_view> barred);
// Free text, in which any of `openers` must be followed by `body`. Without `many` that ends it.
Format TextWith(const std::vector<std::string_view>& openers, const Format& body, bool many);

}  // namespace shoal::format
