#pragma once

#include <cstddef>
#include <limits>
#include <optional>

#include "absl/status/statusor.h"
#include "engine/model.h"
#include "engine/page_pool.h"
#include "server/coordinator/options.h"

namespace shoal {

struct HostResources {
  int cores = 1;
  size_t memory = 0;
};

// How memory and cores are divided. Unless told otherwise, local workers share the whole host's:
// each may hold any experts, and what the weights leave is shared for KV.
class Budget {
 public:
  // Fails, with the numbers, if the workers that start here cannot hold the model and one request.
  static absl::StatusOr<Budget> Plan(const CoordinatorOptions& options, const Footprint& footprint,
                                     const ExpertGrid& grid, int max_positions,
                                     const HostResources& host);

  int max_model_len() const { return max_model_len_; }
  int least_kv_pages() const { return footprint_.PagesOf(max_model_len_); }
  size_t local_memory() const { return local_memory_; }
  // KV leaves room for this many more experts on each worker, for them to move into.
  int spare_slots() const { return spare_slots_; }
  // Returns how many of the `wanted` replicas in each layer the host has room for.
  int GrantRedundancy(int wanted);
  // How many experts the local workers may hold twice while they move.
  int experts_in_transit() const { return in_transit_; }

  // How many experts a worker can hold beside the KV of the longest request.
  absl::StatusOr<int> ExpertCapacity(size_t memory) const;
  absl::Status CheckLocalWorkersFit(int count) const;

  // For one of the members that share `cores`, which by default are all the host's.
  int ThreadsOf(int rank, int members, std::optional<int> cores = std::nullopt) const;
  // The KV pages of so many local members together, if they draw on one memory.
  std::optional<int> SharedKvPages(int local_workers) const;
  // An even share. With no local workers, the limit for one from outside.
  int MostKvPages(int local_workers) const;
  // How many of those may be kept for the prefix cache alone.
  int MostIdleKvPages(int local_workers) const;

 private:
  Budget() = default;

  size_t WeightBytes(int workers) const;

  Footprint footprint_;
  int experts_ = 0;
  int layers_ = 1;
  int most_redundant_ = std::numeric_limits<int>::max();  // In each layer.
  int in_transit_ = std::numeric_limits<int>::max();
  size_t redundant_ = 0;  // Over all layers.
  int spare_slots_ = 0;
  int standby_ = 0;
  int cores_ = 1;
  int threads_ = 0;
  int kv_pages_ = 0;
  bool shared_ = false;
  size_t local_memory_ = 0;
  int max_model_len_ = 0;
};

}  // namespace shoal
