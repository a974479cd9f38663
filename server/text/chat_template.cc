#include "server/text/chat_template.h"

#include <algorithm>
#include <string_view>
#include <utility>
#include <vector>

#include "absl/status/status_macros.h"
#include "absl/strings/ascii.h"
#include "absl/strings/str_cat.h"
#include "server/text/jinja/error.h"
#include "server/text/jinja/interpreter.h"
#include "server/text/jinja/limits.h"
#include "server/text/jinja/parser.h"
#include "server/text/jinja/template_files.h"
#include "server/text/jinja/unicode.h"

namespace shoal {
namespace {

using jinja::Dict;
using jinja::Fail;
using jinja::Text;
using jinja::Value;
using Json = nlohmann::ordered_json;

// Templates build control tokens from these, as in '<|' + role + '|>'.
constexpr std::string_view kTrustedRoles[] = {"system", "developer", "user", "assistant", "tool"};
constexpr std::string_view kReservedVariables[] = {"messages", "tools", "add_generation_prompt",
                                                   "continue_final_message"};
// transformers appends this to the final message and cuts the output there. Templates can see it.
constexpr std::string_view kContinuationTag = "CONTINUE_FINAL_MESSAGE_TAG ";

Text UserText(std::string_view bytes) { return Text(bytes, /*from_user=*/true); }

enum class Keys { kAsGiven, kSorted };

Value UserValue(const Json& json, Keys keys = Keys::kAsGiven, int depth = 0) {
  jinja::CheckNesting(depth);
  if (json.is_string()) return UserText(json.get_ref<const std::string&>());
  if (json.is_boolean()) return json.get<bool>();
  if (json.is_number_unsigned()) return json.get<uint64_t>();
  if (json.is_number_integer()) return json.get<int64_t>();
  if (json.is_number_float()) return json.get<double>();
  if (json.is_array()) {
    jinja::List items;
    for (const Json& item : json) items.Append(UserValue(item, keys, depth + 1));
    return items;
  }
  if (!json.is_object()) return nullptr;
  std::vector<std::pair<std::string_view, const Json*>> members;
  for (const auto& [key, item] : json.get_ref<const Json::object_t&>()) {
    members.emplace_back(key, &item);
  }
  if (keys == Keys::kSorted) std::ranges::sort(members);
  Dict dict;
  for (const auto& [key, item] : members)
    dict.Set(UserText(key), UserValue(*item, keys, depth + 1));
  return dict;
}

// A message as transformers hands it to a template: without nulls, and with its reasoning under
// both of the names that templates read.
Dict ReadMessage(const Json& json, bool knows_developer) {
  if (!json.is_object()) Fail("each message must be an object");
  Value reasoning;
  for (const char* name : {"reasoning", "thinking", "reasoning_content"}) {
    if (json.contains(name) && !json[name].is_null()) reasoning = UserValue(json[name]);
  }
  const bool has_reasoning = !reasoning.is(jinja::Kind::kUndefined);
  Dict message;
  if (has_reasoning) message.Set("thinking", reasoning);
  for (const auto& [key, item] : json.get_ref<const Json::object_t&>()) {
    const std::string* role = key == "role" ? item.get_ptr<const std::string*>() : nullptr;
    if (role != nullptr && std::ranges::count(kTrustedRoles, *role) > 0) {
      message.Set(UserText(key), Text(*role == "developer" && !knows_developer ? "system" : *role));
    } else if (!item.is_null()) {
      message.Set(UserText(key), UserValue(item));
    }
  }
  if (has_reasoning) message.Set("reasoning_content", reasoning);
  return message;
}

Text FinalContent(const Conversation& conversation) {
  const Json& last = conversation.messages.back();
  if (conversation.add_generation_prompt) {
    Fail("continue_final_message cannot be combined with add_generation_prompt");
  }
  if (!last.contains("content") || !last["content"].is_string()) {
    Fail("continue_final_message is set, but the final message has no text");
  }
  return UserValue(last["content"]).text();
}

void AddConversation(const Conversation& conversation, bool knows_developer, Dict& variables) {
  if (!conversation.messages.is_array() || conversation.messages.empty()) {
    Fail("there must be at least one message");
  }
  jinja::List messages;
  for (const Json& json : conversation.messages) {
    Dict message = ReadMessage(json, knows_developer);
    if (conversation.continue_final_message && &json == &conversation.messages.back()) {
      message.Set("content", FinalContent(conversation).Append(UserText(kContinuationTag)));
    }
    messages.Append(std::move(message));
  }
  variables.Set("messages", messages);
  variables.Set("documents", nullptr);
  variables.Set("add_generation_prompt", conversation.add_generation_prompt);
  if (conversation.variables.is_null()) return;
  const Value given = UserValue(conversation.variables);
  for (const auto& [name, value] : given.dict().entries()) {
    if (std::ranges::count(kReservedVariables, name.text().view()) > 0) {
      Fail("chat_template_kwargs cannot set '", name.text().view(), "'");
    }
    variables.Set(name, value);
  }
}

Text CutAfterFinalContent(const Text& prompt, const Text& content) {
  const size_t tag = prompt.FindLast(absl::StripTrailingAsciiWhitespace(kContinuationTag));
  if (tag == Text::kNone || prompt.Find(Strip(content, jinja::Side::kBoth).view()) == Text::kNone) {
    Fail("continue_final_message is set, but the template drops or changes the final message");
  }
  // A template that trims the tag's space would have trimmed the message's too.
  const bool trims = !prompt.view().substr(tag).starts_with(kContinuationTag);
  return trims ? Strip(prompt.Sub(0, tag), jinja::Side::kRight) : prompt.Sub(0, tag);
}

bool HasLiteral(const jinja::Node& node, std::string_view text) {
  return (node.is_string() && node.name() == text) ||
         std::ranges::any_of(node.children, [&](auto& child) { return HasLiteral(child, text); });
}

}  // namespace

struct ChatTemplate::Program {
  static absl::StatusOr<std::unique_ptr<const Program>> Parse(const TemplateSource& source) {
    auto program = std::make_unique<Program>();
    const absl::Status status = jinja::WithinLimits([&] {
      if (absl::StripAsciiWhitespace(source.text).empty()) Fail("it is empty");
      program->root = jinja::Parse(source.text);
    });
    if (!status.ok()) {
      return absl::InvalidArgumentError(absl::StrCat(
          "cannot use the chat template in ", source.origin.string(), ": ", status.message()));
    }
    program->knows_developer = HasLiteral(program->root, "developer");
    return program;
  }

  jinja::Node root;
  bool knows_developer = false;
};

ChatTemplate::ChatTemplate() = default;
ChatTemplate::~ChatTemplate() = default;

absl::StatusOr<std::unique_ptr<ChatTemplate>> ChatTemplate::Load(
    const std::filesystem::path& checkpoint, const std::optional<std::filesystem::path>& file) {
  ABSL_ASSIGN_OR_RETURN(TemplateFiles files, ReadTemplateFiles(checkpoint, file));
  std::unique_ptr<ChatTemplate> loaded(new ChatTemplate);
  ABSL_ASSIGN_OR_RETURN(loaded->standard_, Program::Parse(files.standard));
  loaded->source_ = files.standard.text;
  if (files.for_tools) {
    loaded->source_ += files.for_tools->text;
    ABSL_ASSIGN_OR_RETURN(loaded->for_tools_, Program::Parse(*files.for_tools));
  }
  loaded->special_tokens_ = std::move(files.special_tokens);
  loaded->sorts_tools_ = files.sorts_tools;
  return loaded;
}

absl::StatusOr<MarkedText> ChatTemplate::Render(const Conversation& conversation) const {
  const Program& program = for_tools_ && !conversation.tools.is_null() ? *for_tools_ : *standard_;
  MarkedText result;
  ABSL_RETURN_IF_ERROR(jinja::WithinLimits([&] {
    Dict variables;
    for (const auto& [name, token] : special_tokens_) variables.Set(Text(name), Text(token));
    variables.Set("tools",
                  UserValue(conversation.tools, sorts_tools_ ? Keys::kSorted : Keys::kAsGiven));
    AddConversation(conversation, program.knows_developer, variables);
    Text prompt = jinja::Interpreter::Render(program.root, variables);
    if (conversation.continue_final_message) {
      prompt = CutAfterFinalContent(prompt, FinalContent(conversation));
    }
    result = prompt.ToMarkedText();
  }));
  return result;
}

}  // namespace shoal
