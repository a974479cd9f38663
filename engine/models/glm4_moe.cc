#include "engine/models/architectures.h"
#include "engine/models/decoder.h"

namespace shoal {

ModelSpec DescribeGlm4Moe(ModelConfig& config) {
  Decoder decoder(config, {.max_positions = 131072,
                           .epsilon = 1e-5,
                           .rope_theta = 1e4,
                           .experts = 128,
                           .top_k = 8,
                           .kv_heads = 8,
                           .rotated_share = 0.5});
  ModelSpec& spec = decoder.spec;
  spec.expert_size = config.Size("moe_intermediate_size", kMaxWidth, 1408);
  decoder.attention.output_bias = false;
  if (config.Flag("use_qk_norm"))
    decoder.attention.query_key_norm = AttentionSpec::QueryKeyNorm::kEachHead;

  const MoeDefaults defaults{.rule = {.scoring = RouteRule::Scoring::kSigmoid, .renormalize = true},
                             .dense_layers = 1};
  for (int layer = 0; layer < decoder.layers; ++layer) {
    spec.blocks.insert(spec.blocks.end(),
                       {decoder.Attention(layer), decoder.FeedForward(config, layer, defaults)});
  }
  return spec;
}

}  // namespace shoal
