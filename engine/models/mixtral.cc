#include "engine/models/architectures.h"
#include "engine/models/decoder.h"

namespace shoal {

ModelSpec DescribeMixtral(ModelConfig& config) {
  Decoder decoder(config, {.max_positions = 131072,
                           .epsilon = 1e-5,
                           .rope_theta = 1e6,
                           .experts = 8,
                           .top_k = 2,
                           .kv_heads = 8});
  ModelSpec& spec = decoder.spec;
  spec.expert_size = config.Size("intermediate_size", kMaxWidth);
  decoder.attention.input_bias = decoder.attention.output_bias = false;
  decoder.attention.window = decoder.Window(config);

  for (int layer = 0; layer < decoder.layers; ++layer) {
    const std::string prefix = Decoder::Name(layer, "block_sparse_moe.");
    MoeSpec moe = Decoder::Moe(layer, /*renormalize=*/true);
    moe.router.insert(moe.router.begin(), prefix + "gate.weight");
    moe.separate = {{prefix + "experts", "w1", "w3", "w2"}};
    spec.blocks.insert(spec.blocks.end(), {decoder.Attention(layer), moe});
  }
  return spec;
}

}  // namespace shoal
