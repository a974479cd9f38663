#include "engine/models/architectures.h"
#include "engine/models/decoder.h"
#include "engine/models/qwen_blocks.h"

namespace shoal {

ModelSpec DescribeQwen2Moe(ModelConfig& config) {
  Decoder decoder(config, {.max_positions = 32768,
                           .epsilon = 1e-6,
                           .rope_theta = 1e4,
                           .experts = 60,
                           .top_k = 4,
                           .kv_heads = 16});
  ModelSpec& spec = decoder.spec;
  spec.expert_size = config.Size("moe_intermediate_size", kMaxWidth, 1408);
  decoder.attention.input_bias = config.Flag("qkv_bias", true);
  decoder.attention.output_bias = false;

  for (int layer = 0; layer < decoder.layers; ++layer) {
    AttentionSpec attention = decoder.Attention(layer);
    if (config.Flag("use_sliding_window") &&
        decoder.HasType(
            config, layer, "sliding_attention",
            layer % 2 == 0 && layer < config.Count("max_window_layers", kMaxWidth, 28))) {
      attention.window = decoder.Window(config, 4096);
    }
    const MoeSpec moe = QwenSharedMoe(config, layer, config.Flag("norm_topk_prob"), 5632);
    spec.blocks.insert(spec.blocks.end(), {attention, QwenFeedForward(config, layer, 5632, moe)});
  }
  return spec;
}

}  // namespace shoal
