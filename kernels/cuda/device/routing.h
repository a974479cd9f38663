// Chooses experts, with a warp to each row.
#pragma once

#include "kernels/cuda/device/cooperation.h"

namespace shoal::cuda {

class RowRouter {
 public:
  // `keys` is shared memory with a place for each expert. A lane touches only every 32nd.
  SHOAL_DEVICE RowRouter(const Route& op, int row, float* keys)
      : op_(op), rule_(op.rule), row_(row), experts_(op.logits.width), keys_(keys) {}

  SHOAL_DEVICE void Run() const {
    const float* const logits = op_.logits.row(row_);
    ForEachLoaded<4>(
        Lane(), experts_, kWarpSize,
        [&](int i) {
          return Vector<float, 2>{logits[i], op_.bias.empty() ? 0 : op_.bias.address()[i]};
        },
        [&](int i, const Vector<float, 2>& loaded) {
          const float logit = Bounded(loaded.at[0]);
          keys_[i] = rule_.softmax() ? logit : OwnWeight(logit) + loaded.at[1];
        });
    if (rule_.best_groups < rule_.groups) LeaveBestGroups();

    const int top_k = op_.experts.width;
    uint64_t rank = Best(0, experts_);
    const float largest = ValueOf(rank);
    const auto weight_of = [&](int expert) {
      const float logit = Bounded(logits[expert]);
      return rule_.softmax() ? Exp(logit - largest) : OwnWeight(logit);
    };
    int chosen[kMostTopK / kWarpSize] = {};
    for (int k = 0; k < top_k; ++k) {
      if (k > 0) rank = Best(0, experts_, rank);
      const int expert = op_.table.values.empty() ? IndexOf(rank) : op_.Listed(row_, k);
      if (k == Lane()) chosen[0] = expert;
      if (k == Lane() + kWarpSize) chosen[1] = expert;
    }

    const float weights[] = {Lane() < top_k ? weight_of(chosen[0]) : 0,
                             Lane() + kWarpSize < top_k ? weight_of(chosen[1]) : 0};
    float total = rule_.renormalize ? weights[0] + weights[1] : 0;
    if (!rule_.renormalize && rule_.softmax()) {
      for (int i = Lane(); i < experts_; i += kWarpSize) total += weight_of(i);
    }
    total = !rule_.softmax() && !rule_.renormalize
                ? 1
                : WarpReduce(total, Sum()) + RouteRule::kLeastTotal;
    SHOAL_UNROLL
    for (int part = 0; part < kMostTopK / kWarpSize; ++part) {
      const int k = part * kWarpSize + Lane();
      if (k >= top_k) break;
      op_.experts.row(row_)[k] = chosen[part];
      op_.weights.row(row_)[k] = weights[part] / total;
    }
  }

 private:
  static constexpr int kMostTopK = 2 * kWarpSize;
  static_assert(kMostTopK == kMaxTopK && kMaxRouteGroups <= kWarpSize);

  static SHOAL_DEVICE int OwnFrom(int first) {
    return first + ((Lane() - first) & (kWarpSize - 1));
  }

  SHOAL_DEVICE float OwnWeight(float logit) const {
    return rule_.scoring == RouteRule::Scoring::kSigmoid ? Sigmoid(logit) : sqrtf(Softplus(logit));
  }

  SHOAL_DEVICE uint64_t Best(int first, int end, uint64_t limit = ~uint64_t{0}) const {
    return WarpMax(BestRank<4>(keys_, end, OwnFrom(first), kWarpSize, limit));
  }

  // Lane g has the rank of group g.
  SHOAL_DEVICE void LeaveBestGroups() const {
    const int size = experts_ / rule_.groups;
    uint64_t own = 0;
    for (int group = 0; group < rule_.groups; ++group) {
      const uint64_t best = Best(group * size, (group + 1) * size);
      float score = ValueOf(best);
      if (!rule_.softmax() && size > 1)
        score += ValueOf(Best(group * size, (group + 1) * size, best));
      if (group == Lane()) own = RankOf(score, group);
    }
    uint32_t kept = 0;
    for (int count = 0; count < rule_.best_groups; ++count) {
      const int group = IndexOf(WarpMax(own));
      kept |= 1U << group;
      if (group == Lane()) own = 0;
    }
    for (int i = Lane(); i < experts_; i += kWarpSize) {
      if ((kept >> i / size & 1) == 0) keys_[i] = -kLargest;
    }
  }

  const Route& op_;
  const RouteRule& rule_;
  const int row_;
  const int experts_;
  float* const keys_;
};

// `keys` has a row for each warp.
SHOAL_DEVICE void RouteRows(const Route& op, int count, float* keys) {
  for (int row = BlockIndex() * BlockWarps() + Warp(); row < count;
       row += GridBlocks() * BlockWarps()) {
    RowRouter(op, row, keys + Warp() * op.logits.width).Run();
  }
}

SHOAL_DEVICE void Run(const Route& op) {
  const int count = *op.count.address();
  TakeTurn();
  RouteRows(op, count, Shared<float>());
}

}  // namespace shoal::cuda
