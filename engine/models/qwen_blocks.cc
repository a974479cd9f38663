#include "engine/models/qwen_blocks.h"

#include "absl/algorithm/container.h"
#include "engine/models/decoder.h"

namespace shoal {

BlockSpec QwenFeedForward(ModelConfig& config, int layer, int dense_size, const MoeSpec& moe) {
  const bool sparse = (layer + 1) % config.Size("decoder_sparse_step", kMaxWidth, 1) == 0 &&
                      !absl::c_linear_search(config.Integers("mlp_only_layers"), layer);
  if (sparse) return moe;
  return Decoder::Mlp(layer, config.Size("intermediate_size", kMaxWidth, dense_size));
}

MoeSpec QwenSharedMoe(ModelConfig& config, int layer, bool renormalize, int shared_size) {
  MoeSpec moe = Decoder::Moe(layer, renormalize);
  moe.shared = {
      .prefix = Decoder::Name(layer, "mlp.shared_expert"),
      .intermediate_size = config.Size("shared_expert_intermediate_size", kMaxWidth, shared_size),
      .gate = Decoder::Name(layer, "mlp.shared_expert_gate.weight")};
  return moe;
}

}  // namespace shoal
