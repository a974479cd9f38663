#include "server/http/output_grammar.h"

#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "absl/status/status_macros.h"
#include "absl/strings/str_cat.h"
#include "nlohmann/json.hpp"
#include "server/grammar/compiler.h"
#include "server/text/harmony.h"
#include "server/text/numbered_call_id.h"

namespace shoal {
namespace {

using format::Format;
using format::Literal;
using format::OneOf;
using format::Optional;
using format::Sequence;

template <typename... Parts>
Format Joined(const Parts&... parts) {
  return Literal(absl::StrCat(parts...));
}

Format AfterLead(std::string_view lead, Format part) {
  return lead.empty() ? part : Sequence({Optional(Literal(lead)), std::move(part)});
}

// The end of a harmony header, which may say that the message is JSON.
Format BeforeJsonMessage() {
  using harmony::kConstrain, harmony::kMessage;
  return Sequence({Optional(OneOf({Literal(" json"), Joined(" ", kConstrain, "json"),
                                   Joined(kConstrain, "json")})),
                   Literal(kMessage)});
}

Format CallOf(const OutputRules& rules, std::string_view name, const Format& arguments) {
  if (rules.harmony) {
    const std::string recipient = absl::StrCat(" ", harmony::kRecipient, harmony::kFunctions, name);
    const std::string channel = absl::StrCat(harmony::kChannel, "commentary");
    return Sequence({OneOf({Joined(recipient, channel), Joined(channel, recipient)}),
                     BeforeJsonMessage(), arguments});
  }
  if (const CallTags* tags = rules.calls->tags) {
    return Sequence({Joined(tags->name_opener, name, tags->name_closer),
                     tags->name_closer.empty() ? Optional(Literal("\n")) : Literal("\n"), arguments,
                     Literal(tags->end)});
  }
  if (const CallSection* section = rules.calls->section) {
    const Format label =
        section->numbered
            ? Sequence({Literal(NumberedCallId{name}.Stem()), format::Regex("[0-9]{1,6}")})
            : Literal(name);
    return Sequence({Literal(section->before_name), label, Literal(section->before_arguments),
                     arguments, Literal(section->after_arguments)});
  }
  return Sequence(
      {Joined(R"({"name": )", Json(name).dump(), R"(, "arguments": )"), arguments, Literal("}")});
}

absl::StatusOr<Format> AnyOneCall(const OutputRules& rules, const ToolUse& use, bool all_schemas) {
  const CallTags* tags = rules.calls->tags;
  std::vector<Format> calls;
  size_t bytes = 0;
  for (const ToolUse::Tool& tool : use.tools) {
    Json schema = {{"type", "object"}};
    if (tool.strict || all_schemas) {
      schema = tool.parameters ? *tool.parameters : Json{{"properties", Json::object()}};
      schema.emplace("type", "object");
    }
    bytes += schema.dump().size();
    if (bytes > kMaxGrammarBytes) {
      return absl::InvalidArgumentError(
          absl::StrCat("the schemas are over ", kMaxGrammarBytes >> 10, " KiB"));
    }
    ABSL_ASSIGN_OR_RETURN(
        const Format arguments,
        tags ? format::TaggedSchema(schema, tags->grammar_style) : format::Schema(schema));
    calls.push_back(CallOf(rules, tool.name, arguments));
  }
  return OneOf(std::move(calls));
}

// Calls, or else `content`, or else free text.
Format WithCalls(const CallFormat& calls, const ToolUse& use, const Format& call,
                 const Format* content) {
  Format body;  // What follows an opener.
  bool repeats = false;
  if (calls.section != nullptr) {
    body = Sequence(
        {format::Items(call, Literal(calls.padding), use.parallel), Literal(calls.closer)});
  } else if (!calls.closer.empty()) {
    const bool shared = calls.tags != nullptr && calls.tags->share_opener;
    body = Sequence({Literal(calls.padding),
                     format::Items(call, Literal(calls.padding), use.parallel && shared),
                     Joined(calls.padding, calls.closer)});
    repeats = use.parallel && !shared;
  } else if (calls.tags != nullptr) {
    body = call;
    repeats = use.parallel;
  } else {
    body = Sequence({format::Whitespace(), Literal("["),
                     format::Items(call, Literal(", "), use.parallel), Literal("]")});
  }
  if (!use.required && content == nullptr) return format::TextWith(calls.openers(), body, repeats);

  std::vector<Format> openers;
  for (const std::string_view opener : calls.openers()) openers.push_back(Literal(opener));
  Format only_calls = AfterLead(
      calls.lead,
      format::Items(Sequence({OneOf(std::move(openers)), body}), Literal(calls.padding), repeats));
  return use.required ? only_calls : OneOf({std::move(only_calls), *content});
}

Format AfterReasoning(const OutputRules& rules, Format answer) {
  if (rules.reasoning == nullptr) return answer;
  // The parser would take these for the start of a call, which no grammar would then bind.
  std::vector<std::string_view> barred;
  if (rules.calls != nullptr && rules.calls->ends_reasoning) barred = rules.calls->openers();
  Format reasoning =
      Sequence({format::TextThrough(rules.reasoning->closer, barred), format::Whitespace()});
  if (!rules.starts_reasoning) {
    reasoning = Sequence({Literal(rules.reasoning->opener), std::move(reasoning)});
    reasoning = Optional(AfterLead(rules.reasoning->lead, std::move(reasoning)));
  }
  return Sequence({std::move(reasoning), std::move(answer)});
}

// A stop token ends the last message, so a turn has at most one call. `call` may be null.
Format HarmonyTurn(const OutputRules& rules, const ToolUse& use, const Format* call,
                   const Format* content) {
  using harmony::kChannel, harmony::kMessage, harmony::kStart;
  const Format text = format::TextWithout(harmony::kMessageEnds);
  const Format next_header = Joined(kStart, "assistant");
  const Format rest_of_message =
      Sequence({format::TextThrough(harmony::kEnd, {harmony::kCall, harmony::kReturn, kStart}),
                next_header});
  const auto free_message = [&](std::string_view channel) {
    return Optional(Sequence({Joined(kChannel, channel, kMessage), rest_of_message}));
  };
  const Format& answer = content != nullptr ? *content : text;
  if (rules.continues_content) {
    if (call == nullptr || (content != nullptr && !use.required)) return answer;
    Format then_call = Sequence({rest_of_message, *call});
    return use.required ? then_call : OneOf({text, std::move(then_call)});
  }
  std::vector<Format> endings;
  if (!use.required) {
    endings.push_back(Sequence({Joined(kChannel, "final"), BeforeJsonMessage(), answer}));
  }
  if (call != nullptr) {
    const bool may_announce = !use.required && content == nullptr;
    endings.push_back(may_announce ? Sequence({free_message("commentary"), *call}) : *call);
  }
  return Sequence({free_message("analysis"), OneOf(std::move(endings))});
}

}  // namespace

absl::StatusOr<Format> OutputGrammar(const OutputRules& rules, const ToolUse& use,
                                     const Format* content, bool all_schemas) {
  if (use.tools.empty()) {
    return rules.harmony ? HarmonyTurn(rules, use, nullptr, content)
                         : AfterReasoning(rules, *content);
  }
  ABSL_ASSIGN_OR_RETURN(const Format call, AnyOneCall(rules, use, all_schemas));
  if (rules.harmony) return HarmonyTurn(rules, use, &call, content);
  return AfterReasoning(rules, WithCalls(*rules.calls, use, call, content));
}

}  // namespace shoal
