#pragma once

#include "engine/models/config.h"
#include "engine/models/spec.h"

namespace shoal {

// Sets `spec.rotary`, and raises `spec.max_positions` if the scaling extends the context.
void ReadRotary(ModelConfig& config, int head_size, double default_theta, double default_share, ModelSpec& spec);

}  // namespace shoal
