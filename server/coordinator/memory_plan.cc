#include "server/coordinator/memory_plan.h"

#include <algorithm>
#include <bit>

#include "absl/status/status_macros.h"
#include "eplb/planner.h"
#include "server/coordinator/budget.h"
#include "server/coordinator/served_checkpoint.h"
#include "server/worker/host.h"
#include "server/worker/memory_split.h"

namespace shoal {
namespace {

// The steps of a group's start that decide about memory, for a group of a given size.
class TrialStart {
 public:
  static absl::StatusOr<TrialStart> Of(int workers, CoordinatorOptions options, const Model& model,
                                       const HostResources& host) {
    options.group.initial_workers = options.group.local_workers = workers;
    ABSL_ASSIGN_OR_RETURN(Budget budget,
                          Budget::Plan(options, model.footprint(), model.experts().grid(),
                                       model.spec().max_positions, host));
    const int redundant = budget.GrantRedundancy(options.group.eplb.num_redundant_experts);
    ABSL_ASSIGN_OR_RETURN(const int capacity, budget.ExpertCapacity(budget.local_memory()));
    return TrialStart(workers, model, budget, redundant, capacity);
  }

  bool survives_a_loss() const {
    return int64_t{capacity_} * (workers_ - 1) >= model_.experts().grid().size();
  }

  absl::StatusOr<GroupPlan> Place() const {
    Candidates candidates;
    for (int id = 0; id < workers_; ++id) {
      candidates[WorkerId{id}] = {.capacity = capacity_, .spare_slots = budget_.spare_slots()};
    }
    ABSL_ASSIGN_OR_RETURN(const Placement placement,
                          PlanEven(model_.experts().grid(), candidates, redundant_));
    size_t experts = 0;
    for (const auto& [id, held] : placement) experts = std::max(experts, held.size());

    const Footprint footprint = model_.footprint();
    const size_t held_bytes = experts * footprint.expert;
    const int pages = KvPagesBeside(
        WithSpareSlots(held_bytes, budget_.spare_slots(), model_.experts()), footprint,
        budget_.local_memory(), budget_.least_kv_pages(), budget_.MostKvPages(workers_));
    return GroupPlan{.workers = workers_,
                     .experts = static_cast<int>(experts),
                     .weight_bytes = footprint.fixed + held_bytes,
                     .kv_bytes = pages * footprint.page,
                     .kv_tokens = int64_t{pages - footprint.running_state_pages} * kPageTokens,
                     .max_model_len = budget_.max_model_len(),
                     .survives_a_loss = survives_a_loss()};
  }

 private:
  TrialStart(int workers, const Model& model, const Budget& budget, int redundant, int capacity)
      : workers_(workers),
        model_(model),
        budget_(budget),
        redundant_(redundant),
        capacity_(capacity) {}

  int workers_;
  const Model& model_;
  Budget budget_;
  int redundant_;
  int capacity_;
};

GroupPlan RefusedGroup(int workers, const Model& model, const absl::Status& refusal) {
  const Footprint footprint = model.footprint();
  const int experts = CeilDiv(model.experts().grid().size(), workers);
  return {.workers = workers,
          .refusal = refusal,
          .experts = experts,
          .weight_bytes = footprint.fixed + experts * footprint.expert};
}

}  // namespace

absl::StatusOr<MemoryPlan> PlanMemory(const CoordinatorOptions& options,
                                      const std::filesystem::path& config_file) {
  ABSL_ASSIGN_OR_RETURN(const ServedCheckpoint checkpoint,
                        ServedCheckpoint::Describe(options, config_file));
  const Model& model = checkpoint.model();
  const Footprint footprint = model.footprint();
  const HostResources host{UsableCores(), UsableMemory()};
  const bool shared = options.worker_memory == 0;
  MemoryPlan plan{.dense_bytes = model.dense().size(),
                  .workspace_bytes = footprint.fixed - model.dense().size(),
                  .grid = model.experts().grid(),
                  .expert_bytes = footprint.expert,
                  .kv_bytes_per_token = footprint.page / kPageTokens,
                  .state_bytes = footprint.running_state_pages * footprint.page,
                  .memory_bytes = shared ? host.memory : options.worker_memory,
                  .shared_memory = shared};

  for (int workers = 1; workers <= options.group.max_workers; ++workers) {
    const absl::StatusOr<TrialStart> start = TrialStart::Of(workers, options, model, host);
    if (absl::IsInvalidArgument(start.status())) return start.status();
    if (start.ok() && !plan.fewest_workers) plan.fewest_workers = workers;
    if (start.ok() && !plan.fewest_to_survive_a_loss && start->survives_a_loss()) {
      plan.fewest_to_survive_a_loss = workers;
    }
    if (std::has_single_bit(static_cast<unsigned>(workers)) || workers == plan.fewest_workers ||
        workers == plan.fewest_to_survive_a_loss || workers == options.group.initial_workers) {
      const absl::StatusOr<GroupPlan> group = start.ok() ? start->Place() : start.status();
      plan.groups.push_back(group.ok() ? *group : RefusedGroup(workers, model, group.status()));
    }
  }
  return plan;
}

}  // namespace shoal
