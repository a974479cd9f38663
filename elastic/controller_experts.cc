// How the controller takes the experts to where the balancer wants them.
#include <algorithm>
#include <ranges>

#include "absl/status/status_macros.h"
#include "elastic/controller.h"

namespace shoal {
namespace {

constexpr int kLeastHop = 32;

int64_t CountReplicas(const Placement& placement) {
  int64_t replicas = 0;
  for (const auto& [id, holdings] : placement) replicas += std::ssize(holdings);
  return replicas;
}

}  // namespace

void Controller::Stepped(const SharedStep& step, absl::Time now) {
  balancer_.Record(step);
  if (!change_ && balancer_.due()) ProposeNext(now);
}

absl::Status Controller::Rebalance() {
  if (halted_since_ || stopping_) {
    return absl::UnavailableError("the group is starting, stopping or under repair; try again");
  }
  if (balancer_.config().policy == EplbConfig::Policy::kNone) {
    return absl::FailedPreconditionError("the EPLB policy is none");
  }
  if (!balancer_.has_evidence()) {
    return absl::FailedPreconditionError("the window holds no steps yet");
  }
  balancer_.Request();
  return absl::OkStatus();
}

void Controller::Configure(const EplbConfig& config) {
  const EplbConfig before = balancer_.config();
  balancer_.Configure(config);
  if (config.policy == before.policy &&
      config.num_redundant_experts == before.num_redundant_experts) {
    return;
  }
  // A layout that is on its way is harmless, and the next one follows the new config.
  DropGoal();
  change_reaches_goal_ = false;
  uneven_ = true;
}

// A saved placement is used whole if it suits the workers, and otherwise as far as it does.
absl::StatusOr<Goal> Controller::PlanStart(Candidates candidates) const {
  const std::vector<Holdings>& by_seat = options_.first_placement;
  Goal saved{.split = balancer_.Rule()};
  for (const auto& [id, worker] : candidates | std::views::take(by_seat.size())) {
    saved.placement.emplace(id, by_seat[saved.placement.size()]);
  }
  Placement repeats = TakeRepeats(saved.placement);
  if (balancer_.config().repeats_experts()) saved.split.repeats = std::move(repeats);
  bool fits = by_seat.size() == candidates.size();
  for (const auto& [id, holdings] : saved.placement) {
    candidates[id].held = holdings;
    fits &= std::ssize(holdings) <= candidates[id].capacity;
  }
  ABSL_ASSIGN_OR_RETURN(Placement even, PlanEven(options_.grid, candidates,
                                                 balancer_.config().num_redundant_experts));
  fits &= CountReplicas(WithRepeats(saved.placement, saved.split)) == CountReplicas(even);
  return fits ? saved : Goal{std::move(even), balancer_.Rule()};
}

void Controller::ProposeRebalance(absl::Time now) {
  if (uneven_ && !rearranging_) {
    uneven_ = ProposeEven(Purpose::kEvening, {}, now).ok();
    return;
  }
  if (!rearranging_ && balancer_.due()) {
    goal_ = balancer_.Trigger(fleet_.CandidatesOf(members_), layout_.split, now);
    rearranging_ = goal_.has_value();
  }
  if (!rearranging_) return;
  if (const absl::Status status = ProposeHop(Purpose::kLoad, *goal_, now); !status.ok()) {
    Report(action::Report::Kind::kAborted, std::string(status.message()));
    DropGoal();
  }
}

absl::Status Controller::ProposeEven(Purpose purpose, const WorkerSet& leavers, absl::Time now) {
  WorkerSet staying = members_;
  for (const WorkerId id : leavers) staying.erase(id);
  if (staying.empty()) return absl::FailedPreconditionError("no worker would be left");
  // The load changes between hops, so planning again for each might never come to an end.
  if (goal_ && !rearranging_ && std::ranges::equal(std::views::keys(goal_->placement), staying)) {
    return ProposeHop(purpose, *goal_, now);
  }
  ABSL_ASSIGN_OR_RETURN(Goal goal, balancer_.PlanShares(fleet_.CandidatesOf(staying)));
  return ProposeHop(purpose, std::move(goal), now);
}

absl::Status Controller::ProposeHop(Purpose purpose, Goal goal, absl::Time now) {
  Candidates workers = fleet_.CandidatesOf(members_);
  const auto gains = [&](const auto& entry) {
    return fleet_.Find(entry.first)->local &&
           !std::ranges::includes(workers.at(entry.first).held, entry.second);
  };
  const int64_t each =
      std::max<int64_t>(1, options_.experts_in_transit /
                               std::max<int64_t>(1, std::ranges::count_if(goal.placement, gains)));
  for (auto& [id, worker] : workers) {
    if (fleet_.Find(id)->local) {
      worker.capacity =
          static_cast<int>(std::min<int64_t>(worker.capacity, std::ssize(worker.held) + each));
    }
    if (purpose == Purpose::kLoad) {
      // A better balance is not worth any request's KV.
      const auto share = static_cast<int>(goal.placement.at(id).size());
      worker.capacity = std::min(worker.capacity, share + worker.spare_slots);
    } else if (purpose == Purpose::kEvening) {
      // A joiner is put to use on its first experts while the rest are still to come.
      const int part = std::max(kLeastHop, static_cast<int>(goal.placement.at(id).size() + 1) / 2);
      worker.capacity = std::min(worker.capacity, static_cast<int>(worker.held.size()) + part);
    }
  }
  Placement hop = NextHop(options_.grid, workers, goal.placement, goal.layers);
  const bool last = hop == goal.placement;
  const bool new_rule =
      last && goal.split != layout_.split && CountReplicas(hop) > options_.grid.size();
  if (hop == layout_.placement && !new_rule) {
    return absl::ResourceExhaustedError("no worker has room for an expert while it moves");
  }
  if (purpose == Purpose::kScale && hop.size() > goal.placement.size()) {
    purpose = Purpose::kTowardsScale;
  }
  Propose(purpose, std::move(hop), last ? goal.split : balancer_.Rule(), now);
  change_reaches_goal_ = last;
  goal_ = last ? std::nullopt : std::optional(std::move(goal));
  return absl::OkStatus();
}

void Controller::DropGoal() {
  goal_.reset();
  if (std::exchange(rearranging_, false)) balancer_.GiveUp();
}

}  // namespace shoal
