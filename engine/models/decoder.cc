#include "engine/models/decoder.h"

#include <algorithm>
#include <cmath>

#include "absl/strings/str_cat.h"
#include "engine/models/rotary.h"

namespace shoal {
namespace {

constexpr int kMaxLayers = 256;
constexpr int kMaxExperts = 1024;
constexpr int kMaxHeads = 256;

AttentionShape ReadAttentionShape(ModelConfig& config, int hidden_size,
                                  const FamilyDefaults& defaults) {
  AttentionShape shape;
  shape.query_heads = config.Size("num_attention_heads", kMaxHeads);
  shape.kv_heads = config.Size("num_key_value_heads", kMaxHeads,
                               defaults.kv_heads > 0 ? defaults.kv_heads : shape.query_heads);
  shape.head_size =
      config.Size(defaults.head_size_key, kMaxHeadSize,
                  defaults.head_size > 0 ? defaults.head_size : hidden_size / shape.query_heads);
  if (shape.query_heads % shape.kv_heads != 0) {
    config.Refuse("num_attention_heads must be a multiple of num_key_value_heads");
  }
  if (shape.head_size % 2 != 0)
    config.Refuse(absl::StrCat(defaults.head_size_key, " must be even"));
  return shape;
}

std::string_view ExpertCountKey(const ModelConfig& config) {
  for (const std::string_view key : {"n_routed_experts", "num_experts"}) {
    if (config.Has(key)) return key;
  }
  return "num_local_experts";
}

RouteRule ReadRouteRule(ModelConfig& config, const ModelSpec& spec, RouteRule rule) {
  constexpr const char* kScorings[] = {"softmax", "sigmoid", "sqrtsoftplus"};
  const std::string scoring = kScorings[static_cast<int>(rule.scoring)];
  if (config.Text("scoring_func", scoring) != scoring)
    config.Refuse(absl::StrCat("scoring_func must be ", scoring, " for this model_type"));
  if (!rule.softmax()) {
    rule.renormalize = config.Flag("norm_topk_prob", rule.renormalize);
  } else if (const std::string method = config.Text("topk_method", "greedy"); method == "greedy") {
    return rule;
  } else if (method != "group_limited_greedy") {
    config.Refuse(absl::StrCat("the topk_method '", method, "' is not supported"));
  }
  rule.groups = config.Size("n_group", kMaxRouteGroups, rule.groups);
  rule.best_groups = config.Size("topk_group", rule.groups, rule.best_groups);
  const int group_size = spec.experts / rule.groups;
  if (spec.experts % rule.groups != 0 || group_size < 2 ||
      group_size * rule.best_groups < spec.top_k) {
    config.Refuse(
        "n_group must divide the experts into groups of two or more, and topk_group of those "
        "must hold num_experts_per_tok");
  }
  return rule;
}

}  // namespace

Decoder::Decoder(ModelConfig& config, const FamilyDefaults& defaults) {
  if (const std::string activation = config.Text("hidden_act", "silu"); activation != "silu") {
    config.Refuse(absl::StrCat("the hidden_act '", activation, "' is not supported; silu is"));
  }
  layers = config.Size("num_hidden_layers", kMaxLayers);
  spec.vocab_size = config.Size("vocab_size", 1 << 22);
  spec.hidden_size = config.Size("hidden_size", kMaxWidth);
  spec.max_positions = config.Size("max_position_embeddings", 1 << 24, defaults.max_positions);
  spec.epsilon = static_cast<float>(config.Positive("rms_norm_eps", defaults.epsilon));
  spec.tied_embeddings = config.Flag("tie_word_embeddings");
  spec.experts = config.Size(ExpertCountKey(config), kMaxExperts, defaults.experts);
  spec.top_k = config.Size("num_experts_per_tok", std::min(spec.experts, kMaxTopK), defaults.top_k);

  attention.shape = ReadAttentionShape(config, spec.hidden_size, defaults);
  attention.scale = 1 / std::sqrt(static_cast<float>(attention.shape.head_size));
  attention.input_bias = attention.output_bias = config.Flag("attention_bias");
  ReadRotary(config, attention.shape.head_size, defaults.rope_theta, defaults.rotated_share, spec);

  // These are numbered on from the model's own layers.
  const int predictors = config.Count("num_nextn_predict_layers", kMaxLayers, 0);
  for (int layer = layers; layer < layers + predictors; ++layer)
    spec.skipped.push_back({Name(layer, ""), std::string(kPredictionLayers)});
}

AttentionSpec Decoder::Attention(int layer) const {
  AttentionSpec block = attention;
  block.norm = Name(layer, "input_layernorm.weight");
  block.prefix = Name(layer, "self_attn");
  return block;
}

MlpSpec Decoder::Mlp(int layer, int intermediate_size) {
  return {Name(layer, "post_attention_layernorm.weight"), Name(layer, "mlp"), intermediate_size};
}

MoeSpec Decoder::Moe(int layer, bool renormalize) {
  return {
      .norm = Name(layer, "post_attention_layernorm.weight"),
      .router = {Name(layer, "mlp.gate.weight")},
      .rule = {.renormalize = renormalize},
      .separate = {{Name(layer, "mlp.experts"), "gate_proj", "up_proj", "down_proj"}},
      .stacked = {{Name(layer, "mlp.experts.gate_up_proj"), Name(layer, "mlp.experts.down_proj")}}};
}

BlockSpec Decoder::FeedForward(ModelConfig& config, int layer, const MoeDefaults& defaults) const {
  if (config.Size("moe_layer_freq", kMaxLayers, 1) != 1) config.Refuse("moe_layer_freq must be 1");
  if (layer < config.Count("first_k_dense_replace", kMaxLayers, defaults.dense_layers))
    return Mlp(layer, config.Size("intermediate_size", kMaxWidth));

  MoeSpec moe = Moe(layer, /*renormalize=*/false);
  moe.rule = ReadRouteRule(config, spec, defaults.rule);
  if (!moe.rule.softmax()) moe.ranking_bias = Name(layer, "mlp.gate.e_score_correction_bias");
  moe.scale = static_cast<float>(config.Positive("routed_scaling_factor", defaults.scale));
  const int shared =
      config.Count("n_shared_experts", kMaxWidth / spec.expert_size, defaults.shared_experts);
  if (shared > 0) {
    moe.shared = {.prefix = Name(layer, "mlp.shared_experts"),
                  .intermediate_size = shared * spec.expert_size};
  }
  return moe;
}

std::string Decoder::Name(int layer, std::string_view part) {
  return absl::StrCat("model.layers.", layer, ".", part);
}

int Decoder::Window(ModelConfig& config, std::optional<int> otherwise) const {
  const int window = config.Size("sliding_window", 1 << 30, otherwise.value_or(spec.max_positions));
  return window < spec.max_positions ? window : 0;
}

bool Decoder::HasType(ModelConfig& config, int layer, std::string_view type, bool otherwise) const {
  const std::vector<std::string> types = config.Texts("layer_types");
  if (types.empty()) return otherwise;
  const std::string given = std::ssize(types) == layers ? types[layer] : "";
  if (given != type && given != "full_attention")
    config.Refuse(absl::StrCat("layer_types must give each layer ", type, " or full_attention"));
  return given == type;
}

}  // namespace shoal
