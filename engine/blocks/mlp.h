#pragma once

#include "engine/blocks/model_builder.h"

namespace shoal {

// A gated feed-forward network from the normalised stream to the residual one: a dense layer, or an
// expert that every token goes through.
class Mlp {
 public:
  Mlp(const MlpSpec& spec, ModelBuilder& model);

  void Enqueue(Backend& backend) const;

 private:
  GatedMatMul up_;
  MatMul down_;
  std::optional<std::pair<MatMul, GateRows>> gate_;
};

}  // namespace shoal
