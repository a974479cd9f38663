// All that Shoal uses of CUDA. The tests link an emulator in its place.
#pragma once

#include <cstddef>
#include <memory>
#include <string>
#include <vector>

#include "absl/functional/function_ref.h"
#include "absl/status/statusor.h"
#include "kernels/cuda/launch.h"

namespace shoal::cuda {

struct GpuFacts {
  std::string id;        // The same in every process.
  int architecture = 0;  // 90 for sm_90.
  int processors = 0;
  size_t memory_bytes = 0;
  int shared_bytes = 0;                // The most for a block.
  std::vector<std::string> reachable;  // The GPUs whose memory it can map, itself among them.
  bool takes_network_writes = false;   // And can make them visible to a kernel that is running.
  bool memory_is_hosts = false;
};

// One GPU with one queue. Any thread may call the methods before Enqueue().
class Gpu {
 public:
  using Memory = std::shared_ptr<std::byte>;  // It must not outlive the Gpu.
  struct Shareable {
    Memory memory;
    std::string handle;
  };
  enum class GraphId : int {};
  // For a library that launches kernels of its own, beside the queue.
  class Stream {
   public:
    virtual ~Stream() = default;
    virtual void* handle() const = 0;
    virtual absl::StatusOr<bool> IsIdle() const = 0;
  };

  virtual ~Gpu() = default;

  virtual const GpuFacts& facts() const = 0;

  // Addresses are mapped and unmapped in whole granules. All new memory holds zeros.
  virtual size_t granule_bytes() const = 0;
  virtual absl::StatusOr<std::byte*> ReserveAddresses(size_t bytes) = 0;
  virtual absl::Status Map(std::byte* start, size_t granules) = 0;
  virtual void Unmap(std::byte* granule) = 0;

  // Kernels can use it too, at the same address.
  virtual absl::StatusOr<Memory> AllocateOnHost(size_t bytes) = 0;
  // Another process opens it by its handle.
  virtual absl::StatusOr<Shareable> AllocateShareable(size_t bytes) = 0;
  virtual absl::StatusOr<Memory> OpenShared(const std::string& handle, size_t bytes) = 0;

  // Lets running kernels see what a network adapter has written into its memory.
  virtual void FlushNetworkWrites() = 0;

  // It also makes this the GPU that the library finds on the calling thread.
  virtual absl::StatusOr<std::unique_ptr<Stream>> OpenStream() = 0;

  // On a stream of the calling thread's own.
  virtual absl::Status CopyNow(void* to, const void* from, size_t bytes) = 0;

  virtual void Enqueue(const Launch& launch) = 0;
  // Host memory must be from AllocateOnHost().
  virtual void EnqueueCopy(void* to, const void* from, size_t bytes) = 0;
  // What `enqueue` enqueues is recorded, and not run.
  virtual absl::StatusOr<GraphId> Capture(absl::FunctionRef<void()> enqueue) = 0;
  virtual void Replay(GraphId graph) = 0;
  // Returns the first error of any call that could not return its own.
  virtual absl::Status Wait() = 0;
  // The same, for what came before the last Mark().
  virtual void Mark() = 0;
  virtual absl::Status WaitForMark() = 0;
};

// Fails with NotFound only if there seem to be none. It starts nothing on any of them.
absl::StatusOr<std::vector<GpuFacts>> ListGpus();

// Running out of memory is ResourceExhausted. Any other error is Internal, and may be lasting.
absl::StatusOr<std::unique_ptr<Gpu>> OpenGpu(int ordinal);

}  // namespace shoal::cuda
