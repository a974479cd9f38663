// The one place that chooses among back ends.
#pragma once

#include <cstddef>
#include <memory>
#include <string>
#include <string_view>
#include <vector>

#include "absl/status/statusor.h"
#include "kernels/backend.h"

namespace shoal {

// What a user asks for.
enum class Device { kAuto, kCpu, kCuda };

struct Accelerator {
  std::string target;
  size_t memory_bytes = 0;
};

// By ordinal. If there are none, or one is too old, the error says so.
absl::StatusOr<std::vector<Accelerator>> FindAccelerators();
// For one who goes on without them. It logs that error, unless there simply are none.
void WarnIfPassedOver(const absl::Status& why);

inline bool NeedsAccelerator(std::string_view target) { return target.starts_with("CUDA_"); }

struct DeviceDefaults {
  int max_num_batched_tokens;
  float touch;  // From the ratio of arithmetic to bandwidth, in BF16.
};

inline DeviceDefaults DefaultsFor(std::string_view target) {
  return NeedsAccelerator(target) ? DeviceDefaults{2048, 128} : DeviceDefaults{512, 8};
}

// For planning without one. Every GPU target lays a model out alike.
inline constexpr char kAssumedGpuTarget[] = "CUDA_SM90";
inline constexpr size_t kAssumedGpuMemory = 80'000'000'000;

// `ordinal` counts only for a target that needs an accelerator.
absl::StatusOr<std::unique_ptr<Backend>> CreateBackend(std::string_view target, int ordinal = 0);

// One that is good only for laying out a model, to learn its size. It needs no accelerator.
absl::StatusOr<std::unique_ptr<Backend>> CreateMeasure(std::string_view target);

}  // namespace shoal
