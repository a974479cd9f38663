#pragma once

#include <cstddef>
#include <filesystem>
#include <optional>
#include <string>
#include <vector>

#include "comm/device_transport.h"
#include "elastic/controller.h"
#include "kernels/devices.h"

namespace shoal {

struct AdminOptions {
  std::string host = "127.0.0.1";
  int port = 8001;  // 0 picks a free one.
  bool loopback = true;
  std::string token;  // Empty for none.
  std::optional<std::filesystem::path> tls_cert;
  std::optional<std::filesystem::path> tls_key;
};

// A size of 0 is chosen from the model and the machine.
struct CoordinatorOptions {
  std::string model_name;
  std::filesystem::path checkpoint;
  bool dummy_weights = false;
  WeightFormat weight_format = WeightFormat::kBf16;
  Device device = Device::kAuto;
  std::string kernel_target;  // Empty for that device's fastest.
  All2All all2all = All2All::kAuto;
  bool gpudirect = false;

  int max_model_len = 0;
  int max_num_seqs = 256;
  int max_num_batched_tokens = 0;
  int mixed_prefill_tokens = 0;
  int kv_cache_tokens = 0;
  bool prefix_caching = true;

  // Of each local worker.
  int threads = 0;
  size_t worker_memory = 0;
  double gpu_memory_utilization = 0.9;
  int local_gpus = 0;                        // That they are dealt out to. ChooseDevice() sets it.
  std::vector<std::vector<int>> numa_nodes;  // Likewise, by their CPUs. Empty to bind no worker.
  bool worker_per_numa_node = false;         // Nothing says how many workers start.

  std::optional<std::filesystem::path> eplb_trace;
  size_t eplb_trace_bytes = size_t{64} << 20;
  std::optional<std::filesystem::path> eplb_placement;

  ControllerOptions group;  // Its grid comes from the model, and its first placement from the file.
  AdminOptions admin;
  std::string kubernetes_deployment;  // Set if the workers are its pods.
};

}  // namespace shoal
