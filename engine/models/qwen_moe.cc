#include "absl/algorithm/container.h"
#include "engine/models/architectures.h"
#include "engine/models/decoder.h"

namespace shoal {
namespace {

BlockSpec QwenFeedForward(ModelConfig& config, int layer, int dense_size, const MoeSpec& moe) {
  const bool sparse = (layer + 1) % config.Size("decoder_sparse_step", kMaxWidth, 1) == 0 &&
                      !absl::c_linear_search(config.Integers("mlp_only_layers"), layer);
  if (sparse) return moe;
  return Decoder::Mlp(layer, config.Size("intermediate_size", kMaxWidth, dense_size));
}

}  // namespace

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
        decoder.Slides(config, layer,
                       layer % 2 == 0 && layer < config.Count("max_window_layers", kMaxWidth, 28))) {
      attention.window = decoder.Window(config, 4096);
    }
    MoeSpec moe = Decoder::Moe(layer, config.Flag("norm_topk_prob"));
    moe.shared = {.prefix = Decoder::Name(layer, "mlp.shared_expert"),
                  .intermediate_size =
                      config.Size("shared_expert_intermediate_size", kMaxWidth, 5632),
                  .gate = Decoder::Name(layer, "mlp.shared_expert_gate.weight")};
    spec.blocks.insert(spec.blocks.end(), {attention, QwenFeedForward(config, layer, 5632, moe)});
  }
  return spec;
}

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
