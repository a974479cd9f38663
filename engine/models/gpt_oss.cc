#include "engine/models/architectures.h"
#include "engine/models/decoder.h"

namespace shoal {

ModelSpec DescribeGptOss(ModelConfig& config) {
  Decoder decoder(config, {.max_positions = 131072,
                           .epsilon = 1e-5,
                           .rope_theta = 1.5e5,
                           .experts = 128,
                           .top_k = 4,
                           .kv_heads = 8,
                           .head_size = 64});
  if (!config.Has("rope_scaling") && !config.Has("rope_parameters"))
    config.Refuse("rope_scaling must be given");
  ModelSpec& spec = decoder.spec;
  spec.expert_size = config.Size("intermediate_size", kMaxWidth, 2880);
  spec.expert_biases = true;
  spec.activation = {.sharpness = static_cast<float>(config.Positive("swiglu_alpha", 1.702)),
                     .limit = static_cast<float>(config.Positive("swiglu_limit", 7)),
                     .up_offset = 1};
  decoder.attention.input_bias = decoder.attention.output_bias =
      config.Flag("attention_bias", true);
  decoder.attention.sinks = true;

  for (int layer = 0; layer < decoder.layers; ++layer) {
    AttentionSpec attention = decoder.Attention(layer);
    if (decoder.HasType(config, layer, "sliding_attention", /*otherwise=*/layer % 2 == 0))
      attention.window = decoder.Window(config, 128);
    const MoeSpec moe{.norm = Decoder::Name(layer, "post_attention_layernorm.weight"),
                      .router = {Decoder::Name(layer, "mlp.router.weight")},
                      .router_bias = Decoder::Name(layer, "mlp.router.bias"),
                      .rule = {.renormalize = true},
                      .interleaved = Decoder::Name(layer, "mlp.experts")};
    spec.blocks.insert(spec.blocks.end(), {attention, moe});
  }
  return spec;
}

}  // namespace shoal
