// What needs exact tokens from the model, or a view of what the generator is asked.
#include "server/http/completion.h"

#include <random>
#include <string>
#include <vector>

#include "absl/strings/str_cat.h"
#include "nlohmann/json.hpp"
#include "tests/support/status_matchers.h"
#include "tests/unit/server/http/front_end.h"

namespace shoal {
namespace {

using enum FinishReason;
using testing::ElementsAre;
using testing::HasSubstr;
using testing::UnorderedElementsAre;

class CompletionTest : public FrontEndTest {
 protected:
  Reply Complete(std::string_view fields) const {
    return Post("/v1/completions", absl::StrCat(R"({"prompt": "p", )", fields, "}"));
  }

  SamplingParams Sampling(std::string_view fields) {
    EXPECT_EQ(Complete(fields).status, 200);
    return generator.prompts.at(0).sampling;
  }

  // The text of each chunk, then the finish reason. Checks that a whole response agrees.
  std::vector<std::string> Pieces(std::string_view fields = R"("n": 1)") const {
    std::vector<std::string> pieces =
        Complete(absl::StrCat(fields, R"(, "stream": true)")).Events();
    EXPECT_EQ(pieces.back(), "[DONE]");
    Json choice;
    std::string text;
    for (size_t i = 0; i + 1 < pieces.size(); ++i) {
      choice = Json::parse(pieces[i])["choices"][0];
      text += pieces[i] = choice["text"];
    }
    pieces.back() = choice["finish_reason"];
    choice["text"] = text;
    EXPECT_EQ(Json::parse(Complete(fields).body)["choices"][0], choice);
    return pieces;
  }

  std::string Rendered(std::string_view messages) {
    const Reply reply =
        Post("/v1/chat/completions", absl::StrCat(R"({"messages": )", messages, "}"));
    if (reply.status != 200) return reply.body;
    const std::vector<Token>& tokens = generator.prompts.at(0).tokens;
    return {tokens.begin(), tokens.end()};
  }
};

TEST_F(CompletionTest, HoldsACharacterUntilItIsWhole) {
  generator.script = FakeGenerator::Say({0xE2, 0x82, 0xAC, '"', 0, 0xF0, 0x9F}, kLength);
  EXPECT_THAT(Pieces(), ElementsAre("", "", "€", "\"", std::string(1, 0), "", "\uFFFD", "length"));
}

TEST_F(CompletionTest, NamesPartsOfCharactersAndPaddingInLogprobs) {
  generator.script = FakeGenerator::Say({0xC3, 0xA9, 299}, kLength);
  const Json choice = Json::parse(Complete(R"("logprobs": 0)").body)["choices"][0];
  EXPECT_EQ(choice["text"], "é");
  EXPECT_EQ(choice["logprobs"]["tokens"], Json({"bytes:\\xc3", "bytes:\\xa9", "token_id:299"}));
  EXPECT_EQ(choice["logprobs"]["text_offset"], Json({0, 0, 1}));
}

TEST_F(CompletionTest, StopsAtAStringAndCancelsTheRest) {
  generator.script = FakeGenerator::Say({'a', 'b', 'c', 'd', 'c'}, kLength);
  EXPECT_THAT(Pieces(R"("stop": "bc")"), ElementsAre("a", "", "", "stop"));
  EXPECT_EQ(generator.cancellations, 2);
  EXPECT_THAT(Pieces(R"("stop": ["bd", "dce"])"), ElementsAre("a", "", "bc", "", "dc", "length"));
  EXPECT_THAT(Pieces(R"("stop": "bc", "include_stop_str_in_output": true)"),
              ElementsAre("a", "b", "c", "stop"));
  EXPECT_THAT(Pieces(R"("stop": "c", "min_tokens": 3)"),
              ElementsAre("a", "b", "", "cd", "", "stop"));
}

TEST_F(CompletionTest, DoesNotCountTokensPastAStopString) {
  generator.script = [](int) { return FakeGenerator::Emit({'a', 'b', 'c'}, kNone); };
  const Json body = Json::parse(Complete(R"("stop": "b", "return_token_ids": true)").body);
  EXPECT_EQ(body["choices"][0]["token_ids"], Json({97, 98}));
  EXPECT_EQ(body["usage"]["completion_tokens"], 2);
}

TEST_F(CompletionTest, ShowsSpecialAndStopTokensOnlyWhenAsked) {
  generator.script = FakeGenerator::Say({kEnd, 'a', 'b'}, kStop);
  EXPECT_THAT(Pieces(), ElementsAre("", "a", "", "stop"));
  EXPECT_THAT(Pieces(R"("skip_special_tokens": false, "include_stop_str_in_output": true)"),
              ElementsAre("<end>", "a", "b", "stop"));
}

TEST_F(CompletionTest, ReportsALateFailure) {
  generator.script = [](int step) {
    return step == 0 ? FakeGenerator::Emit({'a'}, kNone) : absl::InternalError("lost \xFF");
  };
  const Reply whole = Complete(R"("stream": false)");
  EXPECT_EQ(whole.status, 500);
  EXPECT_EQ(Json::parse(whole.body)["error"]["message"], "lost \uFFFD");
  EXPECT_THAT(Complete(R"("stream": true)").Events(),
              ElementsAre(HasSubstr(R"("text":"a")"), whole.body, "[DONE]"));
}

TEST_F(CompletionTest, PingsThroughSilence) {
  const ServedModel model = ServedModel::Load(options).value();
  Metrics metrics(model.name);
  generator.script = [](int step) {
    if (step == 2) return FakeGenerator::Emit({'a'}, kLength);
    return FakeGenerator::Emit({}, kNone);
  };
  std::vector<std::string> sent;
  Completion({TextEndpoint(), model, metrics, absl::Now(), [] { return false; }},
             {.prompts = {{.tokens = {1}}}, .stream = true}, generator.Generate({}).value())
      .Stream([&](std::string_view part) { return !sent.emplace_back(part).empty(); },
              absl::ZeroDuration());
  EXPECT_THAT(sent, ElementsAre(": ping\n\n", ": ping\n\n", HasSubstr("[DONE]")));
}

TEST_F(CompletionTest, PrefersTheRequestThenTheFileThenTheBuiltIn) {
  WriteFile("generation_config.json",
            R"({"temperature": 0.5, "top_k": 7, "eos_token_id": [3, 4]})");
  Restart();
  const SamplingParams unset = Sampling(R"("temperature": null, "stop_token_ids": [9])");
  EXPECT_EQ(std::tie(unset.temperature, unset.top_k, unset.top_p), std::tuple(0.5f, 7, 1.0f));
  EXPECT_THAT(unset.stop_tokens, UnorderedElementsAre(3, 4, 9, kEnd));

  const SamplingParams set =
      Sampling(R"("temperature": 0, "top_k": 0, "ignore_eos": true, "stop_token_ids": [9])");
  EXPECT_EQ(std::tie(set.temperature, set.top_k), std::tuple(0.0f, 0));
  EXPECT_THAT(set.stop_tokens, ElementsAre(9));

  WriteFile("generation_config.json", R"({"top_p": "high"})");
  EXPECT_THAT(HttpServer::Create(options), FailsWith("generation_config.json: 'top_p' must be"));
}

TEST_F(CompletionTest, TakesEosTokensFromTheTextModelsConfiguration) {
  WriteFile("config.json", R"({"eos_token_id": 3, "text_config": {"eos_token_id": 4}})");
  Restart();
  EXPECT_THAT(Sampling(R"("n": 1)").stop_tokens, UnorderedElementsAre(3, 4, kEnd));
}

TEST_F(CompletionTest, PassesEverySettingOn) {
  const SamplingParams got = Sampling(R"("top_p": 0.5, "min_p": 0.25, "repetition_penalty": 1.5,
      "presence_penalty": -1, "frequency_penalty": 2, "logit_bias": {"7": -3}, "priority": -4,
      "seed": 18446744073709551615, "min_tokens": 2, "max_tokens": 3, "max_completion_tokens": 5)");
  EXPECT_EQ(std::tie(got.top_p, got.min_p, got.repetition_penalty), std::tuple(0.5f, 0.25f, 1.5f));
  EXPECT_EQ(std::tie(got.presence_penalty, got.frequency_penalty), std::tuple(-1.0f, 2.0f));
  EXPECT_EQ(std::tie(got.seed, got.min_tokens, got.max_tokens), std::tuple(~uint64_t{0}, 2, 5));
  EXPECT_THAT(got.logit_bias, ElementsAre(std::pair(7, -3.0f)));
  EXPECT_EQ(generator.prompts[0].priority, -4);
  EXPECT_NE(Sampling(R"("seed": -1)").seed, Sampling(R"("seed": -1)").seed);
}

TEST_F(CompletionTest, GivesHistoryInTheFormThatTheTemplateExpects) {
  constexpr std::string_view kTurn = R"([{"role": "assistant", "content": null, "reasoning": "r",
      "tool_calls": [{"function": {"name": "f", "arguments": "{\"z\":1,\"a\":\"é\"}"}}]}])";
  const auto use = [&](std::string_view expression) {
    WriteFile("chat_template.jinja",
              absl::StrCat("{% set m = messages[0] %}{{ ", expression, " }}"));
    Restart();
  };
  use("m.tool_calls[0].function.arguments | tojson");
  EXPECT_EQ(Rendered(kTurn), R"({"z": 1, "a": "é"})");
  use("m.reasoning_content + m.tool_calls[0].function.arguments");
  EXPECT_EQ(Rendered(kTurn), R"(r{"z":1,"a":"é"})");
  use("raise_exception('roles must alternate')");
  EXPECT_THAT(Rendered(kTurn), HasSubstr("roles must alternate"));

  std::filesystem::remove(options.checkpoint / "chat_template.jinja");
  Restart();
  EXPECT_THAT(Rendered(kTurn), HasSubstr("--chat-template"));
}

TEST_F(CompletionTest, StreamsReasoningAndParallelCallsThatNoGrammarBinds) {
  WriteFile("chat_template.jinja", "<tool_call></think>{{ messages[0].content }}<think>\n");
  Restart();
  constexpr std::string_view kSaid = R"(r</think>c<tool_call>{"name": "f", "arguments": {"é": 1}}
      </tool_call><tool_call>{"arguments": {}, "name": "f"}</tool_call>)";
  std::vector<Token> tokens;
  for (const unsigned char byte : kSaid) tokens.push_back(byte);
  tokens.push_back(kEnd);
  generator.script = FakeGenerator::Say(tokens, kStop);
  std::vector<std::string> events = Post("/v1/chat/completions", R"({"stream": true,
      "messages": [{"role": "user", "content": "hi"}], "tools": [{"function": {"name": "f"}}]})")
                                        .Events();
  EXPECT_EQ(generator.prompts.at(0).sampling.grammar, nullptr);
  events.pop_back();

  std::string reasoning, content;
  std::vector<std::string> ids, arguments(2);
  for (const std::string& event : events) {
    Json delta = Json::parse(event)["choices"][0]["delta"];
    reasoning += delta.value("reasoning", "");
    if (!delta["content"].is_null()) content += delta["content"];
    for (const Json& call : delta["tool_calls"]) {
      if (call.contains("id")) ids.push_back(call["id"]);
      arguments.at(call.at("index")) += call["function"]["arguments"];
    }
  }
  EXPECT_EQ(reasoning, "r");
  EXPECT_EQ(content, "c");
  EXPECT_THAT(arguments, ElementsAre(R"({"é": 1})", "{}"));
  EXPECT_THAT(ids, ElementsAre(testing::StartsWith("call_"), testing::Ne(ids.at(0))));
  EXPECT_EQ(Json::parse(events.back())["choices"][0]["finish_reason"], "tool_calls");
}

TEST_F(CompletionTest, AnswersMutatedRequestsWithJson) {
  const Json valid = Json::parse(R"({"model": "fake", "prompt": [[1, 2], "é"], "tokens": [3],
      "messages": [{"role": "user", "content": [{"type": "text", "text": "hi"}]},
                   {"role": "assistant", "reasoning": "r",
                    "tool_calls": [{"function": {"name": "f", "arguments": "{}"}}]}],
      "stop": ["a"], "logit_bias": {"5": 1}, "stop_token_ids": [1], "seed": 1, "n": 2, "top_k": 1,
      "echo": false, "max_tokens": 4, "stream_options": {"include_usage": true}, "logprobs": null,
      "chat_template_kwargs": {"a": 1}, "tools": [], "tool_choice": "none"})");
  const Json values = Json::parse(R"([null, true, -1, 0, 3, 0.5, 1e300, 4294967296, "", "x", [],
      [[]], [null], {}, {"": {}}])");
  const Json leaves = valid.flatten();
  const char* paths[] = {"/v1/completions", "/v1/chat/completions", "/tokenize", "/detokenize"};
  generator.script = [this](int step) {
    return FakeGenerator::Emit({0xC3}, kLength, step % std::ssize(generator.prompts));
  };

  std::mt19937 random(1);  // NOLINT(bugprone-random-generator-seed): a failure must repeat.
  int accepted = 0;
  for (int round = 0; round < 1000; ++round) {
    Json request = valid;
    Json::json_pointer place(std::next(leaves.begin(), random() % leaves.size()).key());
    while (!place.parent_pointer().empty() && random() % 2 == 0) place.pop_back();
    request[place] = values[random() % values.size()];
    std::string body = request.dump();
    if (random() % 4 == 0) body[random() % body.size()] = static_cast<char>(random());

    const Reply reply = Post(paths[round % 4], body);
    ASSERT_THAT(reply.status, testing::AnyOf(200, 400, 404)) << body;
    ASSERT_EQ(Json::parse(reply.body).contains("error"), reply.status != 200) << body;
    accepted += reply.status == 200;
  }
  EXPECT_GT(accepted, 100);
}

}  // namespace
}  // namespace shoal
