#include "engine/models/miniature.h"

#include <algorithm>
#include <set>

#include "absl/strings/match.h"

namespace shoal {
namespace {

constexpr int kTinyWidth = 64;
constexpr int kTinyWindow = 40;

// Each shrinks a block, and returns what tells it from others of its type.

int Shrink(AttentionSpec& block) {
  block.shape = {2, 1, block.shape.head_size};
  return block.window = std::min(block.window, kTinyWindow);
}

int Shrink(LatentAttentionSpec& block) {
  block.heads = 2;
  return block.query_rank = block.query_rank > 0 ? kTinyWidth : 0;
}

int Shrink(SparseAttentionSpec& block) {
  block.heads = block.output_groups = block.index_heads = 2;
  block.query_rank = block.output_rank = kTinyWidth;
  block.window = block.most_chosen = kTinyWindow;
  return block.ratio;
}

int Shrink(DeltaNetSpec& block) {
  block.shape.key_heads = 1;
  return block.shape.value_heads = 2;
}

int Shrink(StreamsSpec& block) { return block.last ? 1 : 0; }

int Shrink(MlpSpec& block) { return block.intermediate_size = kTinyWidth; }

int Shrink(MoeSpec& block) {
  block.scale = 1;
  block.rule.groups = std::min(block.rule.groups, 2);
  block.rule.best_groups = 1;
  if (block.shared) Shrink(*block.shared);
  return block.table.empty() ? 0 : 1;
}

std::vector<BlockSpec> OneOfEachKind(std::vector<BlockSpec> blocks) {
  std::vector<BlockSpec> kept;
  std::set<std::pair<size_t, int>> kinds;
  for (BlockSpec& block : blocks) {
    const int kind = std::visit([](auto& spec) { return Shrink(spec); }, block);
    const bool streams = std::holds_alternative<StreamsSpec>(block);
    if (streams && !kept.empty() && std::holds_alternative<StreamsSpec>(kept.back()))
      kept.pop_back();
    if (streams || kinds.emplace(block.index(), kind).second) kept.push_back(std::move(block));
  }
  return kept;
}

}  // namespace

ModelSpec MiniatureOf(ModelSpec spec) {
  spec.vocab_size = 150;
  spec.hidden_size = 160;
  spec.max_positions = 512;
  spec.embedding_scale = spec.residual_scale = spec.logit_scale = 1;
  spec.norms_centred_on_zero = false;
  spec.experts = 4;
  spec.top_k = 2;
  spec.expert_size = kTinyWidth;
  spec.blocks = OneOfEachKind(std::move(spec.blocks));

  // Devices round to integers in their own ways. Codes are the same on all, and use those kernels.
  const WeightFormat rounded = std::exchange(spec.format, WeightFormat::kBf16);
  spec.published_format = [rounded, published = spec.published_format](const std::string& tensor) {
    const WeightFormat format = published(tensor);
    if (IsCoded(format) || rounded == WeightFormat::kBf16) return format;
    const bool nibbles = rounded == WeightFormat::kInt4 && absl::StrContains(tensor, "experts");
    return nibbles ? WeightFormat::kScaledInt4 : WeightFormat::kFp8;
  };
  return spec;
}

}  // namespace shoal
