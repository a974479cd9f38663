#include "server/http/structured_output.h"

#include <algorithm>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "absl/status/status_macros.h"
#include "absl/strings/str_cat.h"
#include "nlohmann/json.hpp"
#include "server/grammar/compiler.h"
#include "server/grammar/formats.h"
#include "server/http/output_grammar.h"
#include "server/text/json_file.h"

namespace shoal {
namespace {

using format::Format;
using FormatOr = absl::StatusOr<Format>;

// What the content must be, and the field that says so.
struct Shape {
  std::string param;
  FormatOr format;
};

FormatOr ReadSchema(const Json& value) {
  if (!value.is_string()) return format::Schema(value);
  ABSL_ASSIGN_OR_RETURN(const Json parsed, ParseJson(value.get_ref<const std::string&>()));
  return format::Schema(parsed);
}

FormatOr ReadChoice(const Json& value) {
  if (!value.is_array() || value.empty() || value.dump().size() > kMaxGrammarBytes ||
      !std::ranges::all_of(value, &Json::is_string)) {
    return absl::InvalidArgumentError(
        absl::StrCat("it must list strings, in at most ", kMaxGrammarBytes >> 10, " KiB"));
  }
  std::vector<Format> choices;
  for (const Json& text : value) choices.push_back(format::Literal(text.get<std::string>()));
  return format::OneOf(std::move(choices));
}

template <Format (*Make)(std::string_view)>
FormatOr ReadSource(const Json& value) {
  if (!value.is_string()) return absl::InvalidArgumentError("it must be a string");
  return Make(value.get<std::string>());
}

// Each is a member of `structured_outputs`, and with `guided_` before it, a field of the request.
constexpr std::pair<std::string_view, FormatOr (*)(const Json&)> kShapeReaders[] = {
    {"json", ReadSchema},
    {"choice", ReadChoice},
    {"regex", ReadSource<format::Regex>},
    {"grammar", ReadSource<format::Rules>},
};

void ReadResponseFormat(Fields response, std::vector<Shape>& shapes) {
  response.Require("type");
  const std::string_view type = response.String("type").value_or("text");
  if (type == "text") return;
  if (type == "json_object") return shapes.push_back({"response_format", format::AnyObject()});
  if (type != "json_schema") {
    return response.Reject("type", "must be 'text', 'json_object' or 'json_schema'");
  }
  response.Require("json_schema");
  if (const Json* sent = response.Object("json_schema")) {
    Fields described = response.Nested(*sent, "json_schema");
    described.Require("schema");
    if (const Json* schema = described.Find("schema")) {
      shapes.push_back({"response_format", ReadSchema(*schema)});
    }
  }
}

void ReadStructuredOutputs(Fields outputs, std::vector<Shape>& shapes) {
  for (const auto& [name, read] : kShapeReaders) {
    if (const Json* value = outputs.Find(name)) {
      shapes.push_back({absl::StrCat("structured_outputs.", name), read(*value)});
    }
  }
  if (outputs.Bool("json_object").value_or(false)) {
    shapes.push_back({"structured_outputs.json_object", format::AnyObject()});
  }
  for (const char* name : {"structural_tag", "whitespace_pattern", "disable_any_whitespace"}) {
    const Json* value = outputs.Find(name);
    if (value != nullptr && *value != false) {
      outputs.Reject(name, "is not supported", "unsupported_parameter");
    }
  }
}

std::optional<Shape> ReadShape(Fields& fields) {
  std::vector<Shape> shapes;
  if (const Json* sent = fields.Object("response_format")) {
    ReadResponseFormat(fields.Nested(*sent, "response_format"), shapes);
  }
  if (const Json* sent = fields.Object("structured_outputs")) {
    ReadStructuredOutputs(fields.Nested(*sent, "structured_outputs"), shapes);
  }
  for (const auto& [name, read] : kShapeReaders) {
    const std::string param = absl::StrCat("guided_", name);
    if (const Json* value = fields.Find(param)) shapes.push_back({param, read(*value)});
  }
  if (shapes.size() > 1) {
    fields.Reject(shapes[1].param, absl::StrCat("cannot be combined with '", shapes[0].param, "'"));
  }
  if (shapes.empty()) return std::nullopt;
  return std::move(shapes.front());
}

}  // namespace

std::optional<WantedGrammar> ReadWantedGrammar(Fields& fields, const ToolUse& use,
                                               OutputRules& rules) {
  const std::optional<Shape> content = ReadShape(fields);
  if (content && !content->format.ok()) {
    fields.Reject(content->param, WhyUnenforceable(content->format.status()));
  }
  const bool shapes_calls =
      !use.tools.empty() && (content || use.required || use.narrowed || !use.parallel ||
                             std::ranges::any_of(use.tools, &ToolUse::Tool::strict));
  if (!fields.status().ok() || (!content && !shapes_calls)) return std::nullopt;

  WantedGrammar wanted{.param = content && !use.required ? content->param : "tools"};
  if (fields.Bool("ignore_eos").value_or(false)) {
    fields.Reject("ignore_eos", absl::StrCat("cannot be combined with '", wanted.param, "'"));
  }
  rules.shaped_content = content && !use.required;
  const auto add = [&](bool all_schemas) {
    const FormatOr turn =
        OutputGrammar(rules, use, content ? &*content->format : nullptr, all_schemas);
    if (turn.ok()) wanted.formats.push_back(turn->dump());
    return turn.status();
  };
  absl::Status status = add(/*all_schemas=*/true);
  // The schema of a tool that is not strict is no reason to refuse.
  if (!std::ranges::all_of(use.tools, &ToolUse::Tool::strict)) status = add(/*all_schemas=*/false);
  if (!status.ok()) fields.Reject("tools", WhyUnenforceable(status));
  return wanted;
}

std::string WhyUnenforceable(const absl::Status& status) {
  return absl::StrCat("cannot be enforced: ", status.message().substr(0, 512));
}

}  // namespace shoal
