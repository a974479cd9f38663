// A Gpu on CUDA's runtime, which is linked statically and finds the driver by itself.
#include <cuda.h>
#include <cuda_runtime_api.h>

#include <cstdlib>
#include <cstring>
#include <map>
#include <utility>

#include "absl/status/status_macros.h"
#include "absl/strings/escaping.h"
#include "absl/strings/str_cat.h"
#include "absl/synchronization/mutex.h"
#include "kernels/cuda/driver/entry_points.h"
#include "kernels/cuda/gpu.h"

namespace shoal::cuda {
namespace {

// Streams that share one of the GPU's queues wait for each other, and so for a kernel that waits
// for a peer. There are 8 unless this asks for more, before CUDA starts.
[[gnu::constructor]] void AskForMoreQueues() { setenv("CUDA_DEVICE_MAX_CONNECTIONS", "32", 0); }

absl::Status Failure(bool out_of_memory, std::string_view doing, std::string_view why) {
  return {out_of_memory ? absl::StatusCode::kResourceExhausted : absl::StatusCode::kInternal,
          absl::StrCat("CUDA cannot ", doing, ": ", why)};
}

absl::Status Check(cudaError_t error, std::string_view doing) {
  if (error == cudaSuccess) return absl::OkStatus();
  return Failure(error == cudaErrorMemoryAllocation, doing, cudaGetErrorString(error));
}

absl::Status Check(CUresult result, std::string_view doing) {
  if (result == CUDA_SUCCESS) return absl::OkStatus();
  if (result == CUDA_ERROR_OUT_OF_MEMORY) return Failure(true, doing, "out of memory");
  return Failure(false, doing, absl::StrCat("driver error ", result));
}

// The runtime has no calls for virtual memory, and linking the driver would need one to be there.
template <typename Function>
Function* FromDriver(const char* name) {
  void* address = nullptr;
  cudaGetDriverEntryPointByVersion(name, &address, 12000, cudaEnableDefault);
  CHECK(address != nullptr) << "the driver lacks " << name;
  return reinterpret_cast<Function*>(address);
}
#define SHOAL_DRIVER(name)                                           \
  [] {                                                               \
    static auto* const function = FromDriver<decltype(name)>(#name); \
    return function;                                                 \
  }()

CUdeviceptr AddressOf(const std::byte* address) { return reinterpret_cast<CUdeviceptr>(address); }

bool OrdersNetworkWrites(int ordinal) {
  int ordering = cudaGPUDirectRDMAWritesOrderingNone;
  cudaDeviceGetAttribute(&ordering, cudaDevAttrGPUDirectRDMAWritesOrdering, ordinal);
  return ordering >= cudaGPUDirectRDMAWritesOrderingOwner;
}

class RuntimeStream final : public Gpu::Stream {
 public:
  explicit RuntimeStream(cudaStream_t stream) : stream_(stream) {}
  ~RuntimeStream() override { cudaStreamDestroy(stream_); }

  void* handle() const override { return stream_; }

  absl::StatusOr<bool> IsIdle() const override {
    const cudaError_t error = cudaStreamQuery(stream_);
    if (error == cudaErrorNotReady) return false;
    ABSL_RETURN_IF_ERROR(Check(error, "run a library's kernel"));
    return true;
  }

 private:
  cudaStream_t stream_;
};

class RuntimeGpu final : public Gpu {
 public:
  RuntimeGpu(int ordinal, GpuFacts facts) : ordinal_(ordinal), facts_(std::move(facts)) {
    properties_.type = CU_MEM_ALLOCATION_TYPE_PINNED;
    properties_.location = {CU_MEM_LOCATION_TYPE_DEVICE, ordinal};
  }

  ~RuntimeGpu() override {
    Select();
    for (cudaGraphExec_t graph : graphs_) cudaGraphExecDestroy(graph);
    if (mark_ != nullptr) cudaEventDestroy(mark_);
    if (stream_ != nullptr) cudaStreamDestroy(stream_);
    for (const auto& [start, bytes] : reserved_) SHOAL_DRIVER(cuMemAddressFree)(start, bytes);
  }

  absl::Status Open() {
    ABSL_RETURN_IF_ERROR(Check(cudaSetDevice(ordinal_), "use the GPU"));
    ABSL_RETURN_IF_ERROR(
        Check(cudaStreamCreateWithFlags(&stream_, cudaStreamNonBlocking), "make a stream"));
    ABSL_RETURN_IF_ERROR(
        Check(cudaEventCreateWithFlags(&mark_, cudaEventDisableTiming), "make an event"));
    // This also loads each kernel now. Loading one later would wait for those that wait for a peer.
    for (size_t kernel = 0; kernel < std::variant_size_v<Kernel>; ++kernel) {
      // Kernels that divide a multiprocessor's memory differently could not run on it together.
      for (const auto& [attribute, value] :
           {std::pair(cudaFuncAttributeMaxDynamicSharedMemorySize, facts_.shared_bytes),
            std::pair(cudaFuncAttributePreferredSharedMemoryCarveout, 100)}) {
        ABSL_RETURN_IF_ERROR(
            Check(cudaFuncSetAttribute(EntryPoint(kernel), attribute, value), "load a kernel"));
      }
    }
    cudaFuncAttributes loaded{};
    ABSL_RETURN_IF_ERROR(Check(cudaFuncGetAttributes(&loaded, EntryPoint(0)), "load a kernel"));
    kernels_await_ = loaded.ptxVersion >= 90;
    return Check(SHOAL_DRIVER(cuMemGetAllocationGranularity)(&granule_bytes_, &properties_,
                                                             CU_MEM_ALLOC_GRANULARITY_MINIMUM),
                 "manage virtual memory");
  }

  const GpuFacts& facts() const override { return facts_; }
  size_t granule_bytes() const override { return granule_bytes_; }

  absl::StatusOr<std::byte*> ReserveAddresses(size_t bytes) override {
    Select();
    CUdeviceptr start = 0;
    ABSL_RETURN_IF_ERROR(
        Check(SHOAL_DRIVER(cuMemAddressReserve)(&start, bytes, granule_bytes_, 0, 0),
              "reserve addresses"));
    const absl::MutexLock lock(mutex_);
    reserved_[start] = bytes;
    return reinterpret_cast<std::byte*>(start);  // NOLINT(performance-no-int-to-ptr)
  }

  absl::Status Map(std::byte* start, size_t granules) override {
    Select();
    absl::Status status;
    size_t bytes = 0;
    while (status.ok() && bytes < granules * granule_bytes_) {
      status = MapGranule(start + bytes);
      if (status.ok()) bytes += granule_bytes_;
    }
    const CUmemAccessDesc access{properties_.location, CU_MEM_ACCESS_FLAGS_PROT_READWRITE};
    if (status.ok())
      status =
          Check(SHOAL_DRIVER(cuMemSetAccess)(AddressOf(start), bytes, &access, 1), "map memory");
    if (status.ok()) status = Clear(start, bytes);
    for (; !status.ok() && bytes > 0; bytes -= granule_bytes_)
      Unmap(start + bytes - granule_bytes_);
    return status;
  }

  void Unmap(std::byte* granule) override {
    Select();
    Note(Check(SHOAL_DRIVER(cuMemUnmap)(AddressOf(granule), granule_bytes_), "free memory"));
  }

  absl::StatusOr<Memory> AllocateOnHost(size_t bytes) override {
    Select();
    void* memory = nullptr;
    ABSL_RETURN_IF_ERROR(
        Check(cudaHostAlloc(&memory, bytes, cudaHostAllocMapped), "pin host memory"));
    std::memset(memory, 0, bytes);
    return Own(memory, cudaFreeHost);
  }

  absl::StatusOr<Shareable> AllocateShareable(size_t bytes) override {
    Select();
    void* memory = nullptr;
    // A smaller allocation would share its neighbours too.
    ABSL_RETURN_IF_ERROR(Check(cudaMalloc(&memory, RoundUp(bytes, granule_bytes_)), "get memory"));
    Memory owned = Own(memory, cudaFree);
    ABSL_RETURN_IF_ERROR(Clear(owned.get(), bytes));
    cudaIpcMemHandle_t handle;
    ABSL_RETURN_IF_ERROR(Check(cudaIpcGetMemHandle(&handle, memory), "share memory"));
    return Shareable{std::move(owned), {handle.reserved, sizeof(handle.reserved)}};
  }

  absl::StatusOr<Memory> OpenShared(const std::string& name, size_t /*bytes*/) override {
    Select();
    cudaIpcMemHandle_t handle{};
    name.copy(handle.reserved, sizeof(handle.reserved));
    void* memory = nullptr;
    ABSL_RETURN_IF_ERROR(
        Check(cudaIpcOpenMemHandle(&memory, handle, cudaIpcMemLazyEnablePeerAccess),
              "map a peer's memory"));
    return Own(memory, cudaIpcCloseMemHandle);
  }

  void FlushNetworkWrites() override {
    if (orders_network_writes_) return;
    Select();
    Note(Check(cudaDeviceFlushGPUDirectRDMAWrites(cudaFlushGPUDirectRDMAWritesTargetCurrentDevice,
                                                  cudaFlushGPUDirectRDMAWritesToOwner),
               "flush the network's writes"));
  }

  absl::StatusOr<std::unique_ptr<Stream>> OpenStream() override {
    Select();
    cudaStream_t stream = nullptr;
    ABSL_RETURN_IF_ERROR(
        Check(cudaStreamCreateWithFlags(&stream, cudaStreamNonBlocking), "make a stream"));
    return std::make_unique<RuntimeStream>(stream);
  }

  absl::Status CopyNow(void* to, const void* from, size_t bytes) override {
    Select();
    ABSL_RETURN_IF_ERROR(
        Check(cudaMemcpyAsync(to, from, bytes, cudaMemcpyDefault, cudaStreamPerThread), "copy"));
    return Check(cudaStreamSynchronize(cudaStreamPerThread), "copy");
  }

  void Enqueue(const Launch& launch) override {
    Select();
    void* argument = std::visit(
        [](const auto& kernel) { return const_cast<void*>(static_cast<const void*>(&kernel)); },
        launch.kernel);
    cudaLaunchAttribute early{cudaLaunchAttributeProgrammaticStreamSerialization};
    early.val.programmaticStreamSerializationAllowed = 1;
    const cudaLaunchConfig_t config{dim3(launch.blocks),
                                    dim3(launch.threads),
                                    launch.shared_bytes,
                                    stream_,
                                    &early,
                                    kernels_await_ && launch.starts_early ? 1U : 0U};
    Note(Check(cudaLaunchKernelExC(&config, EntryPoint(launch.kernel.index()), &argument),
               "launch a kernel"));
  }

  void EnqueueCopy(void* to, const void* from, size_t bytes) override {
    Select();
    Note(Check(cudaMemcpyAsync(to, from, bytes, cudaMemcpyDefault, stream_), "copy"));
  }

  absl::StatusOr<GraphId> Capture(absl::FunctionRef<void()> enqueue) override {
    Select();
    // Other threads may go on copying weights.
    ABSL_RETURN_IF_ERROR(
        Check(cudaStreamBeginCapture(stream_, cudaStreamCaptureModeRelaxed), "capture a graph"));
    enqueue();
    cudaGraph_t graph = nullptr;
    ABSL_RETURN_IF_ERROR(Check(cudaStreamEndCapture(stream_, &graph), "capture a graph"));
    cudaGraphExec_t runnable = nullptr;
    const cudaError_t error = cudaGraphInstantiate(&runnable, graph, 0);
    cudaGraphDestroy(graph);
    ABSL_RETURN_IF_ERROR(Check(error, "prepare a graph"));
    graphs_.push_back(runnable);
    Note(Check(cudaGraphUpload(runnable, stream_), "prepare a graph"));
    return GraphId{static_cast<int>(graphs_.size()) - 1};
  }

  void Replay(GraphId graph) override {
    Select();
    Note(Check(cudaGraphLaunch(graphs_[static_cast<int>(graph)], stream_), "launch a graph"));
  }

  absl::Status Wait() override {
    Select();
    return AfterWait(cudaStreamSynchronize(stream_));
  }

  void Mark() override {
    Select();
    Note(Check(cudaEventRecord(mark_, stream_), "mark a step"));
  }

  absl::Status WaitForMark() override {
    Select();
    return AfterWait(cudaEventSynchronize(mark_));
  }

 private:
  absl::Status AfterWait(cudaError_t error) {
    Note(Check(error, "run a step"));
    const absl::MutexLock lock(mutex_);
    return std::exchange(error_, absl::OkStatus());
  }
  // The choice of GPU is each thread's own.
  void Select() const { cudaSetDevice(ordinal_); }

  void Note(const absl::Status& status) {
    if (status.ok()) return;
    const absl::MutexLock lock(mutex_);
    error_.Update(status);
  }

  Memory Own(void* memory, cudaError_t (*release)(void*)) const {
    return {static_cast<std::byte*>(memory), [release, ordinal = ordinal_](std::byte* owned) {
              cudaSetDevice(ordinal);
              release(owned);
            }};
  }

  absl::Status MapGranule(std::byte* address) const {
    CUmemGenericAllocationHandle memory = 0;
    ABSL_RETURN_IF_ERROR(
        Check(SHOAL_DRIVER(cuMemCreate)(&memory, granule_bytes_, &properties_, 0), "get memory"));
    const CUresult mapped =
        SHOAL_DRIVER(cuMemMap)(AddressOf(address), granule_bytes_, 0, memory, 0);
    // The mapping keeps the memory for as long as it lasts.
    SHOAL_DRIVER(cuMemRelease)(memory);
    return Check(mapped, "map memory");
  }

  static absl::Status Clear(std::byte* start, size_t bytes) {
    ABSL_RETURN_IF_ERROR(
        Check(cudaMemsetAsync(start, 0, bytes, cudaStreamPerThread), "clear memory"));
    return Check(cudaStreamSynchronize(cudaStreamPerThread), "clear memory");
  }

  const int ordinal_;
  const GpuFacts facts_;
  CUmemAllocationProp properties_{};
  size_t granule_bytes_ = 0;
  const bool orders_network_writes_ = OrdersNetworkWrites(ordinal_);
  bool kernels_await_ = false;  // Whether AwaitEarlierKernels() does anything.
  cudaStream_t stream_ = nullptr;
  cudaEvent_t mark_ = nullptr;
  std::vector<cudaGraphExec_t> graphs_;

  absl::Mutex mutex_;
  std::map<CUdeviceptr, size_t> reserved_ ABSL_GUARDED_BY(mutex_);
  absl::Status error_ ABSL_GUARDED_BY(mutex_);
};

}  // namespace

absl::StatusOr<std::vector<GpuFacts>> ListGpus() {
  int count = 0;
  if (const cudaError_t error = cudaGetDeviceCount(&count); error != cudaSuccess) {
    // The error is the same for a driver that is too old and for none.
    int driver = 0;
    cudaDriverGetVersion(&driver);
    if (driver > 0 && error != cudaErrorNoDevice) {
      return absl::FailedPreconditionError(
          absl::StrCat("CUDA cannot use the GPUs here: ", cudaGetErrorString(error)));
    }
    return absl::NotFoundError(absl::StrCat("CUDA finds no GPU: ", cudaGetErrorString(error)));
  }
  std::vector<GpuFacts> gpus;
  for (int ordinal = 0; ordinal < count; ++ordinal) {
    cudaDeviceProp gpu{};
    ABSL_RETURN_IF_ERROR(Check(cudaGetDeviceProperties(&gpu, ordinal), "describe a GPU"));
    gpus.push_back({absl::BytesToHexString({gpu.uuid.bytes, sizeof(gpu.uuid.bytes)}),
                    10 * gpu.major + gpu.minor, gpu.multiProcessorCount, gpu.totalGlobalMem,
                    static_cast<int>(gpu.sharedMemPerBlockOptin)});
    gpus.back().takes_network_writes =
        gpu.gpuDirectRDMASupported != 0 &&
        (OrdersNetworkWrites(ordinal) ||
         (gpu.gpuDirectRDMAFlushWritesOptions & cudaFlushGPUDirectRDMAWritesOptionHost) != 0);
  }
  for (int from = 0; from < count; ++from) {
    for (int to = 0; to < count; ++to) {
      int reaches = from == to ? 1 : 0;
      if (from != to) cudaDeviceCanAccessPeer(&reaches, from, to);
      if (reaches != 0) gpus[from].reachable.push_back(gpus[to].id);
    }
  }
  return gpus;
}

absl::StatusOr<std::unique_ptr<Gpu>> OpenGpu(int ordinal) {
  ABSL_ASSIGN_OR_RETURN(const std::vector<GpuFacts> gpus, ListGpus());
  auto gpu = std::make_unique<RuntimeGpu>(ordinal, gpus.at(ordinal));
  ABSL_RETURN_IF_ERROR(gpu->Open());
  return gpu;
}

}  // namespace shoal::cuda
