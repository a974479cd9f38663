#include "server/coordinator/budget.h"

#include <algorithm>

#include "absl/status/status_macros.h"
#include "absl/strings/str_format.h"
#include "server/coordinator/format_bytes.h"

namespace shoal {
namespace {

constexpr int kSharePerSpareSlot = 16;
// A cache fills whatever it is given, and memory that nobody has set aside is also other programs'.
constexpr int kSharePerIdlePage = 4;

}  // namespace

absl::StatusOr<Budget> Budget::Plan(const CoordinatorOptions& options, const Footprint& footprint,
                                    const ExpertGrid& grid, int max_positions,
                                    const HostResources& host) {
  const int workers = options.group.initial_workers;
  const int local = options.group.local_workers;
  Budget budget;
  budget.footprint_ = footprint;
  budget.experts_ = grid.size();
  budget.layers_ = grid.layers;
  budget.spare_slots_ = CeilDiv(grid.size(), std::max(workers, 2) * kSharePerSpareSlot);
  budget.standby_ = options.group.standby;
  budget.cores_ = host.cores;
  budget.threads_ = options.threads;
  budget.kv_pages_ = options.kv_cache_tokens > 0 ? footprint.PagesOf(options.kv_cache_tokens) : 0;
  budget.shared_ = options.worker_memory == 0;
  budget.local_memory_ = budget.shared_ ? host.memory : options.worker_memory;

  if (options.max_model_len > max_positions) {
    return absl::InvalidArgumentError(
        absl::StrFormat("--max-model-len %d exceeds the model's context of %d",
                        options.max_model_len, max_positions));
  }
  if (options.kv_cache_tokens > 0 && options.max_model_len > options.kv_cache_tokens) {
    return absl::InvalidArgumentError("--max-model-len exceeds --kv-cache-tokens");
  }
  int64_t fitting = options.kv_cache_tokens > 0 ? options.kv_cache_tokens : max_positions;
  if (local > 0) {
    const int copies = budget.shared_ ? local : 1;
    const size_t weights =
        (footprint.fixed + CeilDiv(grid.size(), workers) * footprint.expert) * copies;
    const int wanted = std::max(options.max_model_len, 1);
    const size_t kv = footprint.PagesOf(wanted) * footprint.page;
    if (weights + kv > budget.local_memory_) {
      return absl::ResourceExhaustedError(absl::StrFormat(
          "too little memory: %s %s for weights and workspace and %s for the KV of %d tokens, but "
          "%s "
          "is %s",
          copies > 1 ? absl::StrFormat("%d workers need", copies) : "a worker needs",
          FormatBytes(weights), FormatBytes(kv), RoundUp(wanted, kPageTokens),
          FormatBytes(budget.local_memory_), budget.shared_ ? "usable" : "its --worker-memory"));
    }
    // Half of the room is kept for the experts that a shrink or a repair brings, or on a shared
    // host for those that move and for more workers.
    size_t room = budget.local_memory_ - weights;
    if (budget.shared_) {
      // Nothing else keeps workers that share a host from filling it.
      const size_t spare = (room - kv) / footprint.expert;
      budget.most_redundant_ = static_cast<int>(std::min<size_t>(spare / 2 / grid.layers, 1 << 20));
      budget.in_transit_ = static_cast<int>(std::clamp<size_t>(spare / 4, 1, grid.size()));
      const size_t replicas =
          std::min<size_t>(budget.GrantRedundancy(options.group.eplb.num_redundant_experts),
                           grid.experts * (workers - size_t{1}));
      room -= replicas * grid.layers * footprint.expert;
    }
    const size_t others =
        budget.shared_ ? room : grid.size() * footprint.expert / workers * (workers - copies);
    const auto pages = static_cast<int64_t>((room - std::min(room / 2, others)) / footprint.page);
    fitting = std::min(fitting,
                       std::max<int64_t>(pages - footprint.running_state_pages, 1) * kPageTokens);
  }
  budget.max_model_len_ = options.max_model_len > 0
                              ? options.max_model_len
                              : static_cast<int>(std::min<int64_t>(fitting, max_positions));
  if (budget.shared_ && local > 0) {
    // Replicas that are asked for later must leave room for the longest request too.
    const size_t taken = budget.WeightBytes(local) + budget.in_transit_ * footprint.expert +
                         budget.least_kv_pages() * footprint.page;
    const size_t more =
        (budget.local_memory_ - std::min(budget.local_memory_, taken)) / footprint.expert;
    budget.most_redundant_ = static_cast<int>(
        std::min<size_t>(budget.most_redundant_, (budget.redundant_ + more) / grid.layers));
  }
  return budget;
}

int Budget::GrantRedundancy(int wanted) {
  const int granted = std::min(wanted, most_redundant_);
  redundant_ = static_cast<size_t>(granted) * layers_;
  return granted;
}

absl::StatusOr<int> Budget::ExpertCapacity(size_t memory) const {
  const size_t kv = least_kv_pages() * footprint_.page;
  if (memory < footprint_.fixed + kv) {
    return absl::FailedPreconditionError(absl::StrFormat(
        "too little memory: a worker needs %s for dense weights and workspace and %s for the KV of "
        "--max-model-len %d, but has %s",
        FormatBytes(footprint_.fixed), FormatBytes(kv), max_model_len_, FormatBytes(memory)));
  }
  return static_cast<int>(
      std::min<size_t>(experts_, (memory - footprint_.fixed - kv) / footprint_.expert));
}

absl::Status Budget::CheckLocalWorkersFit(int count) const {
  const size_t needed = WeightBytes(count);
  const size_t kv = least_kv_pages() * footprint_.page;
  if (!shared_ || count <= 1 || needed + kv <= local_memory_) return absl::OkStatus();
  return absl::ResourceExhaustedError(absl::StrFormat(
      "too little memory: %d workers need %s for weights and workspace and %s for "
      "the KV of --max-model-len %d, but %s is usable",
      count, FormatBytes(needed), FormatBytes(kv), max_model_len_, FormatBytes(local_memory_)));
}

int Budget::ThreadsOf(int rank, int members, std::optional<int> cores) const {
  if (threads_ > 0) return threads_;
  const int shared = cores.value_or(cores_);
  return std::max(1, shared / members + (rank < shared % members ? 1 : 0));
}

std::optional<int> Budget::SharedKvPages(int local_workers) const {
  if (kv_pages_ > 0 || !shared_ || local_workers == 0) return std::nullopt;
  const size_t taken = WeightBytes(local_workers) + standby_ * footprint_.fixed +
                       footprint_.expert * std::min(in_transit_, experts_);
  const size_t left = local_memory_ - std::min(local_memory_, taken);
  return std::max(static_cast<int>(std::min<size_t>(kMaxPages, left / footprint_.page)),
                  least_kv_pages());
}

int Budget::MostKvPages(int local_workers) const {
  const std::optional<int> shared = SharedKvPages(local_workers);
  if (shared) return std::max(*shared / local_workers, 1);
  return kv_pages_ > 0 ? kv_pages_ : kMaxPages;
}

int Budget::MostIdleKvPages(int local_workers) const {
  return SharedKvPages(local_workers) ? MostKvPages(local_workers) / kSharePerIdlePage : kMaxPages;
}

size_t Budget::WeightBytes(int workers) const {
  const auto replicas =
      std::min<size_t>(experts_ + redundant_, static_cast<size_t>(experts_) * workers);
  return workers * footprint_.fixed + replicas * footprint_.expert;
}

}  // namespace shoal
