// The input is what a chat template has of markers, a model's text, and the tools' schemas by name.
// Two words among the markers turn on the other rules.
#include <memory>
#include <string>
#include <utility>

#include "absl/strings/match.h"
#include "nlohmann/json.hpp"
#include "server/text/bpe/utf8.h"
#include "server/text/json_file.h"
#include "server/text/output_parser.h"
#include "tests/fuzz/input.h"
#include "tests/fuzz/targets.h"

namespace shoal {
namespace {

// Joins a delta to the message, as a client does.
void Accumulate(const MessageDelta& delta, MessageDelta& message) {
  const auto append = [](const std::string& piece, std::string& text) {
    CHECK_EQ(bpe::ValidUtf8Length(piece), piece.size());
    text += piece;
  };
  append(delta.reasoning, message.reasoning);
  append(delta.content, message.content);
  for (const CallDelta& call : delta.calls) {
    if (call.name) {
      CHECK(!call.name->empty());
      message.calls.push_back({call.index, call.name});
    }
    CHECK(call.index >= 0 && call.index + 1 == std::ssize(message.calls));
    append(call.arguments, message.calls.back().arguments);
  }
}

// Returns the message, and whether its calls are whole.
std::pair<MessageDelta, bool> ParseInPieces(const OutputRules& rules, std::string_view text,
                                            size_t characters) {
  const std::unique_ptr<OutputParser> parser = OutputParser::For(rules);
  MessageDelta message;
  while (!text.empty()) {
    size_t size = 0;
    for (size_t i = 0; i < characters && size < text.size(); ++i) {
      size += bpe::FirstCharacter(text.substr(size)).size();
    }
    MessageDelta delta;
    parser->Push(text.substr(0, size), delta);
    Accumulate(delta, message);
    text.remove_prefix(size);
  }
  MessageDelta rest;
  parser->Finish(rest);
  Accumulate(rest, message);
  return {message, parser->made_calls()};
}

}  // namespace

bool FuzzToolCall(std::string_view input) {
  const auto [markers, bytes, tools] = PartsOf<3>(input);
  const std::string_view text = bytes.substr(0, bpe::ValidUtf8Length(bytes));
  const OutputFormat format = OutputFormat::Of(markers);
  const auto schemas = std::make_shared<nlohmann::ordered_json>(ParseJson(tools).value_or(nullptr));
  const OutputRules rules{.calls = format.calls,
                          .reasoning = format.reasoning,
                          .harmony = format.harmony,
                          .starts_reasoning = absl::StrContains(markers, "opened"),
                          .shaped_content = absl::StrContains(markers, "first"),
                          .schemas = schemas};

  const auto whole = ParseInPieces(rules, text, text.size());
  CHECK(ParseInPieces(rules, text, 1) == whole);
  CHECK(ParseInPieces(rules, text, 2 + text.size() % 11) == whole);
  const auto& [message, made_calls] = whole;
  CHECK(!made_calls || !message.calls.empty());
  if (format.reasoning == nullptr && !format.harmony && message.calls.empty()) {
    CHECK_EQ(message.content, text);
  }
  // With tags it is the parser that writes the JSON, and not the model.
  if (made_calls && format.calls->tags != nullptr) {
    for (const CallDelta& call : message.calls) {
      CHECK(nlohmann::ordered_json::accept(call.arguments)) << call.arguments;
    }
  }
  return made_calls;
}

}  // namespace shoal
