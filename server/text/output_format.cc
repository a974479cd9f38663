#include "server/text/output_format.h"

#include <algorithm>

#include "absl/strings/match.h"
#include "absl/strings/str_split.h"
#include "server/text/harmony.h"

namespace shoal {
namespace {

constexpr CallTags kQwenTags = {.name_opener = "<function=",
                                .name_closer = ">",
                                .key_opener = "<parameter=",
                                .value_opener = ">",
                                .value_closer = "</parameter>",
                                .value_padding = "\n",
                                .end = "</function>",
                                .grammar_style = "qwen_xml"};

constexpr CallTags kGlmTags = {.key_opener = "<arg_key>",
                               .key_closer = "</arg_key>",
                               .value_opener = "<arg_value>",
                               .value_closer = "</arg_value>",
                               .end = "</tool_call>",
                               .grammar_style = "glm_xml"};

constexpr CallTags kDsmlTags = {.name_opener = "<｜DSML｜invoke name=\"",
                                .name_closer = "\">",
                                .key_opener = "<｜DSML｜parameter name=\"",
                                .key_closer = "\" string=\"",
                                .value_opener = "\">",
                                .value_closer = "</｜DSML｜parameter>",
                                .end = "</｜DSML｜invoke>",
                                .grammar_style = "deepseek_xml",
                                .string_flag = "true",
                                .json_flag = "false",
                                .share_opener = true};

constexpr CallSection kDeepSeekV3Section = {"<｜tool▁call▁begin｜>function<｜tool▁sep｜>",
                                            "\n```json\n", "\n```<｜tool▁call▁end｜>"};
constexpr CallSection kDeepSeekV31Section = {"<｜tool▁call▁begin｜>", "<｜tool▁sep｜>",
                                             "<｜tool▁call▁end｜>"};
constexpr CallSection kKimiSection = {"<|tool_call_begin|>", "<|tool_call_argument_begin|>",
                                      "<|tool_call_end|>", /*numbered=*/true};

constexpr CallFormat DeepSeekCalls(std::string_view sign, const CallSection& section,
                                   std::string_view padding) {
  return {.spellings = {"<｜tool▁calls▁begin｜>"},
          .sign = sign,
          .section = &section,
          .closer = "<｜tool▁calls▁end｜>",
          .padding = padding,
          .inner_markers = "<｜tool▁call▁begin｜> <｜tool▁sep｜> <｜tool▁call▁end｜>"};
}

// The first that fits is taken.
constexpr CallFormat kCallFormats[] = {
    // Granite 3.
    {.spellings = {"<|tool_call|>", "<tool_call>"}},
    // Qwen 3 Coder.
    {.spellings = {"<tool_call>"},
     .sign = kQwenTags.name_opener,
     .tags = &kQwenTags,
     .closer = "</tool_call>",
     .padding = "\n"},
    // GLM 4.5 and later.
    {.spellings = {"<tool_call>"},
     .sign = kGlmTags.key_opener,
     .tags = &kGlmTags,
     .padding = "\n",
     .inner_markers = "<arg_key> </arg_key> <arg_value> </arg_value> </tool_call>"},
    // Hermes, Qwen 2.5 and 3, Granite 4.
    {.spellings = {"<tool_call>"}, .closer = "</tool_call>", .padding = "\n"},
    // Mistral, whose templates refuse any other kind of id.
    {.spellings = {"[TOOL_CALLS]"}, .padding = " ", .id_prefix = "", .id_letters = 9},
    DeepSeekCalls("```json", kDeepSeekV3Section, "\n"),
    DeepSeekCalls("", kDeepSeekV31Section, ""),
    // DeepSeek V4.
    {.spellings = {"<｜DSML｜tool_calls>"},
     .sign = "tool_calls>",
     .stem = "｜DSML｜",
     .lead = "\n\n",
     .tags = &kDsmlTags,
     .closer = "</｜DSML｜tool_calls>",
     .padding = "\n",
     .inner_markers = "｜DSML｜"},
    // Kimi K2.
    {.spellings = {"<|tool_calls_section_begin|>"},
     .section = &kKimiSection,
     .closer = "<|tool_calls_section_end|>",
     .inner_markers = "<|tool_call_begin|> <|tool_call_argument_begin|> <|tool_call_end|>",
     .ends_reasoning = true},
};

constexpr CallFormat kHarmonyCalls;

// With one of these, what follows an opener is not JSON.
constexpr std::string_view kForeignCallMarkers[] = {kQwenTags.name_opener, kGlmTags.key_opener,
                                                    "[ARGS]"};

constexpr ReasoningFormat kReasoningFormats[] = {
    {"<think>", "</think>", kGlmTags.key_opener, "\n"},
    {"<think>", "</think>"},
    {"[THINK]", "[/THINK]"},
};

}  // namespace

std::vector<std::string_view> CallFormat::openers() const {
  return {spellings.begin(), std::ranges::find(spellings, "")};
}

OutputFormat OutputFormat::Of(std::string_view chat_template) {
  const auto written = [&](std::string_view marker) {
    return absl::StrContains(chat_template, marker);
  };
  if (written(harmony::kChannel) && written(harmony::kMessage)) {
    return {.calls = &kHarmonyCalls,
            .harmony = true,
            .markers = {harmony::kStart, harmony::kChannel, harmony::kConstrain, harmony::kMessage,
                        harmony::kEnd}};
  }
  OutputFormat format;
  for (const CallFormat& calls : kCallFormats) {
    if (!written(calls.stem.empty() ? calls.spellings[0] : calls.stem) || !written(calls.sign))
      continue;
    if (calls.tags == nullptr && std::ranges::any_of(kForeignCallMarkers, written)) continue;
    format.calls = &calls;
    format.markers = absl::StrSplit(calls.inner_markers, ' ', absl::SkipEmpty());
    for (const std::string_view opener : calls.openers()) format.markers.push_back(opener);
    if (!calls.closer.empty()) format.markers.push_back(calls.closer);
    break;
  }
  for (const ReasoningFormat& reasoning : kReasoningFormats) {
    if (!written(reasoning.opener) && !written(reasoning.closer)) continue;
    if (!written(reasoning.sign)) continue;
    format.reasoning = &reasoning;
    format.markers.insert(format.markers.end(), {reasoning.opener, reasoning.closer});
    break;
  }
  return format;
}

}  // namespace shoal
