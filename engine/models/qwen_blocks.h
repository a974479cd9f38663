// What the Qwen families have in common. Sizes are those to take if config.json is silent.
#pragma once

#include "engine/models/config.h"
#include "engine/models/spec.h"

namespace shoal {

// `moe`, unless the layer is dense.
BlockSpec QwenFeedForward(ModelConfig& config, int layer, int dense_size, const MoeSpec& moe);

// Experts beside a shared one, which has a gate.
MoeSpec QwenSharedMoe(ModelConfig& config, int layer, bool renormalize, int shared_size);

}  // namespace shoal
