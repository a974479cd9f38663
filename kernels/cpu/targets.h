#pragma once

#include <string>
#include <vector>

#include "absl/status/status.h"
#include "kernels/backend.h"
#include "kernels/cpu/thread_pool.h"

namespace shoal::cpu {

// The kernels as compiled for one instruction set.
struct Target {
  std::string name;
  absl::Status (*run)(const Op& op, ThreadPool& pool);
  void (*pack)(const std::byte* columns, const MatrixShape& shape, std::byte* strip);
};

// Those that this processor can run, fastest first.
std::vector<Target> SupportedTargets();

}  // namespace shoal::cpu
