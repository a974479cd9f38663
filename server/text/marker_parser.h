#pragma once

#include <memory>
#include <string>
#include <string_view>
#include <vector>

#include "server/text/call_reader.h"
#include "server/text/output_parser.h"

namespace shoal {

// Reads text in which markers set off the reasoning and the calls. Whitespace that touches a marker
// is dropped. What follows an opener but is no call stays content.
class MarkerParser final : public OutputParser {
 public:
  explicit MarkerParser(const OutputRules& rules);

  void Push(std::string_view piece, MessageDelta& out) override;
  void Finish(MessageDelta& out) override;
  bool made_calls() const override { return calls_ > 0 && !broke_call_; }

 private:
  enum class Part { kStart, kReasoning, kContent };

  void Read(char byte, MessageDelta& out);
  void ReadStart(MessageDelta& out);
  void ReadCall(char byte, MessageDelta& out);
  std::string EndCalls();
  // Moves to `text` what is held, less what may yet turn out to belong to one of markers_.
  void Release(std::string& text);
  void Begin(Part part);

  const OutputRules rules_;
  Part part_ = Part::kStart;
  std::vector<std::string_view> markers_;  // That end this part.
  std::string held_;
  bool skips_blanks_ = false;
  bool has_content_ = false;

  std::unique_ptr<CallReader> reader_;
  std::string opener_;  // As written, with the whitespace before it.
  int calls_ = 0;
  bool broke_call_ = false;
};

}  // namespace shoal
