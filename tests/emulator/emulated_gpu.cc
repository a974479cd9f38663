// Takes the place of CUDA in a program that links it: two GPUs that can map each other's memory.
#include <fcntl.h>
#include <sys/mman.h>
#include <unistd.h>

#include <cerrno>
#include <cstring>
#include <functional>
#include <thread>
#include <utility>

#include "absl/strings/str_cat.h"
#include "absl/synchronization/mutex.h"
#include "kernels/cuda/gpu.h"
#include "tests/emulator/blocks.h"

namespace shoal::cuda {
namespace {

constexpr char kStaleCopy[] = "a graph would go on copying from the same host memory";

// Nothing runs before Wait() or Mark(), as nothing need on a real one.
class EmulatedGpu final : public Gpu {
 public:
  explicit EmulatedGpu(GpuFacts facts) : facts_(std::move(facts)) {}

  const GpuFacts& facts() const override { return facts_; }
  // Small, so that a read past the end of a buffer faults.
  size_t granule_bytes() const override { return getpagesize(); }

  absl::StatusOr<std::byte*> ReserveAddresses(size_t bytes) override {
    const absl::MutexLock lock(mutex_);
    return reserved_.emplace_back(MapFile(-1, bytes, PROT_NONE)).get();
  }

  absl::Status Map(std::byte* start, size_t granules) override {
    PCHECK(mprotect(start, granules * granule_bytes(), PROT_READ | PROT_WRITE) == 0);
    return absl::OkStatus();
  }

  void Unmap(std::byte* granule) override {
    PCHECK(madvise(granule, granule_bytes(), MADV_DONTNEED) == 0 &&
           mprotect(granule, granule_bytes(), PROT_NONE) == 0);
  }

  absl::StatusOr<Memory> AllocateOnHost(size_t bytes) override { return MapFile(-1, bytes); }

  absl::StatusOr<Shareable> AllocateShareable(size_t bytes) override {
    const int file = memfd_create("mailbox", MFD_CLOEXEC);
    PCHECK(ftruncate(file, static_cast<off_t>(bytes)) == 0);
    return Shareable{MapFile(file, bytes), absl::StrCat("/proc/", getpid(), "/fd/", file)};
  }

  absl::StatusOr<Memory> OpenShared(const std::string& handle, size_t bytes) override {
    const int file = open(handle.c_str(), O_RDWR | O_CLOEXEC);
    if (file < 0) return absl::ErrnoToStatus(errno, "cannot map a peer's memory");
    return MapFile(file, bytes);
  }

  void FlushNetworkWrites() override {}

  // The emulated NCCL launches no kernels, and wants only the GPU's id.
  absl::StatusOr<std::unique_ptr<Stream>> OpenStream() override {
    struct Unused final : Stream {
      explicit Unused(std::string id) : gpu(std::move(id)) {}
      void* handle() const override { return gpu.data(); }
      absl::StatusOr<bool> IsIdle() const override { return true; }
      mutable std::string gpu;
    };
    return std::make_unique<Unused>(facts_.id);
  }

  absl::Status CopyNow(void* to, const void* from, size_t bytes) override {
    std::memcpy(to, from, bytes);
    return absl::OkStatus();
  }

  void Enqueue(const Launch& launch) override {
    CHECK(!capturing_ || !std::holds_alternative<CopyRanges>(launch.kernel)) << kStaleCopy;
    queue_.emplace_back([launch] { Emulate(launch); });
  }

  void EnqueueCopy(void* to, const void* from, size_t bytes) override {
    CHECK(!capturing_) << kStaleCopy;
    queue_.emplace_back([=] { std::memcpy(to, from, bytes); });
  }

  absl::StatusOr<GraphId> Capture(absl::FunctionRef<void()> enqueue) override {
    Work before = std::exchange(queue_, {});
    capturing_ = true;
    enqueue();
    capturing_ = false;
    graphs_.push_back(std::exchange(queue_, std::move(before)));
    return GraphId{static_cast<int>(graphs_.size()) - 1};
  }

  void Replay(GraphId graph) override {
    queue_.emplace_back([=, this] { Run(graphs_[static_cast<int>(graph)]); });
  }

  absl::Status Wait() override {
    CHECK(!capturing_);
    marked_ = {};
    Run(std::exchange(queue_, {}));
    return absl::OkStatus();
  }

  void Mark() override {
    CHECK(!marked_.joinable());
    marked_ = std::jthread(Run, std::exchange(queue_, {}));
  }

  absl::Status WaitForMark() override {
    marked_ = {};
    return absl::OkStatus();
  }

 private:
  using Work = std::vector<std::function<void()>>;

  static void Run(const Work& work) {
    for (const std::function<void()>& item : work) item();
  }

  // Anonymous memory if `file` is -1. Otherwise it owns the file.
  static Memory MapFile(int file, size_t bytes, int access = PROT_READ | PROT_WRITE) {
    void* start =
        mmap(nullptr, bytes, access,
             file < 0 ? MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE : MAP_SHARED, file, 0);
    PCHECK(start != MAP_FAILED);
    return {static_cast<std::byte*>(start), [=](std::byte* mapped) {
              munmap(mapped, bytes);
              if (file >= 0) close(file);
            }};
  }

  const GpuFacts facts_;
  absl::Mutex mutex_;
  std::vector<Memory> reserved_ ABSL_GUARDED_BY(mutex_);
  Work queue_;
  std::vector<Work> graphs_;
  bool capturing_ = false;
  std::jthread marked_;
};

}  // namespace

absl::StatusOr<std::vector<GpuFacts>> ListGpus() {
  const std::vector<std::string> ids = {"first", "second"};
  constexpr size_t kMemoryBytes = size_t{2} << 30;
  std::vector<GpuFacts> gpus;
  gpus.reserve(ids.size());
  for (const std::string& id : ids) {
    gpus.push_back({id, 90, 2, kMemoryBytes, kEmulatedSharedBytes, ids,
                    /*takes_network_writes=*/true, /*memory_is_hosts=*/true});
  }
  return gpus;
}

absl::StatusOr<std::unique_ptr<Gpu>> OpenGpu(int ordinal) {
  return std::make_unique<EmulatedGpu>(ListGpus()->at(ordinal));
}

}  // namespace shoal::cuda
