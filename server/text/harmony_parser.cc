#include "server/text/harmony_parser.h"

#include <algorithm>
#include <utility>

#include "absl/strings/ascii.h"
#include "absl/strings/strip.h"
#include "server/text/harmony.h"

namespace shoal {
namespace {

constexpr size_t kLongestHeader = 1024;
// The prompt has written the first header as far as the role.
constexpr std::string_view kHeaderStarts[] = {harmony::kStart, harmony::kChannel,
                                              harmony::kRecipient, harmony::kConstrain,
                                              harmony::kMessage};

bool StartsAsHeader(std::string_view text) {
  return std::ranges::any_of(kHeaderStarts, [&](auto start) { return text.starts_with(start); });
}

bool MayBecomeHeader(std::string_view text) {
  if (StartsAsHeader(text)) return text.size() <= kLongestHeader;
  return std::ranges::any_of(kHeaderStarts, [&](auto start) { return start.starts_with(text); });
}

// Empty if `header` has no `key`.
std::string_view WordAfter(std::string_view key, std::string_view header) {
  const size_t at = header.find(key);
  if (at == header.npos) return "";
  const std::string_view rest = header.substr(at + key.size());
  return rest.substr(0, rest.find_first_of(" \n<"));
}

}  // namespace

HarmonyParser::HarmonyParser(const OutputRules& rules)
    : rules_(rules), part_(rules.continues_content ? Part::kContent : Part::kHeader) {}

void HarmonyParser::Push(std::string_view piece, MessageDelta& out) {
  for (const char byte : piece) {
    part_ == Part::kHeader ? ReadHeader(byte, out) : ReadBody(byte, out);
  }
  if (part_ == Part::kHeader) return;
  size_t kept = 0;
  for (const std::string_view end : Ends()) kept = std::max(kept, UnfinishedMarker(held_, end));
  Release(kept, out);
}

void HarmonyParser::Finish(MessageDelta& out) {
  if (part_ == Part::kHeader) {
    if (StartsAsHeader(held_)) return;
    part_ = Part::kContent;
  }
  EndMessage(out);
}

void HarmonyParser::ReadHeader(char byte, MessageDelta& out) {
  if (held_.empty() && absl::ascii_isspace(byte)) return;
  held_ += byte;
  if (held_.ends_with(harmony::kMessage)) return BeginMessage(std::exchange(held_, {}), out);
  if (!MayBecomeHeader(held_)) part_ = Part::kContent;
}

void HarmonyParser::BeginMessage(std::string_view header, MessageDelta& out) {
  const std::string_view channel = WordAfter(harmony::kChannel, header);
  std::string_view name = WordAfter(harmony::kRecipient, header);
  // The model sometimes leaves out the namespace. Its built-in tools are on another channel.
  const bool is_function = absl::ConsumePrefix(&name, harmony::kFunctions) ||
                           (channel == "commentary" && name != "assistant");
  if (rules_.calls != nullptr && is_function && !name.empty()) {
    out.calls.push_back({calls_++, std::string(name)});
    arguments_ = {};
    part_ = Part::kArguments;
  } else {
    part_ = channel == "analysis" ? Part::kReasoning : Part::kContent;
  }
}

void HarmonyParser::ReadBody(char byte, MessageDelta& out) {
  held_ += byte;
  if (part_ == Part::kArguments) arguments_.Push(byte);
  for (const std::string_view end : Ends()) {
    if (!held_.ends_with(end)) continue;
    held_.resize(held_.size() - end.size());
    EndMessage(out);
    if (end == harmony::kStart) held_ = end;
    return;
  }
}

void HarmonyParser::EndMessage(MessageDelta& out) {
  if (part_ == Part::kArguments) {
    if (!message_has_text_ && held_.empty()) held_ = "{}";
    broke_call_ |= arguments_.in_value();
  }
  Release(0, out);
  message_has_text_ = false;
  part_ = Part::kHeader;
}

// A grammar lets a marker's spelling stand inside a string, or anywhere in shaped content.
absl::Span<const std::string_view> HarmonyParser::Ends() const {
  if (part_ == Part::kArguments && arguments_.in_string) return {};
  if (part_ == Part::kContent && rules_.shaped_content) return {};
  return harmony::kMessageEnds;
}

void HarmonyParser::Release(size_t kept, MessageDelta& out) {
  const std::string_view text = std::string_view(held_).substr(0, held_.size() - kept);
  if (text.empty()) return;
  const bool starts_message = !std::exchange(message_has_text_, true);
  if (part_ == Part::kArguments) {
    AppendArguments(calls_ - 1, text, out.calls);
  } else {
    const bool reasons = part_ == Part::kReasoning;
    std::string& whole = reasons ? out.reasoning : out.content;
    const bool follows_another = std::exchange(reasons ? has_reasoning_ : has_content_, true);
    if (starts_message && follows_another) whole += '\n';
    whole += text;
  }
  held_.erase(0, text.size());
}

}  // namespace shoal
