// Chooses each token's experts.
#if defined(SHOAL_KERNELS_CPU_ROUTE_INL_H_) == defined(HWY_TARGET_TOGGLE)
#ifdef SHOAL_KERNELS_CPU_ROUTE_INL_H_
#undef SHOAL_KERNELS_CPU_ROUTE_INL_H_
#else
#define SHOAL_KERNELS_CPU_ROUTE_INL_H_
#endif

#include <algorithm>
#include <vector>

#include "kernels/cpu/thread_pool.h"
#include "kernels/cpu/vector-inl.h"
#include "kernels/expert_ops.h"
#include "kernels/programs/portable_math.h"

HWY_BEFORE_NAMESPACE();
namespace shoal::cpu::HWY_NAMESPACE {

// Puts the experts outside the best groups below all others.
inline void KeepBestGroups(const RouteRule& rule, int experts, float* ranks) {
  const int size = experts / rule.groups;
  const int counted = rule.softmax() ? 1 : std::min(size, 2);
  float group_ranks[kMaxRouteGroups];
  for (int group = 0; group < rule.groups; ++group) {
    const float* members = ranks + group * size;
    int32_t best[2] = {};
    SelectLargest(members, size, counted, best);
    group_ranks[group] = members[best[0]] + (counted > 1 ? members[best[1]] : 0);
  }
  int32_t kept[kMaxRouteGroups];
  SelectLargest(group_ranks, rule.groups, rule.best_groups, kept);
  for (int group = 0; group < rule.groups; ++group) {
    const bool open = std::count(kept, kept + rule.best_groups, group) > 0;
    float* members = ranks + group * size;
    ForEachVector(size, [&](int i, int lanes) HWY_ATTR {
      Write(open ? Bounded(Read(members + i, lanes), kLargest) : Splat(-kInfinity), members + i,
            lanes);
    });
  }
}

inline void Run(const Route& op, ThreadPool& pool) {
  const RouteRule& rule = op.rule;
  const int size = op.logits.width;
  const int top_k = op.experts.width;
  pool.ForEachRow(*op.count.address(), [&](int row) HWY_ATTR {
    float* scores = op.logits.row(row);
    thread_local std::vector<float> ranks;
    ranks.assign(scores, scores + size);
    if (!rule.softmax()) {
      const bool sigmoid = rule.scoring == RouteRule::Scoring::kSigmoid;
      for (int i = 0; !sigmoid && i < size; ++i) scores[i] = std::sqrt(Softplus(scores[i]));
      ForEachVector(size, [&](int i, int lanes) HWY_ATTR {
        const Vector score = sigmoid ? Sigmoid(Read(scores + i, lanes)) : Read(scores + i, lanes);
        Write(score, scores + i, lanes);
        Write(op.bias.empty() ? score : hn::Add(score, Read(op.bias.address() + i, lanes)),
              &ranks[i], lanes);
      });
    }
    if (rule.best_groups < rule.groups) KeepBestGroups(rule, size, ranks.data());
    int32_t* experts = op.experts.row(row);
    SelectLargest(ranks.data(), size, top_k, experts);

    float total = rule.softmax() ? Exponentiate(scores, size, scores[experts[0]], 1, scores) : 1;
    for (int k = 0; k < top_k && !op.table.values.empty(); ++k) experts[k] = op.Listed(row, k);
    if (rule.renormalize) {
      total = RouteRule::kLeastTotal;
      for (int k = 0; k < top_k; ++k) total += scores[experts[k]];
    }
    for (int k = 0; k < top_k; ++k) op.weights.row(row)[k] = scores[experts[k]] / total;
  });
}

}  // namespace shoal::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
