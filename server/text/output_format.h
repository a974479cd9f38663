// How a family of models writes tool calls and reasoning.
#pragma once

#include <array>
#include <string_view>
#include <vector>

namespace shoal {

// A call whose arguments are tags around bare values.
struct CallTags {
  std::string_view name_opener;  // Both are empty if the name stands alone.
  std::string_view name_closer;
  std::string_view key_opener;
  std::string_view key_closer;
  std::string_view value_opener;
  std::string_view value_closer;
  std::string_view value_padding;  // On each side of a value, and no part of it.
  std::string_view end;
  std::string_view grammar_style;  // XGrammar's name for these tags.
  // If set, the key's closer may be followed by one of these, which says what the value is.
  std::string_view string_flag;
  std::string_view json_flag;
  bool share_opener = false;  // All calls stand between one opener and one closer.
};

// Calls that share one opener and closer, each a name and a JSON object among markers.
struct CallSection {
  std::string_view before_name;
  std::string_view before_arguments;
  std::string_view after_arguments;
  bool numbered = false;  // In place of the name stands the call's id, as NumberedCallId writes it.
};

// A call follows an opener. It is a JSON object, unless `tags` or `section` is set.
struct CallFormat {
  std::vector<std::string_view> openers() const;
  bool numbered() const { return section != nullptr && section->numbered; }

  std::array<std::string_view, 2> spellings;  // Of the opener. The template writes the first.
  std::string_view sign;  // In the template, it tells this format from others with that opener.
  std::string_view stem;  // If the template may write the opener in pieces, the one to look for.
  std::string_view lead;  // What the model may write before the opener.
  const CallTags* tags = nullptr;
  const CallSection* section = nullptr;
  // Ends a call, or a section. With JSON and no closer, an opener starts an array of calls.
  std::string_view closer;
  std::string_view padding;        // Between calls, and between a call and its markers.
  std::string_view inner_markers;  // Separated by spaces.
  std::string_view id_prefix = "call_";
  int id_letters = 24;
  bool ends_reasoning = false;  // The model may leave out the reasoning's closer before a call.
};

struct ReasoningFormat {
  std::string_view opener;
  std::string_view closer;
  std::string_view sign;  // As for calls.
  std::string_view lead;  // What the model may write before the opener.
};

struct OutputFormat {
  // Knows a format by the markers that the source of a chat template holds.
  static OutputFormat Of(std::string_view chat_template);

  const CallFormat* calls = nullptr;  // Null if none is known.
  const ReasoningFormat* reasoning = nullptr;
  // Calls and reasoning are messages, as in harmony.h. Then `calls` gives only the kind of id.
  bool harmony = false;
  std::vector<std::string_view> markers;  // Of all these. Each may be a special token.
};

}  // namespace shoal
