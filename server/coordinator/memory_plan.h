#pragma once

#include <cstddef>
#include <cstdint>
#include <filesystem>
#include <optional>
#include <vector>

#include "absl/status/statusor.h"
#include "eplb/placement.h"
#include "server/coordinator/options.h"

namespace shoal {

// A group as it would start, by its worker with the most experts.
struct GroupPlan {
  int workers = 0;
  absl::Status refusal;  // Unless it is OK, the figures below `weight_bytes` are 0.
  int experts = 0;
  size_t weight_bytes = 0;  // With the workspace.
  size_t kv_bytes = 0;
  int64_t kv_tokens = 0;
  int max_model_len = 0;
  bool survives_a_loss = false;
};

// What a model takes, and how groups of several sizes would hold it.
struct MemoryPlan {
  size_t dense_bytes = 0;
  size_t workspace_bytes = 0;
  ExpertGrid grid;
  size_t expert_bytes = 0;  // Of one.
  size_t kv_bytes_per_token = 0;
  size_t state_bytes = 0;  // Of a running sequence, besides.

  size_t memory_bytes = 0;
  bool shared_memory = false;  // All workers draw on it, instead of each having that much.
  std::optional<int> fewest_workers;
  std::optional<int> fewest_to_survive_a_loss;
  // For those two sizes, the initial one and the powers of two, in order.
  std::vector<GroupPlan> groups;
};

// The device of `options` must be settled. All workers are taken to be like its local ones.
absl::StatusOr<MemoryPlan> PlanMemory(const CoordinatorOptions& options,
                                      const std::filesystem::path& config_file);

}  // namespace shoal
