#pragma once

#include "engine/models/config.h"
#include "engine/models/spec.h"

namespace shoal {

// Sets `spec.rotary`, and raises `spec.max_positions` if the scaling extends the context.
void ReadRotary(ModelConfig& config, int head_size, double default_theta, double default_share,
                ModelSpec& spec);

// For DeepSeek V4, where only layers with summaries are scaled, and have a base of their own.
void ReadTwoRotaries(ModelConfig& config, int rotated, ModelSpec& spec);

}  // namespace shoal
