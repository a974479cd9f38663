#include "server/text/output_parser.h"

#include <string>

#include "absl/strings/str_cat.h"
#include "gtest/gtest.h"
#include "nlohmann/json.hpp"

namespace shoal {
namespace {

OutputRules RulesOf(std::string_view chat_template) {
  const OutputFormat format = OutputFormat::Of(chat_template);
  return {.calls = format.calls, .reasoning = format.reasoning, .harmony = format.harmony};
}

OutputRules Hermes() { return RulesOf("<tool_call></tool_call></think>"); }

// Reads "reasoning|content|name arguments|…", and ends in "!" if the calls are whole.
std::string ParsedInPieces(const OutputRules& rules, std::string_view text, size_t first,
                           size_t others) {
  const auto parser = OutputParser::For(rules);
  MessageDelta message;
  for (size_t size = first; !text.empty(); size = others) {
    const std::string_view piece = text.substr(0, size);
    parser->Push(piece, message);
    text.remove_prefix(piece.size());
  }
  parser->Finish(message);
  std::string result = absl::StrCat(message.reasoning, "|", message.content);
  for (const CallDelta& call : message.calls) {
    EXPECT_EQ(call.index, &call - message.calls.data());
    absl::StrAppend(&result, "|", call.name.value_or("?"), " ", call.arguments);
  }
  return parser->made_calls() ? result + "!" : result;
}

// Checks that every split gives the same.
std::string Parsed(const OutputRules& rules, std::string_view text) {
  std::string bytewise = ParsedInPieces(rules, text, 1, 1);
  for (size_t cut = 0; cut < text.size(); ++cut) {
    EXPECT_EQ(ParsedInPieces(rules, text, cut, text.size()), bytewise) << "cut at " << cut;
  }
  return bytewise;
}

TEST(OutputParser, ReadsEachFamilysCalls) {
  EXPECT_EQ(Parsed(Hermes(),
                   "<think>\nHm.\n</think>\n\nSure.\n<tool_call>\n"
                   R"({"name": "f", "arguments": {"a": "}</tool_call>\""}})"
                   "\n</tool_call>\n<tool_call>\n"
                   R"({"name": "g", "arguments": {}})"
                   "\n</tool_call>"),
            R"(Hm.|Sure.|f {"a": "}</tool_call>\""}|g {}!)");
  const std::string calls = R"([{"name": "f", "arguments": {"a": [1]}, "id": 7}, {"name": "g"}])";
  constexpr std::string_view kExpected = R"(||f {"a": [1]}|g {}!)";
  EXPECT_EQ(Parsed(RulesOf("<|tool_call|>"), "<|tool_call|>" + calls), kExpected);
  EXPECT_EQ(Parsed(RulesOf("<|tool_call|>"), "<tool_call>" + calls), kExpected);
  EXPECT_EQ(Parsed(RulesOf("[TOOL_CALLS]"), "[TOOL_CALLS] " + calls), kExpected);
}

TEST(OutputParser, TheSchemaSaysWhatATaggedValueIs) {
  OutputRules rules = RulesOf("<tool_call><function=");
  const auto value_of = [&](std::string_view schema, std::string_view text) {
    rules.schemas =
        std::make_shared<nlohmann::ordered_json>(nlohmann::ordered_json::parse(absl::StrCat(
            R"({"f": {"$defs": {"e": {"enum": ["1"]}}, "properties": {"a": )", schema, "}}}")));
    return Parsed(rules, absl::StrCat("<tool_call>\n<function=f>\n<parameter=a>\n", text,
                                      "\n</parameter>\n</function>\n</tool_call>"));
  };
  constexpr std::string_view kOptional = R"({"anyOf": [{"type": "string"}, {"type": "null"}]})";
  constexpr std::string_view kCases[][3] = {
      {R"({"type": "string"})", "12", R"("12")"},
      {R"({"type": "string"})", "", R"("")"},
      {R"({"type": "string"})", "\n \"é\"\n</param\\\n", R"("\n \"é\"\n</param\\\n")"},
      {R"({"type": "integer"})", " 12", "12"},
      {R"({"type": "integer"})", "many", R"("many")"},
      {R"({"type": "boolean"})", "True", "true"},
      {R"({"type": "array"})", "[1, 2]", "[1,2]"},
      {kOptional, " 12", R"(" 12")"},
      {kOptional, "null", "null"},
      {R"({"$ref": "#/$defs/e"})", " 1", R"("1")"},
      {R"({"$ref": "#/properties/a"})", "1", "1"},
  };
  for (const auto& [schema, text, json] : kCases) {
    EXPECT_EQ(value_of(schema, text), absl::StrCat(R"(||f {"a": )", json, "}!")) << schema;
  }
}

TEST(OutputParser, ReadsSeveralTaggedCalls) {
  const OutputRules rules = RulesOf("<tool_call><function=");
  EXPECT_EQ(Parsed(rules,
                   "Sure.\n\n<tool_call>\n<function=f>\n</function>\n</tool_call>\n<tool_call>"
                   "<function=g><parameter=a>1</parameter><parameter=b>x</parameter></function>"),
            R"(|Sure.|f {}|g {"a": 1, "b": "x"}!)");
  EXPECT_EQ(Parsed(rules, "<tool_call><function=f><parameter=a>1"), R"(||f {"a": )");
  EXPECT_EQ(Parsed(rules, "<tool_call> <fun"), "|<tool_call> <fun");
}

TEST(OutputParser, TakesArgumentsFirstOrAsAString) {
  EXPECT_EQ(Parsed(Hermes(), R"(<tool_call>{"arguments": {"name": 1}, "name": "f"}</tool_call>)"),
            R"(||f {"name": 1}!)");
  EXPECT_EQ(Parsed(Hermes(), R"(<tool_call>{"name": "f", "parameters": "{\"a\": 1}"})"),
            R"(||f {"a": 1}!)");
}

TEST(OutputParser, WhatIsNoCallStaysContent) {
  for (const char* text : {"a <tool_call> is a tag", "<tool_call>{\"name\": 1}", "x <tool_",
                           " <thi", "<tool_call>{\"na", "<tool_call>{}", "a <think> b </think> "}) {
    EXPECT_EQ(Parsed(Hermes(), text), absl::StrCat("|", text));
  }
  EXPECT_EQ(Parsed(Hermes(), R"(<think><tool_call>{"name": "f"})"), R"(<tool_call>{"name": "f"}|)");
  OutputRules rules = Hermes();
  rules.shaped_content = true;
  EXPECT_EQ(Parsed(rules, R"(a<tool_call>{"name": "f"})"), R"(|a<tool_call>{"name": "f"})");
}

TEST(OutputParser, ACallThatIsCutShortIsNotWhole) {
  EXPECT_EQ(Parsed(Hermes(), R"(<tool_call>{"name": "f", "arguments": {"a": )"), R"(||f {"a": )");
}

TEST(OutputParser, TheTemplateMayOpenTheReasoning) {
  OutputRules rules = Hermes();
  rules.starts_reasoning = true;
  EXPECT_EQ(Parsed(rules, "Hm.\n</think>\n\nYes"), "Hm.|Yes");
  EXPECT_EQ(Parsed(rules, "Hm.</thi"), "Hm.</thi|");
}

TEST(OutputParser, PassesArgumentsOnAsTheyCome) {
  const auto parser = OutputParser::For(Hermes());
  MessageDelta first;
  parser->Push(R"(<tool_call>{"name": "f", "arguments": {"a)", first);
  EXPECT_EQ(first.calls, (std::vector<CallDelta>{{0, "f", "{\"a"}}));
  MessageDelta second;
  parser->Push("\": 1", second);
  EXPECT_EQ(second.calls, (std::vector<CallDelta>{{0, std::nullopt, "\": 1"}}));
}

TEST(OutputParser, ReadsDeepSeeksSections) {
  const auto section = [](std::string_view calls) {
    return absl::StrCat("Sure.<｜tool▁calls▁begin｜>", calls, "<｜tool▁calls▁end｜>");
  };
  constexpr std::string_view kExpected = R"(|Sure.|f {"a": "```<｜tool▁call▁end｜>"}|g {}!)";
  EXPECT_EQ(
      Parsed(
          RulesOf("<｜tool▁calls▁begin｜>```json"),
          section(
              "<｜tool▁call▁begin｜>function<｜tool▁sep｜>f\n```json\n"
              R"({"a": "```<｜tool▁call▁end｜>"})"
              "\n```<｜tool▁call▁end｜>\n"
              "<｜tool▁call▁begin｜>function<｜tool▁sep｜>g\n```json\n{}\n```<｜tool▁call▁end｜>")),
      kExpected);
  EXPECT_EQ(
      Parsed(RulesOf("<｜tool▁calls▁begin｜>"),
             section(R"(<｜tool▁call▁begin｜>f<｜tool▁sep｜>{"a": "```<｜tool▁call▁end｜>"})"
                     "<｜tool▁call▁end｜><｜tool▁call▁begin｜>g<｜tool▁sep｜><｜tool▁call▁end｜>")),
      kExpected);
}

TEST(OutputParser, ReadsKimisSections) {
  const OutputRules rules = RulesOf("<|tool_calls_section_begin|><think>");
  const std::string opener = "<|tool_calls_section_begin|>";
  const auto call = [](std::string_view id, std::string_view arguments) {
    return absl::StrCat(" <|tool_call_begin|> ", id, " <|tool_call_argument_begin|> ", arguments);
  };
  const std::string end = " <|tool_call_end|>\n";
  EXPECT_EQ(Parsed(rules, "<think>Hm." + opener + call("functions.a.b:c:12", "{ }") + end +
                              call("g", R"({"a": [1)") + end + "<|tool_calls_section_end|> Done."),
            R"(Hm.|Done.|a.b:c { }|g {"a": [1 !)");
  EXPECT_EQ(Parsed(rules, opener + call("functions.f:0", "{}") + end), "||f {}!");
  EXPECT_EQ(Parsed(rules, opener + call("functions.f:0", R"({"a)")), R"(||f {"a)");
  for (const std::string& text : {opener + " is a marker", opener + "<|tool_calls_section_end|>",
                                  opener + call("functions.:0", "{}")}) {
    EXPECT_EQ(Parsed(rules, text), "|" + text);
  }
}

TEST(OutputParser, ReadsGlmsTags) {
  OutputRules rules = RulesOf("<tool_call><arg_key><think>");
  rules.schemas = std::make_shared<nlohmann::ordered_json>(
      nlohmann::ordered_json::parse(R"({"f": {"properties": {"a": {"type": "string"}}}})"));
  EXPECT_EQ(Parsed(rules,
                   "\n<think>Hm.</think>\nSure.\n<tool_call>f\n<arg_key>a</arg_key>\n"
                   "<arg_value>\n1 < 2\n</arg_value>\n<arg_key>b</arg_key>\n"
                   "<arg_value>[1, 2]</arg_value>\n</tool_call>\n<tool_call>g\n</tool_call>"),
            R"(Hm.|Sure.|f {"a": "\n1 < 2\n", "b": [1,2]}|g {}!)");
  EXPECT_EQ(Parsed(rules, "<tool_call>f<arg_key>a</arg_key><arg_value>7</arg_value></tool_call>"),
            R"(||f {"a": "7"}!)");
  EXPECT_EQ(Parsed(rules, "<tool_call>f\n<arg_key>a</arg_key>\n<arg_value>x"), R"(||f {"a": "x)");
  for (const char* text :
       {"a <tool_call> is\na tag", "<tool_call></tool_call>", "<tool_call>f<b>"}) {
    EXPECT_EQ(Parsed(rules, text), absl::StrCat("|", text));
  }
}

TEST(OutputParser, ReadsDsml) {
  const OutputRules rules = RulesOf("'<' + '｜DSML｜' + 'tool_calls>' <think>");
  const std::string opener = "\n\n<｜DSML｜tool_calls>\n";
  const std::string closer = "</｜DSML｜tool_calls>";
  const auto call = [](std::string_view name, std::string_view parameters) {
    return absl::StrCat("<｜DSML｜invoke name=\"", name, "\">\n", parameters,
                        "\n</｜DSML｜invoke>\n");
  };
  const auto parameter = [](std::string_view flag, std::string_view value) {
    return absl::StrCat(R"(<｜DSML｜parameter name="a)", flag, "\">", value,
                        "</｜DSML｜parameter>");
  };
  constexpr std::string_view kString = R"(" string="true)";
  constexpr std::string_view kJson = R"(" string="false)";
  constexpr std::string_view kCases[][3] = {
      {kString, "12", R"("12")"},
      {kString, "", R"("")"},
      {kString, "\n \">é</｜DSML｜invoke>\n", R"("\n \">é</｜DSML｜invoke>\n")"},
      {kJson, " [1, null]", "[1,null]"},
      {kJson, R"("x")", R"("x")"},
      {kJson, "many", R"("many")"},
      {"", "12", "12"},
  };
  for (const auto& [flag, text, json] : kCases) {
    const std::string f = call("f", parameter(flag, text));
    EXPECT_EQ(
        Parsed(rules, absl::StrCat("<think>Hm.</think>Sure.", opener, f, call("g", ""), f, closer)),
        absl::StrCat(R"(Hm.|Sure.|f {"a": )", json, R"(}|g {}|f {"a": )", json, "}!"));
  }
  EXPECT_EQ(Parsed(rules, opener + call("f", "")), "||f {}!");
  EXPECT_EQ(Parsed(rules, opener + call("f", "") + closer + "\nDone."), "|Done.|f {}!");
  EXPECT_EQ(Parsed(rules, opener + call("f", "") + R"(<｜DSML｜invoke name="g">)"), "||f {}|g {");
  for (const std::string& text : {opener + "is a tag", opener + closer, opener + call("", "")}) {
    EXPECT_EQ(Parsed(rules, text), "|" + text);
  }
}

OutputRules Harmony() { return RulesOf("<|channel|><|message|>"); }

TEST(OutputParser, SortsHarmonysMessagesByChannel) {
  EXPECT_EQ(Parsed(Harmony(),
                   "<|channel|>analysis<|message|>Hm.<|end|>"
                   "<|start|>assistant<|channel|>analysis to=python<|message|>1 <| 2<|call|>"
                   "<|start|>assistant<|channel|>commentary<|message|>Wait."
                   "<|start|>assistant<|channel|>final<|message|> Yes <|return|>"),
            "Hm.\n1 <| 2|Wait.\n Yes ");
  EXPECT_EQ(Parsed(Harmony(), "<|channel|>analysis<|message|>Hm.<|end|><|start|>assi"), "Hm.|");
  for (const char* text : {"No header.", "to", "<|é"}) {
    EXPECT_EQ(Parsed(Harmony(), text), absl::StrCat("|", text));
  }
}

TEST(OutputParser, FindsHarmonysRecipientAnywhereInTheHeader) {
  for (const std::string header :
       {"<|channel|>commentary to=functions.f <|constrain|>json",
        "<|channel|>commentary to=functions.f<|constrain|>json",
        " to=functions.f<|channel|>commentary json", "<|channel|>analysis to=functions.f",
        "<|channel|>commentary to=f"}) {
    EXPECT_EQ(Parsed(Harmony(), header + R"(<|message|>{"a": "<|end|>"})"),
              R"(||f {"a": "<|end|>"}!)");
    EXPECT_EQ(Parsed(Harmony(), header + "<|message|><|call|>"), "||f {}!");
    EXPECT_EQ(Parsed(Harmony(), header + R"(<|message|>{"a": )"), R"(||f {"a": )");
  }
  OutputRules without_tools = Harmony();
  without_tools.calls = nullptr;
  EXPECT_EQ(Parsed(without_tools, " to=functions.f<|channel|>commentary<|message|>{}"), "|{}");
}

TEST(OutputParser, HarmonysMarkersMayStandInShapedContent) {
  OutputRules rules = Harmony();
  rules.shaped_content = true;
  EXPECT_EQ(Parsed(rules, R"(<|channel|>final<|message|>"<|end|>")"), R"(|"<|end|>")");
}

TEST(OutputFormat, AnUnknownFormatIsNotGuessed) {
  EXPECT_EQ(OutputFormat::Of("{{ tools }}").calls, nullptr);
  EXPECT_EQ(OutputFormat::Of("[TOOL_CALLS]name[ARGS]").calls, nullptr);
  EXPECT_EQ(OutputFormat::Of("<｜DSML｜function_calls> message.tool_calls").calls, nullptr);
  EXPECT_EQ(OutputFormat::Of("<tool_call>").reasoning, nullptr);
}

}  // namespace
}  // namespace shoal
