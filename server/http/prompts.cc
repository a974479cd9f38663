#include "server/http/prompts.h"

#include <algorithm>
#include <string_view>
#include <utility>

#include "absl/strings/ascii.h"
#include "absl/strings/match.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "nlohmann/json.hpp"
#include "server/http/api_limits.h"
#include "server/http/history.h"
#include "server/text/chat_template.h"
#include "server/text/json_file.h"

namespace shoal {
namespace {

constexpr std::string_view kRoles[] = {"system", "developer", "user", "assistant", "tool"};

std::vector<Token> Encode(Fields& fields, std::string_view name, const ServedModel& model,
                          const MarkedText& text, bool add_special_tokens_by_default) {
  const bool add_special_tokens =
      fields.Bool("add_special_tokens").value_or(add_special_tokens_by_default);
  if (!fields.status().ok()) return {};
  absl::StatusOr<std::vector<Token>> tokens = model.tokenizer->Encode(text, add_special_tokens);
  if (tokens.ok()) return *std::move(tokens);
  fields.Reject(name, absl::StrCat("cannot be tokenized: ", tokens.status().message()));
  return {};
}

std::string ReadContent(Fields& message) {
  const Json* content = message.Find("content");
  if (content == nullptr || !content->is_array()) {
    return std::string(message.String("content").value_or(""));
  }
  std::vector<std::string_view> texts;
  for (const Json& item : *content) {
    Fields part = message.Nested(item, absl::StrCat("content[", texts.size(), "]"));
    part.Require("type");
    // A part of either type holds its text in a field of that name.
    const std::string_view type = part.String("type").value_or("");
    if (type != "text" && type != "refusal") {
      part.Reject("type",
                  absl::StrCat("is '", type.substr(0, 64), "', but this model takes only text"));
    }
    part.Require(type);
    texts.push_back(part.String(type).value_or(""));
    if (!part.status().ok()) break;
  }
  return absl::StrJoin(texts, "\n");
}

void CheckToolCalls(Fields& message) {
  const Json* calls = message.Array("tool_calls");
  for (size_t i = 0; calls != nullptr && i < calls->size() && message.status().ok(); ++i) {
    Fields call = message.Nested((*calls)[i], absl::StrCat("tool_calls[", i, "]"));
    call.Require("function");
    if (const Json* value = call.Object("function")) {
      Fields function = call.Nested(*value, "function");
      function.Require("name");
      function.String("name");
    }
  }
}

// The message as templates expect it: `content` a string, and no field that is unset.
Json ReadMessage(Fields message, const Json& sent) {
  message.Require("role");
  const std::string_view role = message.String("role").value_or("");
  if (std::ranges::count(kRoles, role) == 0) {
    message.Reject("role", absl::StrCat("must be one of ", absl::StrJoin(kRoles, ", ")));
  }
  if (role != "assistant") message.Require("content");
  CheckToolCalls(message);
  std::string content = ReadContent(message);
  std::optional<std::string_view> reasoning = message.String("reasoning");
  if (!reasoning) reasoning = message.String("reasoning_content");
  if (!message.status().ok()) return nullptr;

  Json::object_t result;
  Json::object_t::Container& members = result;
  members.reserve(sent.size() + 3);
  for (const auto& [key, value] : sent.get_ref<const Json::object_t&>()) {
    if (!value.is_null() && !(key == "tool_calls" && value.empty())) {
      members.emplace_back(key, value);
    }
  }
  result["content"] = std::move(content);
  if (reasoning) result["reasoning"] = result["reasoning_content"] = *reasoning;
  return result;
}

Json ReadMessages(Fields& fields) {
  fields.Require("messages");
  const Json* sent = fields.Array("messages");
  if (sent != nullptr && sent->empty()) fields.Reject("messages", "must not be empty");
  Json messages = Json::array();
  for (size_t i = 0; fields.status().ok() && i < sent->size(); ++i) {
    const Json& message = (*sent)[i];
    messages.push_back(
        ReadMessage(fields.Nested(message, absl::StrCat("messages[", i, "]")), message));
  }
  return messages;
}

// The API carries a tool call's arguments as JSON text. Returns whether any became an object.
bool ParseToolArguments(Json& messages) {
  bool changed = false;
  for (Json& message : messages) {
    if (!message.contains("tool_calls")) continue;
    for (Json& call : message["tool_calls"]) {
      Json& arguments = call["function"]["arguments"];
      if (arguments.is_null()) arguments = "{}";
      if (!arguments.is_string()) continue;
      const std::string_view text = arguments.get_ref<const std::string&>();
      absl::StatusOr<Json> parsed = ParseJson(text.empty() ? "{}" : text);
      if (!parsed.ok() || !parsed->is_object()) continue;
      arguments = *std::move(parsed);
      changed = true;
    }
  }
  return changed;
}

TokenizedPrompt::Reasoning ReasoningAfter(const MarkedText& prompt, const ServedModel& model,
                                          bool continues) {
  using enum TokenizedPrompt::Reasoning;
  const ReasoningFormat* format = model.output_format.reasoning;
  if (format == nullptr) return kOver;
  const std::string_view text = absl::StripTrailingAsciiWhitespace(prompt.text);
  if (text.ends_with(format->opener)) return kOpen;
  if (continues) return kOver;
  if (prompt.text.ends_with(format->closer)) return kJustClosed;
  return text.ends_with(format->closer) ? kOver : kAhead;
}

void ReadReasoningEffort(Fields& fields, const ServedModel& model, Conversation& conversation) {
  constexpr std::string_view kName = "reasoning_effort";
  const std::optional<std::string_view> effort = fields.String(kName);
  if (!effort || !fields.status().ok()) return;
  if (!absl::StrContains(model.chat_template->source(), kName)) {
    return fields.Reject(kName, "is not supported by this model's chat template",
                         "unsupported_parameter");
  }
  if (model.output_format.harmony && effort != "low" && effort != "medium" && effort != "high") {
    return fields.Reject(kName, "must be 'low', 'medium' or 'high' for this model");
  }
  conversation.variables[kName] = *effort;
}

absl::StatusOr<MarkedText> RenderChat(const ChatTemplate& chat_template,
                                      Conversation& conversation) {
  // Most templates take arguments as an object. Those that join them to a string fail on one.
  const auto has_calls = [](const Json& message) { return message.contains("tool_calls"); };
  if (std::ranges::none_of(conversation.messages, has_calls))
    return chat_template.Render(conversation);
  Json as_sent = conversation.messages;
  const bool parsed_arguments = ParseToolArguments(conversation.messages);
  absl::StatusOr<MarkedText> text = chat_template.Render(conversation);
  if (text.ok() || !parsed_arguments) return text;
  conversation.messages = std::move(as_sent);
  absl::StatusOr<MarkedText> retried = chat_template.Render(conversation);
  return retried.ok() ? retried : text;
}

}  // namespace

std::vector<TokenizedPrompt> ReadRawPrompts(Fields& fields, const ServedModel& model,
                                            int vocab_size) {
  const auto read_one = [&](const Json& value) -> TokenizedPrompt {
    if (value.is_array()) return {.tokens = fields.Tokens(value, "prompt", vocab_size)};
    if (!value.is_string()) {
      fields.Reject("prompt", "must be a string, an array of token ids, or an array of either");
      return {};
    }
    MarkedText text{.text = value.get<std::string>()};
    return {.tokens = Encode(fields, "prompt", model, text, true), .text = std::move(text.text)};
  };

  fields.Require("prompt");
  if (!fields.status().ok()) return {};
  const Json& prompt = *fields.Find("prompt");
  std::vector<TokenizedPrompt> prompts;
  if (!prompt.is_array() || prompt.empty() || prompt.front().is_number()) {
    prompts.push_back(read_one(prompt));
  } else if (prompt.size() > kMaxChoices) {
    fields.Reject("prompt", absl::StrCat("must hold at most ", kMaxChoices, " prompts"));
  } else {
    for (const Json& item : prompt) prompts.push_back(read_one(item));
  }
  return prompts;
}

TokenizedPrompt ReadChatPrompt(Fields& fields, const ServedModel& model) {
  Conversation conversation{.messages = ReadMessages(fields)};
  if (const Json* tools = fields.Array("tools"); tools != nullptr && !tools->empty()) {
    conversation.tools = *tools;
  }
  if (const Json* variables = fields.Object("chat_template_kwargs")) {
    conversation.variables = *variables;
  }
  if (const Json* response_format = fields.Object("response_format")) {
    conversation.variables.emplace("response_format", Json(*response_format));
  }
  const bool continues = fields.Bool("continue_final_message").value_or(false);
  conversation.continue_final_message = continues;
  conversation.add_generation_prompt = fields.Bool("add_generation_prompt").value_or(!continues);
  if (continues && conversation.add_generation_prompt) {
    fields.Reject("continue_final_message", "cannot be combined with 'add_generation_prompt'");
  }
  if (model.chat_template == nullptr) {
    fields.Reject("messages",
                  "needs a chat template, and this model has none; start the server with "
                  "--chat-template, or use /v1/completions");
  }
  ReadReasoningEffort(fields, model, conversation);
  if (!fields.status().ok()) return {};

  const OutputFormat& format = model.output_format;
  if (format.harmony) FitToHarmony(conversation);
  const bool numbers_calls = format.calls != nullptr && format.calls->numbered();
  const int64_t next_call_number = numbers_calls ? NumberCalls(conversation) : 0;
  const absl::StatusOr<MarkedText> text = RenderChat(*model.chat_template, conversation);
  if (!text.ok()) {
    fields.Reject("messages", absl::StrCat("cannot be rendered: ", text.status().message()));
    return {};
  }
  // The template writes any BOS itself.
  return {.tokens = Encode(fields, "messages", model, *text, false),
          .ends_mid_text = continues,
          .reasoning = ReasoningAfter(*text, model, continues),
          .next_call_number = next_call_number};
}

}  // namespace shoal
