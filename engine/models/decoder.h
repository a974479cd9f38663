#pragma once

#include <string>
#include <string_view>

#include "engine/models/config.h"
#include "engine/models/spec.h"

namespace shoal {

// Above any published model's widths.
inline constexpr int kMaxWidth = 1 << 17;

inline constexpr std::string_view kPredictionLayers = "multi-token-prediction layers";
inline constexpr std::string_view kVisionTower = "vision tower";

// What transformers assumes for a family when config.json is silent.
struct FamilyDefaults {
  int max_positions;
  double epsilon;
  double rope_theta;
  int experts;
  int top_k;
  int kv_heads = 0;   // 0 for as many as query heads.
  int head_size = 0;  // 0 for an equal share of the hidden size.
  std::string_view head_size_key = "head_dim";
  double rotated_share = 1;
};

// The same, for families that route as DeepSeek does.
struct MoeDefaults {
  RouteRule rule;
  double scale = 1;
  int dense_layers = 0;
  int shared_experts = 1;
};

// What Llama's descendants have in common. A family adjusts this and lists its blocks.
class Decoder {
 public:
  Decoder(ModelConfig& config, const FamilyDefaults& defaults);

  // Blocks with the usual names.
  AttentionSpec Attention(int layer) const;
  static MlpSpec Mlp(int layer, int intermediate_size);
  static MoeSpec Moe(int layer, bool renormalize);
  // Dense in the first layers, and then experts beside a shared one.
  BlockSpec FeedForward(ModelConfig& config, int layer, const MoeDefaults& defaults) const;

  static std::string Name(int layer, std::string_view part);

  // The sliding_window, or 0 if there is none or no context is longer.
  int Window(ModelConfig& config, std::optional<int> otherwise = std::nullopt) const;
  // Whether layer_types gives the layer this type, and not full attention.
  bool HasType(ModelConfig& config, int layer, std::string_view type, bool otherwise) const;

  ModelSpec spec;
  int layers = 0;
  AttentionSpec attention;
};

}  // namespace shoal
