#include <algorithm>

#include "engine/models/architectures.h"
#include "engine/models/decoder.h"
#include "engine/models/rotary.h"

namespace shoal {
namespace {

SparseAttentionSpec ReadSparseAttention(ModelConfig& config, const Decoder& decoder) {
  const SparseAttentionSpec attention{
      .heads = decoder.attention.shape.query_heads,
      .head_size = config.Size("head_dim", kMaxHeadSize, 512),
      .query_rank = config.Size("q_lora_rank", kMaxWidth),
      .output_groups = config.Size("o_groups", decoder.attention.shape.query_heads),
      .output_rank = config.Size("o_lora_rank", 1 << 14),
      .window = config.Size("sliding_window", 1 << 12, 128),
      .index_heads = config.Size("index_n_heads", kMaxIndexHeads, 64),
      .index_size = config.Size("index_head_dim", kMaxIndexSize, 128),
      .most_chosen = config.Size("index_topk", 1 << 14)};
  if ((attention.head_size | attention.index_size | attention.output_rank) % 2 != 0)
    config.Refuse("head_dim, index_head_dim and o_lora_rank must be even");
  if (attention.heads % attention.output_groups != 0)
    config.Refuse("num_attention_heads must be a multiple of o_groups");
  if (decoder.attention.shape.head_size > std::min(attention.head_size, attention.index_size))
    config.Refuse("qk_rope_head_dim must not exceed head_dim or index_head_dim");
  config.RefuseIfSet("attention_bias");
  config.RefuseIfSet("mlp_bias");
  return attention;
}

}  // namespace

ModelSpec DescribeDeepseekV4(ModelConfig& config) {
  Decoder decoder(config, {.max_positions = 1 << 20,
                           .epsilon = 1e-6,
                           .rope_theta = 1e4,
                           .experts = 256,
                           .top_k = 6,
                           .kv_heads = 1,
                           .head_size = 64,
                           .head_size_key = "qk_rope_head_dim"});
  ModelSpec& spec = decoder.spec;
  spec.expert_size = config.Size("moe_intermediate_size", kMaxWidth);
  spec.activation.limit = static_cast<float>(config.Positive("swiglu_limit", 10));
  spec.streams = {.count = config.Size("hc_mult", kMaxResidualStreams, 4),
                  .balancing_rounds = config.Size("hc_sinkhorn_iters", 1000, 20),
                  .epsilon = static_cast<float>(config.Positive("hc_eps", 1e-6))};
  ReadTwoRotaries(config, decoder.attention.shape.head_size, spec);
  spec.renames = {{"model.embed_tokens", "embed"},
                  {"model.", ""},
                  {"lm_head", "head"},
                  {"post_attention_layernorm", "ffn_norm"},
                  {".mlp.", ".ffn."},
                  {"gate_proj", "w1"},
                  {"down_proj", "w2"},
                  {"up_proj", "w3"},
                  {"e_score_correction_bias", "bias"}};
  spec.never_coded = {"compressor", "weights_proj"};
  spec.skipped.push_back({"mtp.", std::string(kPredictionLayers)});

  SparseAttentionSpec attention = ReadSparseAttention(config, decoder);
  const std::vector<int> ratios = config.Integers("compress_ratios");
  const MoeDefaults routing{
      .rule = {.scoring = RouteRule::Scoring::kRootOfSoftplus, .renormalize = true}, .scale = 1.5};
  for (int layer = 0; layer < decoder.layers; ++layer) {
    attention.norm = Decoder::Name(layer, "attn_norm.weight");
    attention.prefix = Decoder::Name(layer, "attn");
    attention.ratio = layer < std::ssize(ratios) ? ratios[layer] : -1;
    attention.indexed = attention.ratio == 4;
    if (attention.ratio != 0 && !attention.indexed && attention.ratio != 128)
      config.Refuse("compress_ratios must give each layer 0, 4 or 128");
    BlockSpec experts = decoder.FeedForward(config, layer, routing);
    auto* const moe = std::get_if<MoeSpec>(&experts);
    if (moe != nullptr && layer < config.Count("num_hash_layers", kMaxWidth, 3)) {
      moe->ranking_bias.clear();
      moe->table = Decoder::Name(layer, "mlp.gate.tid2eid");
    }
    spec.blocks.insert(spec.blocks.end(), {StreamsSpec{Decoder::Name(layer, "hc_attn")}, attention,
                                           StreamsSpec{Decoder::Name(layer, "hc_ffn")}, experts});
  }
  spec.blocks.emplace_back(StreamsSpec{"hc_head", /*last=*/true});
  return spec;
}

}  // namespace shoal
