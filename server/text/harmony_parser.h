#pragma once

#include <string>
#include <string_view>

#include "absl/types/span.h"
#include "server/text/json_value_scanner.h"
#include "server/text/output_parser.h"

namespace shoal {

// Reads the messages of harmony.h. One that is addressed to a function is a call, any other on the
// channel `analysis` is reasoning, and the rest are content, as is text that lacks a header.
class HarmonyParser final : public OutputParser {
 public:
  explicit HarmonyParser(const OutputRules& rules);

  void Push(std::string_view piece, MessageDelta& out) override;
  void Finish(MessageDelta& out) override;
  bool made_calls() const override { return calls_ > 0 && !broke_call_; }

 private:
  enum class Part { kHeader, kReasoning, kContent, kArguments };

  void ReadHeader(char byte, MessageDelta& out);
  void BeginMessage(std::string_view header, MessageDelta& out);
  void ReadBody(char byte, MessageDelta& out);
  void EndMessage(MessageDelta& out);
  // Those that would end the message here.
  absl::Span<const std::string_view> Ends() const;
  // Passes on what is held, less its last `kept` bytes.
  void Release(size_t kept, MessageDelta& out);

  const OutputRules rules_;
  Part part_;
  std::string held_;
  bool message_has_text_ = false;
  bool has_reasoning_ = false;
  bool has_content_ = false;
  JsonValueScanner arguments_;
  int calls_ = 0;
  bool broke_call_ = false;
};

}  // namespace shoal
