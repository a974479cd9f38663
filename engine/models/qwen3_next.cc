// Qwen3-Next, and Qwen3.5, which differs in its defaults and in how it stores its tensors.
#include "engine/models/architectures.h"
#include "engine/models/decoder.h"
#include "engine/models/qwen_blocks.h"

namespace shoal {
namespace {

DeltaShape ReadDeltaShape(ModelConfig& config) {
  const DeltaShape shape{
      .key_heads = config.Size("linear_num_key_heads", 256, 16),
      .value_heads = config.Size("linear_num_value_heads", 256, 32),
      .key_size = config.Size("linear_key_head_dim", kMaxDeltaHeadSize, 128),
      .value_size = config.Size("linear_value_head_dim", kMaxDeltaHeadSize, 128)};
  if (shape.value_heads % shape.key_heads != 0)
    config.Refuse("linear_num_value_heads must be a multiple of linear_num_key_heads");
  if ((shape.key_size | shape.value_size) % 16 != 0)
    config.Refuse("linear_key_head_dim and linear_value_head_dim must be multiples of 16");
  return shape;
}

// Mostly linear attention.
ModelSpec DescribeQwenHybrid(ModelConfig& config, bool qwen3_next) {
  Decoder decoder(config, {.max_positions = 32768,
                           .epsilon = 1e-6,
                           .rope_theta = 1e4,
                           .experts = qwen3_next ? 512 : 256,
                           .top_k = qwen3_next ? 10 : 8,
                           .kv_heads = 2,
                           .head_size = 256,
                           .rotated_share = 0.25});
  ModelSpec& spec = decoder.spec;
  spec.expert_size = config.Size("moe_intermediate_size", kMaxWidth, 512);
  spec.norms_centred_on_zero = true;
  spec.skipped.push_back({"mtp.", std::string(kPredictionLayers)});
  decoder.attention.query_key_norm = AttentionSpec::QueryKeyNorm::kEachHead;
  decoder.attention.gated = true;
  config.RefuseIfSet("attention_bias");

  DeltaNetSpec linear{.shape = ReadDeltaShape(config),
                      .taps = config.Size("linear_conv_kernel_dim", 16, 4),
                      .grouped = qwen3_next};
  if (linear.taps < 2) config.Refuse("linear_conv_kernel_dim must be at least 2");
  const int interval = config.Size("full_attention_interval", kMaxWidth, 4);
  for (int layer = 0; layer < decoder.layers; ++layer) {
    linear.norm = decoder.Attention(layer).norm;
    linear.prefix = Decoder::Name(layer, "linear_attn");
    if (decoder.HasType(config, layer, "linear_attention", (layer + 1) % interval != 0)) {
      spec.blocks.emplace_back(linear);
    } else {
      spec.blocks.emplace_back(decoder.Attention(layer));
    }
    const MoeSpec moe =
        QwenSharedMoe(config, layer, !qwen3_next || config.Flag("norm_topk_prob", true), 512);
    spec.blocks.push_back(qwen3_next ? QwenFeedForward(config, layer, 5632, moe) : moe);
  }
  return spec;
}

}  // namespace

ModelSpec DescribeQwen3Next(ModelConfig& config) {
  return DescribeQwenHybrid(config, /*qwen3_next=*/true);
}
ModelSpec DescribeQwen35MoeText(ModelConfig& config) {
  return DescribeQwenHybrid(config, /*qwen3_next=*/false);
}

ModelSpec DescribeQwen35Moe(ModelConfig& config) {
  ModelConfig text = config.Object("text_config");
  ModelSpec spec = DescribeQwen35MoeText(text);
  spec.tied_embeddings = config.Flag("tie_word_embeddings", spec.tied_embeddings);
  spec.renames = {{"model.", "model.language_model."}};
  spec.skipped.push_back({"model.visual.", std::string(kVisionTower)});
  return spec;
}

}  // namespace shoal
