#include "engine/models/architectures.h"

#include <algorithm>

#include "absl/status/status_macros.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "absl/strings/str_replace.h"
#include "engine/models/coding.h"

namespace shoal {
namespace {

struct Architecture {
  std::string_view model_type;
  ModelSpec (*describe)(ModelConfig&);
};

constexpr Architecture kArchitectures[] = {
    {"deepseek_v2", DescribeDeepseekV2},
    {"deepseek_v3", DescribeDeepseekV3},
    {"deepseek_v4", DescribeDeepseekV4},
    {"glm4_moe", DescribeGlm4Moe},
    {"gpt_oss", DescribeGptOss},
    {"granitemoe", DescribeGraniteMoe},
    {"kimi_k2", DescribeDeepseekV3},
    {"kimi_k25", DescribeKimiK25},
    {"mixtral", DescribeMixtral},
    {"olmoe", DescribeOlmoe},
    {"qwen2_moe", DescribeQwen2Moe},
    {"qwen3_5_moe", DescribeQwen35Moe},
    {"qwen3_5_moe_text", DescribeQwen35MoeText},
    {"qwen3_moe", DescribeQwen3Moe},
    {"qwen3_next", DescribeQwen3Next},
};

}  // namespace

absl::StatusOr<ModelSpec> DescribeModel(std::string_view config_json) {
  ABSL_ASSIGN_OR_RETURN(ModelConfig config, ModelConfig::Parse(config_json));
  const std::string type = config.Text("model_type");
  const auto* architecture = std::ranges::find(kArchitectures, type, &Architecture::model_type);
  if (architecture == std::end(kArchitectures)) {
    return absl::UnimplementedError(absl::StrCat(
        "config.json: the model_type '", type, "' is not supported; these are: ",
        absl::StrJoin(kArchitectures, ", ",
                      [](std::string* out, const Architecture& a) { *out += a.model_type; })));
  }
  ModelSpec spec = architecture->describe(config);
  ModelConfig owner = config.Has("quantization_config") ? config : config.Object("text_config");
  spec.published_format = [coding = Coding(owner, spec.never_coded),
                           renames = spec.renames](const std::string& tensor) {
    return coding.FormatOf(absl::StrReplaceAll(tensor, renames));
  };
  if (std::ranges::none_of(spec.blocks, [](const BlockSpec& block) {
        return std::holds_alternative<MoeSpec>(block);
      })) {
    config.Refuse("no layer has experts");
  }
  ABSL_RETURN_IF_ERROR(config.status());
  return spec;
}

}  // namespace shoal
