#pragma once

#include <cstddef>

#include "absl/status/status.h"
#include "server/coordinator/options.h"

namespace shoal {

// Settles the kernel target, and fills in the defaults that depend on it.
absl::Status ChooseDevice(CoordinatorOptions& options);

// The same for workers that need not be here, each with a GPU to itself if they use GPUs. Those
// have `gpu_memory`; if that is 0 they are like this machine's, or else of a common size.
absl::Status AssumeDevice(CoordinatorOptions& options, size_t gpu_memory);

}  // namespace shoal
