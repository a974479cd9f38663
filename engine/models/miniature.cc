#include "engine/models/miniature.h"

#include <algorithm>
#include <set>

#include "absl/strings/match.h"

namespace shoal {
namespace {

constexpr int kTinyWidth = 64;
constexpr int kTinyWindow = 40;

void Shrink(AttentionSpec& block) {
  block.shape = {2, 1, block.shape.head_size};
  block.window = std::min(block.window, kTinyWindow);
}

void Shrink(LatentAttentionSpec& block) {
  block.heads = 2;
  if (block.query_rank > 0) block.query_rank = kTinyWidth;
}

void Shrink(SparseAttentionSpec& block) {
  block.heads = block.output_groups = block.index_heads = 2;
  block.query_rank = block.output_rank = kTinyWidth;
  block.window = block.most_chosen = kTinyWindow;
}

void Shrink(DeltaNetSpec& block) {
  block.shape.key_heads = 1;
  block.shape.value_heads = 2;
}

void Shrink(StreamsSpec& /*block*/) {}

void Shrink(MlpSpec& block) { block.intermediate_size = kTinyWidth; }

void Shrink(MoeSpec& block) {
  block.scale = 1;
  block.rule.groups = std::min(block.rule.groups, 2);
  block.rule.best_groups = 1;
  if (block.shared) Shrink(*block.shared);
}

// The block's type, and what tells it from others of that type in one model.
std::pair<size_t, int> KindOf(const BlockSpec& block) {
  int variety = 0;
  if (const auto* attention = std::get_if<AttentionSpec>(&block)) variety = attention->window;
  if (const auto* sparse = std::get_if<SparseAttentionSpec>(&block)) variety = sparse->ratio;
  if (const auto* moe = std::get_if<MoeSpec>(&block)) variety = moe->table.empty() ? 0 : 1;
  return {block.index(), variety};
}

std::vector<BlockSpec> OneOfEachKind(std::vector<BlockSpec> blocks) {
  std::vector<BlockSpec> kept;
  std::set<std::pair<size_t, int>> kinds;
  for (BlockSpec& block : blocks) {
    std::visit([](auto& spec) { Shrink(spec); }, block);
    const bool streams = std::holds_alternative<StreamsSpec>(block);
    if (streams && !kept.empty() && std::holds_alternative<StreamsSpec>(kept.back()))
      kept.pop_back();  // Its block was dropped.
    if (streams || kinds.insert(KindOf(block)).second) kept.push_back(std::move(block));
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
