#include "engine/models/architectures.h"
#include "engine/models/decoder.h"
#include "engine/models/qwen_blocks.h"

namespace shoal {

ModelSpec DescribeQwen3Moe(ModelConfig& config) {
  Decoder decoder(config, {.max_positions = 32768,
                           .epsilon = 1e-6,
                           .rope_theta = 1e4,
                           .experts = 128,
                           .top_k = 8,
                           .kv_heads = 4});
  ModelSpec& spec = decoder.spec;
  spec.expert_size = config.Size("moe_intermediate_size", kMaxWidth, 768);
  decoder.attention.query_key_norm = AttentionSpec::QueryKeyNorm::kEachHead;
  if (config.Flag("use_sliding_window")) decoder.attention.window = decoder.Window(config);

  for (int layer = 0; layer < decoder.layers; ++layer) {
    const MoeSpec moe = Decoder::Moe(layer, config.Flag("norm_topk_prob"));
    spec.blocks.insert(spec.blocks.end(),
                       {decoder.Attention(layer), QwenFeedForward(config, layer, 6144, moe)});
  }
  return spec;
}

}  // namespace shoal
