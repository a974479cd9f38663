#include "server/http/unsupported_parameters.h"

#include <string_view>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_split.h"
#include "nlohmann/json.hpp"
#include "server/text/json_file.h"

namespace shoal {
namespace {

struct Unsupported {
  std::string_view harmless;  // The JSON value that asks for nothing.
  std::string_view names;
};

constexpr Unsupported kUnsupported[] = {
    {"null",
     "audio moderation reasoning verbosity web_search_options "
     "allowed_token_ids chat_template prompt_embeds prompt_logprobs structural_tag "
     "thinking_token_budget truncate_prompt_tokens "
     "guided_whitespace_pattern "
     "ebnf json_schema lora_path regex stop_regex max_new_tokens n_predict samplers"},
    {"false", "use_beam_search no_stop_trim"},
    {"true", "spaces_between_special_tokens"},
    {"0",
     "dry_multiplier dynatemp_range mirostat n_probs no_repeat_ngram_size top_a xtc_probability"},
    {"1", "length_penalty num_beams repeat_penalty tfs_z typical_p"},
    {"-1", "top_n_sigma"},
    {R"("")", "grammar suffix"},
    {"[]", "bad_words documents functions logits_processors lora"},
    {"{}", "vllm_xargs"},
    {R"(["text"])", "modalities"},
    {R"("none")", "function_call"},
};

void RejectUnless(Fields& fields, std::string_view name, std::string_view harmless) {
  const Json* value = fields.Find(name);
  if (value == nullptr || *value == *ParseJson(harmless)) return;
  fields.Reject(name,
                harmless == "null" ? "is not supported"
                                   : absl::StrCat("is not supported, other than as ", harmless),
                "unsupported_parameter");
}

}  // namespace

void RejectUnsupportedParameters(Fields& fields) {
  for (const auto& [harmless, names] : kUnsupported) {
    for (const std::string_view name : absl::StrSplit(names, ' ')) {
      RejectUnless(fields, name, harmless);
    }
  }
  RejectUnless(fields, "best_of", absl::StrCat(fields.Int("n", 1).value_or(1)));
}

}  // namespace shoal
