// A model as plain data: which blocks it has, and what their tensors are called.
#pragma once

#include <algorithm>
#include <functional>
#include <optional>
#include <string>
#include <utility>
#include <variant>
#include <vector>

#include "engine/weights/weight_table.h"
#include "kernels/expert_ops.h"

namespace shoal {

// A block with a `norm` adds to the residual stream a function of the stream after that RMS norm.

struct AttentionSpec {
  enum class QueryKeyNorm { kNone, kEachHead, kAllHeads };

  std::string norm;
  std::string prefix;
  AttentionShape shape;
  float scale = 1;
  bool input_bias = false;
  bool output_bias = false;
  QueryKeyNorm query_key_norm = QueryKeyNorm::kNone;
  float clip = 0;
  int window = 0;
  bool sinks = false;
  bool gated = false;  // Each query head is followed by gates for its result.
};

// Keys and values of all heads come from one latent for each token, and a part that is rotated.
struct LatentAttentionSpec {
  std::string norm;
  std::string prefix;
  int heads = 0;
  int query_rank = 0;  // If set, queries come from a latent too.
  int latent_size = 0;
  int plain_size = 0;  // With the next, the size of a key.
  int rotated_size = 0;
  int value_size = 0;
  bool interleaved = false;
  float scale = 1;

  AttentionShape shape() const { return {heads, 1, latent_size + rotated_size, latent_size}; }
};

struct SparseAttentionSpec {
  std::string norm;
  std::string prefix;
  int heads = 0;
  int head_size = 0;
  int query_rank = 0;
  int output_groups = 0;
  int output_rank = 0;
  int window = 0;
  int ratio = 0;  // Of tokens to summaries, if there are any.
  int index_heads = 0;
  int index_size = 0;
  int most_chosen = 0;
  bool indexed = false;  // If so, summaries overlap, and an indexer chooses among them.
};

struct DeltaNetSpec {
  std::string norm;
  std::string prefix;
  DeltaShape shape;
  int taps = 0;
  bool grouped = false;  // Whether projections have their rows by key head, and not by kind.
};

// Comes before each other block, and before the head, if there are several residual streams.
struct StreamsSpec {
  std::string prefix;
  bool last = false;
};

struct MlpSpec {
  std::string norm;
  std::string prefix;
  int intermediate_size = 0;
  std::string gate;  // If named, the result is scaled by the sigmoid of this product.
};

// Each list of names holds alternatives.
struct MoeSpec {
  // One module for each expert: `prefix`.N.`gate`.weight and so on.
  struct SeparateNames {
    std::string prefix, gate, up, down;
  };
  // All experts in two tensors.
  struct StackedNames {
    std::string gate_up, down;
  };

  std::string norm;
  std::vector<std::string> router;
  std::string router_bias;  // Optional, as is the next.
  std::string ranking_bias;
  std::string table;  // If named, it has the experts for each token.
  RouteRule rule;
  float scale = 1;  // Of the routed experts' sum.
  std::vector<SeparateNames> separate;
  std::vector<StackedNames> stacked;
  // Or a module with stacked matrices and biases, in which gate and up outputs alternate.
  std::string interleaved;
  std::optional<MlpSpec> shared;
};

using BlockSpec = std::variant<AttentionSpec, LatentAttentionSpec, SparseAttentionSpec,
                               DeltaNetSpec, StreamsSpec, MlpSpec, MoeSpec>;

struct RotarySpec {
  std::vector<float> frequencies;
  float scale = 1;
  float sharpening = 1;  // What YaRN asks of the scores of heads that are rotated only in part.
};

struct ModelSpec {
  int vocab_size = 0;
  int hidden_size = 0;
  int max_positions = 0;
  float epsilon = 0;
  bool tied_embeddings = false;
  float embedding_scale = 1;
  float residual_scale = 1;
  float logit_scale = 1;
  bool norms_centred_on_zero = false;
  RotarySpec rotary;
  RotarySpec local_rotary;  // If layers that see only a window have their own.
  StreamRule streams;

  // The same in every MoE block.
  int experts = 0;
  int top_k = 0;
  int expert_size = 0;
  bool expert_biases = false;
  Activation activation;

  std::vector<BlockSpec> blocks;
  // Parts of the names in the blocks, and what the checkpoint has in their place.
  std::vector<std::pair<std::string, std::string>> renames;
  std::vector<SkippedPart> skipped;
  std::vector<std::string> never_coded;  // Modules that a quantization_config need not name.

  // How the checkpoint has the matrix of a linear layer.
  std::function<WeightFormat(const std::string& tensor)> published_format =
      [](const std::string& /*tensor*/) { return WeightFormat::kBf16; };
  // What experts that are not coded become as they are loaded.
  WeightFormat format = WeightFormat::kBf16;

  bool has_state() const {
    return std::ranges::any_of(blocks, [](const BlockSpec& block) {
      return std::holds_alternative<SparseAttentionSpec>(block) ||
             std::holds_alternative<DeltaNetSpec>(block);
    });
  }
};

}  // namespace shoal
