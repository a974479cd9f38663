#pragma once

#include <memory>
#include <string>
#include <string_view>
#include <vector>

#include "nlohmann/json_fwd.hpp"
#include "server/text/call_reader.h"
#include "server/text/output_format.h"

namespace shoal {

// An assistant's message, or what it has gained.
struct MessageDelta {
  std::string reasoning;
  std::string content;
  std::vector<CallDelta> calls;  // At most one for each call.

  bool operator==(const MessageDelta&) const = default;
};

// What to look for in one request's output. With no format, all of it is content.
struct OutputRules {
  bool parses() const { return calls != nullptr || reasoning != nullptr || harmony; }

  const CallFormat* calls = nullptr;
  const ReasoningFormat* reasoning = nullptr;
  bool harmony = false;
  bool starts_reasoning = false;   // The prompt ends with the opener.
  bool follows_reasoning = false;  // It ends with the closer.
  bool continues_content = false;  // It ends inside the content.
  bool shaped_content = false;     // By a grammar. Once it has begun, any marker is part of it.
  // Each tool's parameters by its name, if calls are tagged.
  std::shared_ptr<const nlohmann::ordered_json> schemas;
};

// Splits a model's text into reasoning, content and tool calls, in linear time and with the same
// result however the text is cut into pieces.
class OutputParser {
 public:
  static std::unique_ptr<OutputParser> For(const OutputRules& rules);

  virtual ~OutputParser() = default;

  // Each adds to `out` what is certain by now. A piece holds whole characters.
  virtual void Push(std::string_view piece, MessageDelta& out) = 0;
  virtual void Finish(MessageDelta& out) = 0;

  // Whether it has made a call, and left none unfinished.
  virtual bool made_calls() const = 0;

 protected:
  // How many bytes at the end of `text` may be the start of `marker`.
  static size_t UnfinishedMarker(std::string_view text, std::string_view marker);
};

}  // namespace shoal
