#include "eplb/balancer.h"

#include <algorithm>

#include "absl/status/status_macros.h"
#include "eplb/deepseek.h"
#include "eplb/load_planner.h"

namespace shoal {
namespace {

using Policy = EplbConfig::Policy;
using Stage = Rearrangement::Stage;

// The steps that a prediction replays, fewer for a large model so that it stays quick.
size_t PredictionSteps(const ExpertGrid& grid) { return std::clamp(25'000 / grid.size(), 1, 64); }

}  // namespace

Balancer::Balancer(const ExpertGrid& grid, const EplbConfig& config, float touch)
    : grid_(grid), config_(config), window_(Window::Create(grid, config)), fit_(touch) {}

void Balancer::Configure(const EplbConfig& config) {
  const EplbConfig before = std::exchange(config_, config);
  if (before.has_own_timing() != config.has_own_timing() || before.window() != config.window() ||
      before.interval() != config.interval()) {
    window_ = Window::Create(grid_, config);
  }
}

void Balancer::Record(const SharedStep& step) {
  ++steps_;
  window_->Record(step);
  for (const Effort& effort : step->efforts) fit_.Add(effort);
  recent_.push_back(step);
  if (recent_.size() > PredictionSteps(grid_)) recent_.pop_front();
  if (!measuring_) return;
  measured_.Add(step->balance);
  if (steps_ >= measuring_->activation.step + measuring_->window_steps) EndMeasuring();
}

SplitRule Balancer::Rule() const {
  return config_.policy == Policy::kDefault ? SplitRule{.cost = cost()}
                                            : SplitRule{.evenly = true, .cost = {cost().touch}};
}

absl::StatusOr<Goal> Balancer::PlanShares(const Candidates& workers) const {
  ABSL_ASSIGN_OR_RETURN(Placement even, PlanEven(grid_, workers, config_.num_redundant_experts));
  return ApplyPolicy(workers, std::move(even), window_->evidence());
}

Goal Balancer::ApplyPolicy(const Candidates& workers, Placement start,
                           const Evidence& evidence) const {
  Goal goal{std::move(start), Rule()};
  if (evidence.load.all_routed == 0) return goal;
  if (config_.policy == Policy::kDeepSeek) {
    goal.placement = PlanDeepSeek(grid_, workers, goal.placement, evidence.load);
    goal.split.repeats = TakeRepeats(goal.placement);
  } else if (config_.policy == Policy::kDefault) {
    LoadPlan plan = PlanForLoad(grid_, workers, goal.placement, evidence, goal.split.cost);
    goal.placement = std::move(plan.placement);
    goal.layers = std::move(plan.layers);
  }
  return goal;
}

bool Balancer::due() const {
  return requested_ || (config_.policy != Policy::kNone && window_->due());
}

std::optional<Goal> Balancer::Trigger(const Candidates& workers, const SplitRule& split,
                                      absl::Time now) {
  const Cause cause = std::exchange(requested_, false) ? Cause::kOperator : *window_->due();
  const Evidence evidence = window_->evidence();
  Rearrangement rearrangement = Describe(cause, evidence, now);

  last_trigger_ = steps_;

  Placement placement;
  int64_t replicas = 0;
  for (const auto& [id, worker] : workers) replicas += std::ssize(placement[id] = worker.held);
  Goal goal{placement, split};
  if (evidence.load.all_routed > 0) {
    const bool repeats = config_.repeats_experts();
    goal = ApplyPolicy(workers, repeats ? WithRepeats(placement, split) : placement, evidence);
  }
  // Without replicas, the rule decides nothing.
  const bool same =
      goal.placement == placement && (goal.split == split || replicas == grid_.size());
  if (cause != Cause::kOperator) window_->Restart(/*changed=*/!same);
  // Shoal looks often when it picks its own timing, so those looks are no news.
  const bool news = cause == Cause::kOperator || !config_.has_own_timing();
  if (same && !news) return std::nullopt;

  EndMeasuring();
  rearrangement.predicted = Predict(goal, rearrangement.window_steps);
  reports_.push_back(rearrangement);
  under_way_ = rearrangement;
  if (!same) return goal;
  Transferred(0, now);
  Activated(now);
  return std::nullopt;
}

Rearrangement Balancer::Describe(Cause cause, const Evidence& evidence, absl::Time now) const {
  const LoadSum& load = evidence.load;
  Rearrangement out{.cause = cause,
                    .trigger = {steps_, now},
                    .window_steps = load.steps,
                    .window_seconds = evidence.seconds,
                    .routed_tokens = load.all_routed / grid_.layers,
                    .prefill_share = static_cast<double>(load.prefill_tokens) /
                                     static_cast<double>(std::max<int64_t>(load.tokens, 1)),
                    .before = load.balance.balancedness()};
  auto window = static_cast<double>(std::max<int64_t>(load.steps, 1));
  auto interval = static_cast<double>(std::max<uint64_t>(steps_ - last_trigger_, 1));
  if (!config_.has_own_timing()) {
    window = config_.window();
    interval = out.requested_interval = config_.interval();
  }
  out.duty_cycle = std::min(1.0, window / interval);
  out.overlap = std::max(0.0, 1 - interval / window);
  return out;
}

double Balancer::Predict(const Goal& goal, int64_t window_steps) const {
  TokenSplit split(grid_, goal.placement, goal.split);
  Balance balance;
  const auto count = std::min<int64_t>(window_steps, std::ssize(recent_));
  for (auto step = recent_.end() - count; step != recent_.end(); ++step) {
    for (int layer = 0; layer < grid_.layers; ++layer) {
      split.Split(layer, grid_.Row((*step)->routed, layer));
      balance.AddLayer(split.tokens());
    }
  }
  return balance.balancedness();
}

void Balancer::Transferred(int copies, absl::Time now) {
  under_way_->copies += copies;
  under_way_->transfer_done = {steps_, now};
}

void Balancer::Activated(absl::Time now) {
  measuring_ = std::exchange(under_way_, std::nullopt);
  measuring_->activation = {steps_, now};
  measuring_->stage = Stage::kActivated;
  measured_ = {};
  reports_.push_back(*measuring_);
}

void Balancer::GiveUp() {
  under_way_->stage = Stage::kGivenUp;
  reports_.push_back(*std::exchange(under_way_, std::nullopt));
}

void Balancer::EndMeasuring() {
  std::optional<Rearrangement> done = std::exchange(measuring_, std::nullopt);
  if (!done || measured_.highest == 0) return;
  done->stage = Stage::kMeasured;
  done->achieved = measured_.balancedness();
  reports_.push_back(*done);
}

}  // namespace shoal
