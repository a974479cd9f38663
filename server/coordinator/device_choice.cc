#include "server/coordinator/device_choice.h"

#include <algorithm>
#include <utility>

#include "absl/status/status_macros.h"
#include "absl/strings/str_cat.h"
#include "kernels/cpu/cpu_backend.h"
#include "kernels/devices.h"
#include "server/worker/numa.h"

namespace shoal {
namespace {

size_t LeastMemory(const std::vector<Accelerator>& gpus) {
  return std::ranges::min(gpus, {}, &Accelerator::memory_bytes).memory_bytes;
}

void ShareOutGpuMemory(CoordinatorOptions& options, size_t gpu_memory, int workers) {
  if (options.worker_memory > 0) return;
  const double usable = options.gpu_memory_utilization * static_cast<double>(gpu_memory);
  // A size of 0 would mean the host's memory.
  options.worker_memory = std::max<size_t>(static_cast<size_t>(usable) / workers, 1);
}

absl::Status ShareOutGpus(CoordinatorOptions& options) {
  const int workers = options.group.local_workers + options.group.standby;
  if (workers == 0) return absl::OkStatus();
  ABSL_ASSIGN_OR_RETURN(const std::vector<Accelerator> gpus, FindAccelerators());
  ABSL_RETURN_IF_ERROR(CheckAvailable(options.all2all));
  options.local_gpus = static_cast<int>(gpus.size());
  ShareOutGpuMemory(options, LeastMemory(gpus), CeilDiv(workers, options.local_gpus));
  return absl::OkStatus();
}

void ShareOutNumaNodes(CoordinatorOptions& options) {
  options.numa_nodes = UsableNumaNodes();
  const auto nodes = static_cast<int>(options.numa_nodes.size());
  ControllerOptions& group = options.group;
  if (options.worker_per_numa_node && nodes > 0 && nodes <= group.max_workers) {
    group.initial_workers = group.local_workers = nodes;
  }
}

}  // namespace

absl::Status ChooseDevice(CoordinatorOptions& options) {
  std::string& target = options.kernel_target;
  if (target.empty() && options.device != Device::kCpu) {
    const absl::StatusOr<std::vector<Accelerator>> gpus = FindAccelerators();
    if (gpus.ok()) target = gpus->front().target;
    if (!gpus.ok() && options.device == Device::kCuda) {
      return absl::NotFoundError(
          absl::StrCat(gpus.status().message(),
                       options.group.local_workers > 0
                           ? ""
                           : "; name the workers' GPUs, as in --kernel-target CUDA_SM90"));
    }
    if (!gpus.ok()) WarnIfPassedOver(gpus.status());
  }
  if (target.empty()) target = CpuTargets().front();
  const bool gpu = NeedsAccelerator(target);
  if (options.device == (gpu ? Device::kCpu : Device::kCuda)) {
    return absl::InvalidArgumentError(
        absl::StrCat("--kernel-target ", target, " is not for this --device"));
  }
  if (!gpu && (options.all2all == All2All::kNccl || options.gpudirect)) {
    return absl::InvalidArgumentError(
        absl::StrCat(options.gpudirect ? "--gpudirect" : "--all2all-backend nccl",
                     " is for GPUs, and the device is the CPU"));
  }

  const DeviceDefaults defaults = DefaultsFor(target);
  if (options.max_num_batched_tokens == 0)
    options.max_num_batched_tokens = defaults.max_num_batched_tokens;
  options.group.touch = defaults.touch;
  if (gpu) return ShareOutGpus(options);
  ShareOutNumaNodes(options);
  return absl::OkStatus();
}

absl::Status AssumeDevice(CoordinatorOptions& options, size_t gpu_memory) {
  if (gpu_memory > 0 && options.device == Device::kCpu) {
    return absl::InvalidArgumentError("--gpu-memory is for GPUs, and the device is the CPU");
  }
  if (gpu_memory > 0) options.device = Device::kCuda;
  if (options.device == Device::kCuda && options.kernel_target.empty()) {
    options.kernel_target = kAssumedGpuTarget;
  }
  options.group.local_workers = 0;
  const int standby = std::exchange(options.group.standby, 0);
  ABSL_RETURN_IF_ERROR(ChooseDevice(options));
  options.group.standby = standby;
  if (!NeedsAccelerator(options.kernel_target)) return absl::OkStatus();
  if (gpu_memory == 0) {
    const absl::StatusOr<std::vector<Accelerator>> gpus = FindAccelerators();
    gpu_memory = gpus.ok() ? LeastMemory(*gpus) : kAssumedGpuMemory;
  }
  ShareOutGpuMemory(options, gpu_memory, /*workers=*/1);
  return absl::OkStatus();
}

}  // namespace shoal
