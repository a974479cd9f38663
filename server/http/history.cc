#include "server/http/history.h"

#include <algorithm>
#include <string>
#include <utility>

#include "absl/container/flat_hash_map.h"
#include "absl/strings/str_cat.h"
#include "server/http/fields.h"
#include "server/text/numbered_call_id.h"

namespace shoal {
namespace {

// Empty unless `object` has such a member and it is a string.
std::string StringAt(const Json& object, std::string_view key) {
  const auto member = object.find(key);
  return member != object.end() && member->is_string() ? member->get<std::string>() : "";
}

// The template reads instructions only from the first message.
void GatherInstructions(Json& messages) {
  std::string instructions;
  Json others = Json::array();
  for (Json& message : messages) {
    if (message["role"] != "system" && message["role"] != "developer") {
      others.push_back(std::move(message));
      continue;
    }
    absl::StrAppend(&instructions, instructions.empty() ? "" : "\n\n",
                    StringAt(message, "content"));
  }
  if (others.size() < messages.size()) {
    others.insert(others.begin(), Json{{"role", "developer"}, {"content", instructions}});
  }
  messages = std::move(others);
}

// The model may both reason and speak before a call, but the template takes one or the other.
void JoinReasoningAndContent(Json& message) {
  const std::string reasoning = StringAt(message, "reasoning");
  const std::string content = StringAt(message, "content");
  if (reasoning.empty() || content.empty()) return;
  message["reasoning"] = message["reasoning_content"] = absl::StrCat(reasoning, "\n", content);
  message["content"] = "";
}

}  // namespace

int64_t NumberCalls(Conversation& conversation) {
  int64_t next = 0;
  absl::flat_hash_map<std::string, std::string> new_ids;
  for (Json& message : conversation.messages) {
    if (message["role"] == "tool") {
      const auto renamed = new_ids.find(StringAt(message, "tool_call_id"));
      if (renamed != new_ids.end()) message["tool_call_id"] = renamed->second;
    }
    if (!message.contains("tool_calls")) continue;
    for (Json& call : message["tool_calls"]) {
      const std::string sent = StringAt(call, "id");
      const std::string name = StringAt(call["function"], "name");
      NumberedCallId id{name, NumberedCallId::Parse(sent).number};
      if (id.ToString() != sent) id.number = next;
      next = std::max(next, id.number.value_or(0) + 1);
      call["id"] = new_ids[sent] = id.ToString();
    }
  }
  return next;
}

void FitToHarmony(Conversation& conversation) {
  GatherInstructions(conversation.messages);
  for (Json& message : conversation.messages) {
    if (message.contains("tool_calls")) JoinReasoningAndContent(message);
  }
  for (Json& tool : conversation.tools) {
    if (!tool.contains("function") || !tool["function"].is_object()) continue;
    Json& description = tool["function"]["description"];
    if (description.is_null()) description = "";
  }
}

}  // namespace shoal
