#pragma once

#include <string_view>

#include "absl/status/statusor.h"
#include "engine/models/config.h"
#include "engine/models/spec.h"

namespace shoal {

// From the text of a config.json.
absl::StatusOr<ModelSpec> DescribeModel(std::string_view config_json);

ModelSpec DescribeDeepseekV2(ModelConfig& config);
ModelSpec DescribeDeepseekV3(ModelConfig& config);
ModelSpec DescribeDeepseekV4(ModelConfig& config);
ModelSpec DescribeGlm4Moe(ModelConfig& config);
ModelSpec DescribeGptOss(ModelConfig& config);
ModelSpec DescribeGraniteMoe(ModelConfig& config);
ModelSpec DescribeKimiK25(ModelConfig& config);
ModelSpec DescribeMixtral(ModelConfig& config);
ModelSpec DescribeOlmoe(ModelConfig& config);
ModelSpec DescribeQwen2Moe(ModelConfig& config);
ModelSpec DescribeQwen3Moe(ModelConfig& config);
ModelSpec DescribeQwen3Next(ModelConfig& config);
ModelSpec DescribeQwen35Moe(ModelConfig& config);
ModelSpec DescribeQwen35MoeText(ModelConfig& config);

}  // namespace shoal
