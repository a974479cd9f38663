#include <cmath>

#include "engine/models/architectures.h"
#include "engine/models/decoder.h"

namespace shoal {
namespace {

LatentAttentionSpec ReadLatentAttention(ModelConfig& config, const Decoder& decoder) {
  LatentAttentionSpec attention{
      .heads = decoder.attention.shape.query_heads,
      .query_rank = config.Has("q_lora_rank") ? config.Size("q_lora_rank", kMaxWidth) : 0,
      .latent_size = config.Size("kv_lora_rank", kMaxHeadSize, 512),
      .plain_size = config.Size("qk_nope_head_dim", kMaxHeadSize, 128),
      .rotated_size = config.Size("qk_rope_head_dim", kMaxLatentHeadSize - kMaxHeadSize, 64),
      .value_size = config.Size("v_head_dim", kMaxHeadSize, 128),
      .interleaved = config.Flag("rope_interleave", true)};
  attention.scale = decoder.spec.rotary.sharpening /
                    std::sqrt(static_cast<float>(attention.plain_size + attention.rotated_size));
  if (attention.value_size % 2 != 0) config.Refuse("v_head_dim must be even");
  config.RefuseIfSet("attention_bias");
  config.RefuseIfSet("mlp_bias");
  return attention;
}

ModelSpec DescribeDeepseek(ModelConfig& config, const MoeDefaults& defaults, int experts) {
  Decoder decoder(config, {.max_positions = 4096,
                           .epsilon = 1e-6,
                           .rope_theta = 1e4,
                           .experts = experts,
                           .top_k = 8,
                           .head_size = 64,
                           .head_size_key = "qk_rope_head_dim"});
  decoder.spec.expert_size = config.Size("moe_intermediate_size", kMaxWidth);
  LatentAttentionSpec attention = ReadLatentAttention(config, decoder);
  for (int layer = 0; layer < decoder.layers; ++layer) {
    attention.norm = decoder.Attention(layer).norm;
    attention.prefix = decoder.Attention(layer).prefix;
    decoder.spec.blocks.insert(decoder.spec.blocks.end(),
                               {attention, decoder.FeedForward(config, layer, defaults)});
  }
  return decoder.spec;
}

}  // namespace

ModelSpec DescribeDeepseekV2(ModelConfig& config) {
  return DescribeDeepseek(config, {.shared_experts = 2}, /*experts=*/64);
}

ModelSpec DescribeDeepseekV3(ModelConfig& config) {
  return DescribeDeepseek(config,
                          {.rule = {.scoring = RouteRule::Scoring::kSigmoid,
                                    .renormalize = true,
                                    .groups = 8,
                                    .best_groups = 4},
                           .scale = 2.5,
                           .dense_layers = 3},
                          /*experts=*/256);
}

ModelSpec DescribeKimiK25(ModelConfig& config) {
  ModelConfig text = config.Object("text_config");
  ModelSpec spec = DescribeDeepseekV3(text);
  spec.renames = {{"model.", "language_model.model."}, {"lm_head", "language_model.lm_head"}};
  for (SkippedPart& part : spec.skipped) part.prefix.insert(0, "language_model.");
  for (const char* prefix : {"vision_tower.", "mm_projector."})
    spec.skipped.push_back({prefix, std::string(kVisionTower)});
  return spec;
}

}  // namespace shoal
