#pragma once

#include <algorithm>
#include <cstdint>
#include <limits>
#include <vector>

#include "absl/types/span.h"
#include "kernels/expert_ops.h"

namespace shoal {

// The same on every member of a group.
struct StepLimits {
  int max_tokens = 0;  // That one worker runs in a step.
  int max_sequences = 0;
  int max_members = 0;
  // The group's prompt tokens in a step that also decodes. Streams wait for the whole step.
  int mixed_prefill_tokens = 0;
  // The position at which a token's attention costs as much as all the rest of it.
  int attention_depth = std::numeric_limits<int>::max();
  // Of one copy of a sequence's state, which is whatever it keeps besides its tokens' pages.
  int state_pages = 0;

  // A step reads one copy and writes another.
  int running_state_pages() const { return 2 * state_pages; }
  // The group's tokens in one round of dispatch and combine.
  int round_tokens() const { return std::max(max_tokens, max_members); }
};

// Fewer rows than this leave the dense weights' products waiting for memory.
inline constexpr int kLeastPrefillShare = 32;

// The tokens that a worker could run in a step: no more than `max_tokens` in all.
struct Demand {
  int32_t decode = 0;
  int32_t prefill = 0;
  int32_t mixed_prefill = 0;  // As much of `prefill` as streams may be made to wait for.
};

// What all members derive alike from each other's demand. Vectors are by seat.
struct StepPlan {
  std::vector<int> prefill;
  int rounds = 0;  // 0 if nobody has a token.
  std::vector<Extent> credits;
};

StepPlan PlanStep(absl::Span<const Demand> demands, const StepLimits& limits);

}  // namespace shoal
