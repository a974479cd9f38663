#include "server/http/endpoint.h"

#include <algorithm>
#include <limits>
#include <vector>

#include "absl/base/no_destructor.h"
#include "absl/strings/ascii.h"
#include "absl/strings/str_cat.h"
#include "server/http/message_writer.h"
#include "server/http/prompts.h"
#include "server/http/structured_output.h"
#include "server/http/tools.h"

namespace shoal {
namespace {

class Text final : public Endpoint {
 public:
  Text()
      : Endpoint({.prompt_field = "prompt",
                  .lowest_max_tokens = 0,
                  .default_max_tokens = 16,
                  .id_prefix = "cmpl-",
                  .object = "text_completion",
                  .chunk_object = "text_completion",
                  .opens_with_role = false}) {}

  void ReadRequest(Fields& fields, const ServedModel& model, int vocab_size,
                   CompletionRequest& request) const override {
    request.echo = fields.Bool("echo").value_or(false);
    request.sampling.top_logprobs = fields.Int("logprobs", 0, kMaxTopLogprobs);
    request.sampling.score_prompt = request.echo && request.sampling.top_logprobs;
    if (fields.Find("top_logprobs") != nullptr) {
      fields.Reject("top_logprobs", "is for chat; here 'logprobs' gives the number");
    }
    if (!ReadToolUse(fields).tools.empty()) {
      fields.Reject("tools", "is supported only by /v1/chat/completions", "unsupported_parameter");
    }
    if (fields.Find("reasoning_effort") != nullptr) {
      fields.Reject("reasoning_effort", "is supported only by /v1/chat/completions",
                    "unsupported_parameter");
    }
    request.wanted_grammar = ReadWantedGrammar(fields, {}, request.output_rules);
    request.prompts = ReadRawPrompts(fields, model, vocab_size);
  }

  void WriteText(const CompletionRequest& request, const ChoiceDelta& delta,
                 JsonWriter& json) const override {
    json.Field("text", delta.message.content);
    if (request.return_token_ids && delta.first) {
      json.Field("prompt_token_ids", request.prompt_of(delta.index).tokens);
    }
  }

  void WriteLogprobs(const CompletionRequest& request, const Tokenizer& tokenizer,
                     const ChoiceDelta& delta, JsonWriter& json) const override {
    json.Key("tokens").Array(delta.logprobs, [&](const ScoredToken& token) {
      json.Value(TokenLabel(request, tokenizer, token.score.token));
    });
    json.Key("token_logprobs").Array(delta.logprobs, [&](const ScoredToken& token) {
      token.score.position == 0 ? json.Value(nullptr) : json.Value(token.score.logprob);
    });
    json.Key("top_logprobs").Array(delta.logprobs, [&](const ScoredToken& token) {
      if (token.score.position == 0) return json.Value(nullptr);
      json.Object([&] { WriteAlternatives(request, tokenizer, token.score, json); });
    });
    json.Key("text_offset").Array(delta.logprobs, [&](const ScoredToken& token) {
      json.Value(token.text_offset);
    });
  }

 private:
  // The most likely tokens, then the chosen one. Of two with one label, the more likely is kept.
  static void WriteAlternatives(const CompletionRequest& request, const Tokenizer& tokenizer,
                                const OutputToken& score, JsonWriter& json) {
    std::vector<std::string> written;
    const auto write = [&](Token token, float logprob) {
      std::string label = TokenLabel(request, tokenizer, token);
      if (std::ranges::count(written, label) > 0) return;
      json.Key(label).Value(logprob);
      written.push_back(std::move(label));
    };
    for (const auto& [token, logprob] : score.top) write(token, logprob);
    write(score.token, score.logprob);
  }
};

OutputRules RulesAfter(const TokenizedPrompt& prompt, const OutputFormat& format,
                       const ToolUse& use) {
  using enum TokenizedPrompt::Reasoning;
  const bool may_reason = prompt.reasoning == kAhead || prompt.reasoning == kOpen;
  OutputRules rules{.calls = use.tools.empty() ? nullptr : format.calls,
                    .reasoning = may_reason ? format.reasoning : nullptr,
                    .harmony = format.harmony,
                    .starts_reasoning = prompt.reasoning == kOpen,
                    .follows_reasoning = prompt.reasoning == kJustClosed,
                    .continues_content = prompt.ends_mid_text};
  if (rules.calls != nullptr && rules.calls->tags != nullptr) rules.schemas = SchemasOf(use);
  return rules;
}

class Chat final : public Endpoint {
 public:
  Chat()
      : Endpoint({.prompt_field = "messages",
                  .lowest_max_tokens = 1,
                  .default_max_tokens = std::numeric_limits<int>::max(),
                  .id_prefix = "chatcmpl-",
                  .object = "chat.completion",
                  .chunk_object = "chat.completion.chunk",
                  .opens_with_role = true}) {}

  void ReadRequest(Fields& fields, const ServedModel& model, int,
                   CompletionRequest& request) const override {
    const int alternatives = fields.Int("top_logprobs", 0, kMaxTopLogprobs).value_or(0);
    if (fields.Bool("logprobs").value_or(false)) {
      request.sampling.top_logprobs = alternatives;
    } else if (alternatives > 0) {
      fields.Reject("top_logprobs", "needs 'logprobs' to be true");
    }
    if (fields.Bool("echo").value_or(false)) {
      fields.Reject("echo", "is supported only by /v1/completions", "unsupported_parameter");
    }
    const ToolUse use = ReadToolUse(fields);
    if (!use.tools.empty() && model.output_format.calls == nullptr) {
      fields.Reject(
          "tools",
          "needs a chat template with a known format for tool calls, and this model's has "
          "none; see --chat-template",
          "unsupported_parameter");
    }
    const TokenizedPrompt& prompt = request.prompts.emplace_back(ReadChatPrompt(fields, model));
    request.output_rules = RulesAfter(prompt, model.output_format, use);
    request.include_reasoning = fields.Bool("include_reasoning").value_or(true);
    request.wanted_grammar = ReadWantedGrammar(fields, use, request.output_rules);
  }

  void WriteText(const CompletionRequest& request, const ChoiceDelta& delta,
                 JsonWriter& json) const override {
    json.Key(request.stream ? "delta" : "message").Object([&] {
      WriteMessage(request, delta, json);
    });
  }

  void WriteLogprobs(const CompletionRequest& request, const Tokenizer& tokenizer,
                     const ChoiceDelta& delta, JsonWriter& json) const override {
    const auto write_members = [&](Token token, float logprob) {
      json.Field("token", TokenLabel(request, tokenizer, token));
      json.Field("logprob", logprob);
      json.Key("bytes").Array(tokenizer.Bytes(token), [&](uint8_t byte) { json.Value(int{byte}); });
    };
    json.Key("content").Array(delta.logprobs, [&](const ScoredToken& token) {
      json.Object([&] {
        write_members(token.score.token, token.score.logprob);
        json.Key("top_logprobs").Array(token.score.top, [&](const TokenLogprob& top) {
          json.Object([&] { write_members(top.token, top.logprob); });
        });
      });
    });
  }

  void WritePreamble(const CompletionRequest& request, JsonWriter& json) const override {
    if (request.return_token_ids) json.Field("prompt_token_ids", request.prompts.front().tokens);
  }
};

}  // namespace

std::string Endpoint::TokenLabel(const CompletionRequest& request, const Tokenizer& tokenizer,
                                 Token token) {
  if (request.label_tokens_by_id || token >= tokenizer.size()) {
    return absl::StrCat("token_id:", token);
  }
  const std::string_view bytes = tokenizer.Bytes(token);
  // Decoding replaces whatever is not a whole character. It may also drop a leading space.
  if (std::ranges::all_of(bytes, absl::ascii_isascii) ||
      bytes.ends_with(tokenizer.Decode({token}, /*skip_special_tokens=*/false))) {
    return std::string(bytes);
  }
  std::string label = "bytes:";
  for (const uint8_t byte : bytes) absl::StrAppend(&label, "\\x", absl::Hex(byte, absl::kZeroPad2));
  return label;
}

const Endpoint& TextEndpoint() {
  static const absl::NoDestructor<Text> endpoint;
  return *endpoint;
}

const Endpoint& ChatEndpoint() {
  static const absl::NoDestructor<Chat> endpoint;
  return *endpoint;
}

}  // namespace shoal
