// How logits become experts and their weights.
#include <numeric>
#include <optional>
#include <set>

#include "tests/unit/kernels/kernel_test.h"

namespace shoal {
namespace {

struct Router {
  int experts;
  int top_k;
  RouteRule rule;
};

// The places of the `count` highest ranks, or nothing if two that matter are within `blur`.
std::optional<Ints> Highest(const std::vector<double>& ranks, int count, double blur) {
  Ints order(ranks.size());
  std::iota(order.begin(), order.end(), 0);
  std::ranges::stable_sort(order, [&](int a, int b) { return ranks[a] > ranks[b]; });
  for (int k = 1; k <= count && k < std::ssize(order); ++k) {
    if (ranks[order[k - 1]] - ranks[order[k]] < blur) return std::nullopt;
  }
  order.resize(count);
  return order;
}

// Each expert and then its weight, or nothing if the rounding of sigmoids could change the choice.
Estimates RouteTwin(const Router& router, const Floats& logits, const Floats& bias) {
  const RouteRule& rule = router.rule;
  const double blur = !rule.softmax() ? 4 * kExpError : 0;
  std::vector<double> scores;
  std::vector<double> ranks;
  for (const double logit : logits) {
    const double by_scoring[] = {std::exp(logit), 1 / (1 + std::exp(-logit)),
                                 std::sqrt(std::log1p(std::exp(logit)))};
    scores.push_back(by_scoring[static_cast<int>(rule.scoring)]);
    ranks.push_back(!rule.softmax() ? scores.back() + bias[ranks.size()] : logit);
  }
  const int size = router.experts / rule.groups;
  std::vector<double> group_ranks;
  for (int group = 0; group < rule.groups; ++group) {
    std::vector<double> members = Piece{group, 1}.Of(ranks, size);
    std::ranges::sort(members, std::greater());
    group_ranks.push_back(members[0] + (!rule.softmax() && size > 1 ? members[1] : 0));
  }
  const std::optional<Ints> open = Highest(group_ranks, rule.best_groups, blur);
  if (!open) return {};
  for (int expert = 0; expert < router.experts; ++expert) {
    if (std::ranges::count(*open, expert / size) == 0) ranks[expert] = -INFINITY;
  }
  const std::optional<Ints> chosen = Highest(ranks, router.top_k, blur);
  if (!chosen) return {};

  double total = !rule.softmax() ? 1 : std::accumulate(scores.begin(), scores.end(), 0.0);
  if (rule.renormalize) {
    total = 0;
    for (const int expert : *chosen) total += scores[expert];
  }
  Estimates pairs;
  for (const int expert : *chosen) {
    pairs.push_back({static_cast<double>(expert)});
    pairs.push_back(
        Estimate{scores[expert] / total}.Rounded(2 * kExpError + router.experts * kFloatError));
  }
  return pairs;
}

class RouteTest : public KernelTest {
 protected:
  Floats PairsOf(const Router& router, const Floats& logits, const Floats& bias) {
    const size_t rows = logits.size() / router.experts;
    const Route op{Count(rows),
                   DeviceRows<float>{Put(logits), router.experts},
                   router.rule,
                   Blank<int32_t>(rows, router.top_k),
                   Blank<float>(rows, router.top_k),
                   !router.rule.softmax() ? Put(bias) : DeviceSpan<float>()};
    backend->Enqueue(op);
    const Floats weights = Get(op.weights);
    Floats pairs;
    for (const int expert : Get(op.experts.values)) {
      Append(pairs, {static_cast<float>(expert), weights[pairs.size() / 2]});
    }
    return pairs;
  }

  // Logits are coarse, so that they often tie.
  void Check(Router router) {
    constexpr int kRows = 21;
    for (const bool renormalize : {false, true}) {
      router.rule.renormalize = renormalize;
      const Floats bias = Random(router.experts, 0.7F);
      Floats logits;
      Estimates expected;
      while (std::ssize(logits) < kRows * router.experts) {
        Floats row(router.experts);
        for (float& logit : row) logit = dice.Between(-20, 20) / 4.0F;
        const Estimates pairs = RouteTwin(router, row, bias);
        if (!pairs.empty()) Append(logits, row);
        Append(expected, pairs);
      }
      const Floats out = Invariant(kRows, [&](Piece piece) {
        return PairsOf(router, piece.Of(logits, router.experts), bias);
      });
      EXPECT_TRUE(Close(out, expected)) << router.experts << " experts";
    }
  }
};

INSTANTIATE_TEST_SUITE_P(Targets, RouteTest, EveryTarget(), TargetName);

TEST_P(RouteTest, TakesTheLikeliestAndBreaksTiesByIndex) {
  for (const Router& router : {Router{1, 1}, {5, 5}, {37, 3}, {130, 8}}) Check(router);
}

TEST_P(RouteTest, RanksSigmoidsWithABiasAndWeighsThemWithout) {
  for (const int experts : {3, 37, 384})
    Check({experts, std::min(experts, 8), {.scoring = RouteRule::Scoring::kSigmoid}});
}

TEST_P(RouteTest, WeighsByTheRootOfSoftplus) {
  Check({384, 6, {.scoring = RouteRule::Scoring::kRootOfSoftplus}});
}

TEST_P(RouteTest, ATableNamesTheExpertsAndLogitsOnlyWeighThem) {
  const Route op{.count = Count(2),
                 .logits = {Put(Floats{900, 25, 100, 64, 900, 64}), 3},
                 .rule = {.scoring = RouteRule::Scoring::kRootOfSoftplus},
                 .experts = Blank<int32_t>(2, 2),
                 .weights = Blank<float>(2, 2),
                 .table = {Put(Floats{0, 1, 2, 2, 1, 2}), 2},
                 .tokens = Put(Ints{2, 1})};
  backend->Enqueue(op);
  EXPECT_EQ(Get(op.experts.values), (Ints{1, 2, 2, 2}));
  EXPECT_EQ(Get(op.weights), (Floats{5, 10, 8, 8}));
}

TEST_P(RouteTest, ChoosesWithinTheBestGroups) {
  for (const bool sigmoid : {false, true}) {
    Check({15,
           6,
           {.scoring = sigmoid ? RouteRule::Scoring::kSigmoid : RouteRule::Scoring::kSoftmax,
            .groups = 5,
            .best_groups = 2}});
    Check({160,
           6,
           {.scoring = sigmoid ? RouteRule::Scoring::kSigmoid : RouteRule::Scoring::kSoftmax,
            .groups = 8,
            .best_groups = 3}});
    Check({256,
           8,
           {.scoring = sigmoid ? RouteRule::Scoring::kSigmoid : RouteRule::Scoring::kSoftmax,
            .groups = 8,
            .best_groups = 4}});
    Check({64,
           3,
           {.scoring = sigmoid ? RouteRule::Scoring::kSigmoid : RouteRule::Scoring::kSoftmax,
            .groups = kMaxRouteGroups,
            .best_groups = 7}});
  }
}

TEST_P(RouteTest, SigmoidsThatUnderflowTieAndWeighNothing) {
  const Router router{6,
                      2,
                      {.scoring = RouteRule::Scoring::kSigmoid,
                       .renormalize = true,
                       .groups = 3,
                       .best_groups = 1}};
  EXPECT_EQ(PairsOf(router, Floats(6, -500), {0, 0, 1, 1, 1, 1}), (Floats{2, 0, 3, 0}));
}

TEST_P(RouteTest, NamesDistinctExpertsWhateverTheLogits) {
  constexpr int kExperts = 6, kRows = 60;
  constexpr float kWild[] = {NAN, -INFINITY, INFINITY, 1, -3e38F};
  Floats logits;
  for (const float wild : kWild) Append(logits, Floats(kExperts, wild));
  while (logits.size() < kRows * kExperts) logits.push_back(kWild[dice.Below(std::size(kWild))]);
  using enum RouteRule::Scoring;
  for (const RouteRule::Scoring scoring : {kSoftmax, kSigmoid, kRootOfSoftplus}) {
    for (const Router& router : {Router{kExperts, kExperts, {scoring, true}},
                                 Router{kExperts, 4, {scoring, true, 3, 2}}}) {
      const Floats pairs = PairsOf(router, logits, Random(kExperts));
      for (int row = 0; row < kRows; ++row) {
        std::set<float> experts;
        for (int k = 0; k < router.top_k; ++k) experts.insert(pairs[2 * (row * router.top_k + k)]);
        EXPECT_EQ(std::ssize(experts), router.top_k) << row;
        EXPECT_TRUE(*experts.begin() >= 0 && *experts.rbegin() < kExperts) << row;
      }
    }
  }
}

}  // namespace
}  // namespace shoal
