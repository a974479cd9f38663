#include "server/http/message_writer.h"

#include <string>
#include <string_view>

#include "absl/random/random.h"
#include "server/text/numbered_call_id.h"

namespace shoal {
namespace {

std::string NewCallId(const CompletionRequest& request, int index, std::string_view name) {
  const CallFormat& format = *request.output_rules.calls;
  if (format.numbered()) {
    return NumberedCallId{name, request.prompts.front().next_call_number + index}.ToString();
  }
  constexpr std::string_view kLetters =
      "ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789";
  absl::BitGen random;
  std::string id(format.id_prefix);
  for (int i = 0; i < format.id_letters; ++i) {
    id += kLetters[absl::Uniform<size_t>(random, 0, kLetters.size())];
  }
  return id;
}

void WriteCall(const CompletionRequest& request, const CallDelta& call, JsonWriter& json) {
  if (request.stream) json.Field("index", call.index);
  if (call.name) {
    json.Field("id", NewCallId(request, call.index, *call.name));
    json.Field("type", "function");
  }
  json.Key("function").Object([&] {
    if (call.name) json.Field("name", *call.name);
    json.Field("arguments", call.arguments);
  });
}

}  // namespace

void WriteMessage(const CompletionRequest& request, const ChoiceDelta& delta, JsonWriter& json) {
  const auto& [reasoning, content, calls] = delta.message;
  if (delta.first) json.Field("role", "assistant");
  if (content.empty() && (!calls.empty() || !reasoning.empty())) {
    json.Field("content", nullptr);
  } else {
    json.Field("content", content);
  }
  if (request.include_reasoning && !reasoning.empty()) {
    // Clients read one or the other.
    json.Field("reasoning", reasoning);
    json.Field("reasoning_content", reasoning);
  }
  if (calls.empty()) return;
  json.Key("tool_calls").Array(calls, [&](const CallDelta& call) {
    json.Object([&] { WriteCall(request, call, json); });
  });
}

}  // namespace shoal
