#pragma once

#include "engine/blocks/model_builder.h"

namespace shoal {

// The name of a matrix of the block's first expert, by which its format is known.
std::string FirstExpertTensor(const MoeSpec& spec);

// Declares the weights of each expert of a layer.
void AddExperts(const MoeSpec& spec, int layer, ModelBuilder& model);

}  // namespace shoal
