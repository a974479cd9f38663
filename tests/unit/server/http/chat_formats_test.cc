// What a chat request does for each family: to its history, to its calls' ids, and in its grammar.
#include <string>
#include <vector>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_replace.h"
#include "gmock/gmock.h"
#include "nlohmann/json.hpp"
#include "server/grammar/grammar_set.h"
#include "server/http/fields.h"
#include "tests/unit/server/http/front_end.h"

namespace shoal {
namespace {

constexpr std::string_view kKimi = "<|tool_calls_section_begin|><think>";
constexpr std::string_view kGlm = "<tool_call><arg_key><think>";
constexpr std::string_view kDsml = "<｜DSML｜tool_calls><think>";
constexpr std::string_view kHarmony = "<|channel|><|message|>";

class ChatFormatsTest : public FrontEndTest {
 protected:
  void UseTemplate(std::string_view markers, std::string_view body = "prompt") {
    WriteFile("chat_template.jinja", absl::StrCat("{# ", markers, " #}", body));
    Restart();
  }

  // `fields` is a JSON object, which adds to a request with one message and one strict tool.
  Json Chat(std::string_view fields, std::string_view output = "") {
    Json request = Json::parse(R"({"messages": [{"role": "user", "content": "Hi"}], "tools": [
        {"function": {"name": "f", "strict": true, "parameters": {"required": ["a", "b"],
         "properties": {"a": {"type": "string"}, "b": {"type": "integer"}}}}}]})");
    request.update(Json::parse(fields));
    output_.clear();
    for (const uint8_t byte : output) output_.push_back(byte);
    output_.push_back(kEnd);
    generator.script = FakeGenerator::Say(output_, FinishReason::kStop);
    const Json reply = Json::parse(Post("/v1/chat/completions", request.dump()).body);
    return reply.contains("error") ? reply["error"] : reply["choices"][0]["message"];
  }

  std::string Prompt(std::string_view fields) {
    const Json reply = Chat(fields);
    if (reply.contains("message")) return reply["message"];
    const std::vector<Token>& tokens = generator.prompts.at(0).tokens;
    return {tokens.begin(), tokens.end()};
  }

  bool GrammarAllows(std::string_view fields, std::string_view output) {
    Chat(fields, output);
    const Grammar& grammar = *generator.prompts.at(0).sampling.grammar;
    GrammarSet grammars(*grammar.vocabulary);
    grammars.Add(grammar.id, grammar.compiled);
    const absl::Span<const Token> text(output_.data(), output.size());
    const std::vector<uint32_t> allowed = grammars.Follow(grammar.id, text)->Allowed(text);
    return !allowed.empty() && (allowed[kEnd / 32] >> kEnd % 32 & 1) != 0;
  }

 private:
  std::vector<Token> output_;
};

TEST_F(ChatFormatsTest, GrammarsAllowCallsAsEachFamilyWritesThem) {
  // The markers, and a turn in which VALUE stands for the integer.
  constexpr std::pair<std::string_view, std::string_view> kTurns[] = {
      {"<｜tool▁calls▁begin｜>```json</think>",
       "<think>\nHm.\n</"
       "think>\n<｜tool▁calls▁begin｜><｜tool▁call▁begin｜>function<｜tool▁sep｜>f\n"
       "```json\n{\"a\":\"x\",\"b\":VALUE}\n```<｜tool▁call▁end｜><｜tool▁calls▁end｜>"},
      {"<｜tool▁calls▁begin｜>",
       R"(<｜tool▁calls▁begin｜><｜tool▁call▁begin｜>f<｜tool▁sep｜>{"a": "x", "b": VALUE})"
       "<｜tool▁call▁end｜><｜tool▁calls▁end｜>"},
      {kKimi,
       "<think>Hm.</think><|tool_calls_section_begin|><|tool_call_begin|>functions.f:0"
       R"(<|tool_call_argument_begin|>{"a": "x", "b": VALUE}<|tool_call_end|>)"
       "<|tool_calls_section_end|>"},
      {kGlm,
       "\n<think>Hm.</think>\n<tool_call>f\n<arg_key>a</arg_key>\n<arg_value>x</arg_value>\n"
       "<arg_key>b</arg_key>\n<arg_value>VALUE</arg_value>\n</tool_call>"},
      {kGlm,
       "<tool_call>f<arg_key>a</arg_key><arg_value>x</arg_value>"
       "<arg_key>b</arg_key><arg_value>VALUE</arg_value></tool_call>"},
      {"<tool_call><function=<think>",
       "<think>\nHm.\n</think>\n\n<tool_call>\n<function=f>\n<parameter=a>\nx\n</parameter>\n"
       "<parameter=b>\nVALUE\n</parameter>\n</function>\n</tool_call>"},
      {kDsml,
       "\n\n<｜DSML｜tool_calls>\n<｜DSML｜invoke name=\"f\">\n"
       "<｜DSML｜parameter name=\"a\" string=\"true\">x</｜DSML｜parameter>\n"
       "<｜DSML｜parameter name=\"b\" string=\"false\">VALUE</｜DSML｜parameter>\n"
       "</｜DSML｜invoke>\n</｜DSML｜tool_calls>"},
      {kHarmony,
       "<|channel|>analysis<|message|>Hm.<|end|><|start|>assistant<|channel|>commentary"
       R"( to=functions.f <|constrain|>json<|message|>{"a":"x","b":VALUE})"},
      {kHarmony, R"( to=functions.f<|channel|>commentary json<|message|>{"a": "x", "b": VALUE})"},
  };
  for (const auto& [markers, turn] : kTurns) {
    SCOPED_TRACE(turn);
    UseTemplate(markers);
    const std::string good = absl::StrReplaceAll(turn, {{"VALUE", "7"}});
    for (const char* fields : {"{}", R"({"tool_choice": "required"})"}) {
      EXPECT_TRUE(GrammarAllows(fields, good));
      EXPECT_FALSE(GrammarAllows(fields, absl::StrReplaceAll(turn, {{"VALUE", "true"}})));
    }
    const std::string arguments = Chat("{}", good)["tool_calls"][0]["function"]["arguments"];
    EXPECT_EQ(Json::parse(arguments).dump(), R"({"a":"x","b":7})");
  }
}

TEST_F(ChatFormatsTest, DsmlsCallsShareOneBlockAndMayHaveNoArguments) {
  UseTemplate(kDsml, "<think>");
  const std::string call = "<｜DSML｜invoke name=\"g\">\n\n</｜DSML｜invoke>\n";
  const std::string turn =
      absl::StrCat("Hm.</think>\n\n<｜DSML｜tool_calls>\n", call, call, "</｜DSML｜tool_calls>");
  const std::string tools = R"({"tools": [{"function": {"name": "g", "strict": true}}])";
  EXPECT_TRUE(GrammarAllows(tools + "}", turn));
  EXPECT_TRUE(GrammarAllows(tools + R"(, "tool_choice": "required"})", turn));
  EXPECT_FALSE(GrammarAllows(tools + R"(, "parallel_tool_calls": false})", turn));
}

TEST_F(ChatFormatsTest, TheTemplateGetsTheResponseFormat) {
  UseTemplate(kDsml, "{{ response_format.type }}");
  EXPECT_EQ(Prompt(R"({"response_format": {"type": "json_object"}})"), "json_object");
}

TEST_F(ChatFormatsTest, NoCallEscapesTheGrammarThroughFreeText) {
  UseTemplate(kKimi);
  EXPECT_TRUE(GrammarAllows("{}", "<think>Hm.</think>Yes"));
  EXPECT_FALSE(GrammarAllows("{}", "<think><|tool_calls_section_begin|></think>Yes"));
  UseTemplate(kHarmony);
  const std::string answer = "<|channel|>final<|message|>Yes";
  EXPECT_TRUE(GrammarAllows("{}", answer));
  EXPECT_FALSE(GrammarAllows(R"({"tool_choice": "required"})", answer));
  EXPECT_FALSE(GrammarAllows("{}", answer + "<|start|> to=functions.g<|message|>{}"));
  EXPECT_FALSE(GrammarAllows(
      "{}", "<|channel|>analysis<|message|><|start|><|end|><|start|>assistant" + answer));
}

TEST_F(ChatFormatsTest, HarmonyGoesOnWithTheFinalMessage) {
  UseTemplate(kHarmony, "{{ messages[0].content }}");
  constexpr std::string_view kContinues = R"({"continue_final_message": true})";
  const std::string output =
      R"( to=x<|end|><|start|>assistant to=functions.f<|channel|>commentary<|message|>{"a": "", "b": 1})";
  EXPECT_TRUE(GrammarAllows(kContinues, " to=x"));
  EXPECT_TRUE(GrammarAllows(kContinues, output));
  EXPECT_EQ(Chat(kContinues, output)["content"], " to=x");
}

TEST_F(ChatFormatsTest, KimisCallsAreNumberedThroughTheConversation) {
  UseTemplate(kKimi,
              "{% for m in messages %}{{ m.tool_calls | map(attribute='id') | join(' ') }}"
              "{{ m.tool_call_id }},{% endfor %}");
  constexpr std::string_view kHistory = R"({"messages": [
      {"role": "assistant", "tool_calls": [{"id": "functions.f:4", "function": {"name": "f"}},
                                           {"id": "call_x", "function": {"name": "g"}}]},
      {"role": "tool", "tool_call_id": "call_x", "content": ""},
      {"role": "tool", "tool_call_id": "functions.f:4", "content": ""}]})";
  EXPECT_EQ(Prompt(kHistory), "functions.f:4 functions.g:5,functions.g:5,functions.f:4,");
  const std::string call = "<|tool_call_begin|>functions.f:0<|tool_call_argument_begin|>{}";
  const Json calls = Chat(kHistory, "<|tool_calls_section_begin|>" + call + call)["tool_calls"];
  EXPECT_EQ(calls.at(0)["id"], "functions.f:6");
  EXPECT_EQ(calls.at(1)["id"], "functions.f:7");
}

TEST_F(ChatFormatsTest, HarmonysTemplateGetsWhatItCanRender) {
  UseTemplate(kHarmony,
              "{{ '//' + tools[0].function.description }}{% for m in messages %}"
              "[{{ m.role }}|{{ m.thinking }}|{{ m.content }}]{% endfor %}");
  EXPECT_EQ(
      Prompt(R"({"messages": [{"role": "system", "content": "A"}, {"role": "user", "content": "B"},
      {"role": "assistant", "reasoning": "C", "content": "D", "tool_calls": [{"function": {"name": "f"}}]},
      {"role": "developer", "content": "E"}]})"),
      "//[system||A\n\nE][user||B][assistant|C\nD|]");
}

TEST_F(ChatFormatsTest, ReasoningEffortIsHonouredOrRefused) {
  EXPECT_THAT(Prompt(R"({"tools": null, "reasoning_effort": "low"})"),
              testing::HasSubstr("not supported"));
  UseTemplate(kHarmony, "{{ reasoning_effort | default('medium') }}");
  EXPECT_EQ(Prompt("{}"), "medium");
  EXPECT_EQ(Prompt(R"({"reasoning_effort": "high"})"), "high");
  EXPECT_THAT(Prompt(R"({"reasoning_effort": "none"})"), testing::HasSubstr("must be 'low'"));
  EXPECT_EQ(Post("/v1/completions", R"({"prompt": "p", "reasoning_effort": "low"})").status, 400);
}

TEST_F(ChatFormatsTest, TheBreakAfterReasoningThatThePromptClosedIsDropped) {
  UseTemplate(kGlm, "<think></think>");
  EXPECT_EQ(Chat("{}", "\nYes")["content"], "Yes");
}

}  // namespace
}  // namespace shoal
