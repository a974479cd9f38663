#include "kernels/cuda/cuda_backend.h"

#include <algorithm>
#include <atomic>
#include <map>
#include <utility>

#include "absl/status/status_macros.h"
#include "absl/strings/str_cat.h"
#include "kernels/cpu/thread_pool.h"
#include "kernels/cuda/launcher.h"
#include "kernels/cuda/packer.h"

namespace shoal::cuda {
namespace {

// Large enough for a fast copy, and small enough that one expert keeps many threads busy.
constexpr size_t kLoadedAtOnce = size_t{256} << 10;

class CudaBackend final : public Backend {
 public:
  explicit CudaBackend(std::unique_ptr<Queue> queue)
      : queue_(std::move(queue)), launcher_(*queue_) {}

  std::string target() const override { return TargetOf(queue_->gpu().facts()); }
  Queue* cuda_queue() override { return queue_.get(); }

  absl::StatusOr<DeviceBytes> Reserve(size_t bytes) override {
    return queue_->addresses().Reserve(bytes);
  }
  absl::Status Back(DeviceBytes range) override { return queue_->addresses().Back(range); }
  void Release(DeviceBytes range) override { queue_->addresses().Release(range); }

  // Its caller is about to rely on the copy, and after such an error the GPU is of no more use.
  void CopyNow(void* to, const void* from, size_t bytes) override {
    QCHECK_OK(queue_->gpu().CopyNow(to, from, bytes));
  }

  uint64_t progress() const override {
    return packers_.progress() + queue_->addresses().progress() +
           std::atomic_ref(queue_->on_host().heartbeat).load();
  }
  void SetThreads(int threads) override { packers_.Resize(threads); }
  size_t PackedBytes(const MatrixShape& shape) const override { return cuda::PackedBytes(shape); }
  size_t CacheBytes(const AttentionShape& shape) const override { return cuda::CacheBytes(shape); }

  absl::Status Load(const Matrix& matrix, const RowReader& read_rows) override {
    const int each =
        kTeamBands * static_cast<int>(CeilDiv(kLoadedAtOnce, BandsBytes(matrix.shape, kTeamBands)));
    const int bands = BandCount(matrix.shape);
    return packers_.RunEach(CeilDiv(bands, each), [&](int task) -> absl::Status {
      thread_local std::vector<std::byte> packed;
      const int first = task * each;
      ABSL_RETURN_IF_ERROR(
          PackBands(matrix.shape, first, std::min(each, bands - first), read_rows, packed));
      return queue_->gpu().CopyNow(matrix.packed.address() + BandsBytes(matrix.shape, first),
                                   packed.data(), packed.size());
    });
  }

  void Enqueue(const Op& op) override { launcher_.Enqueue(op); }
  void EnqueueCopy(void* to, const void* from, size_t bytes) override {
    queue_->EnqueueCopy(to, from, bytes);
  }
  void EnqueueHostCall(absl::AnyInvocable<absl::Status()> call) override {
    if (queue_->Drain()) queue_->Fail(call());
  }
  absl::Status Finish() override { return queue_->Finish(); }
  void Mark() override { queue_->Mark(); }
  absl::Status FinishToMark() override { return queue_->FinishToMark(); }

  void ExpectRows(int rows, int rows_per_expert) override {
    launcher_.tiling = Tiling::For(rows, rows_per_expert);
  }

  void Repeat(int variant, absl::FunctionRef<void()> enqueue) override {
    if (const Gpu::GraphId* graph = GraphOf(variant, enqueue)) queue_->Replay(*graph);
  }

  void Rehearse(int variant, absl::FunctionRef<void()> enqueue) override {
    for (int index = 0; index < kCrowds * kCrowds; ++index) {
      launcher_.tiling = {static_cast<Crowd>(index / kCrowds), static_cast<Crowd>(index % kCrowds)};
      GraphOf(variant, enqueue);
    }
  }

  uint64_t captures() const override { return captures_; }

 private:
  const Gpu::GraphId* GraphOf(int variant, absl::FunctionRef<void()> enqueue) {
    const std::pair key(variant, launcher_.tiling);
    if (const auto found = graphs_.find(key); found != graphs_.end()) return &found->second;
    const absl::StatusOr<Gpu::GraphId> graph = queue_->Capture(enqueue);
    queue_->Fail(graph.status());
    // A queue that has failed records nothing.
    if (queue_->failed()) return nullptr;
    ++captures_;
    return &(graphs_[key] = *graph);
  }

  const std::unique_ptr<Queue> queue_;
  Launcher launcher_;
  cpu::ThreadPool packers_{1};
  std::map<std::pair<int, Tiling>, Gpu::GraphId> graphs_;
  std::atomic<uint64_t> captures_ = 0;
};

}  // namespace

std::string TargetOf(const GpuFacts& gpu) { return absl::StrCat("CUDA_SM", gpu.architecture); }

absl::StatusOr<std::unique_ptr<Backend>> CreateBackend(std::unique_ptr<Gpu> gpu) {
  ABSL_ASSIGN_OR_RETURN(std::unique_ptr<Queue> queue, Queue::Create(std::move(gpu)));
  return std::make_unique<CudaBackend>(std::move(queue));
}

}  // namespace shoal::cuda
