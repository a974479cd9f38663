#include "kernels/cpu/cpu_backend.h"

#include <sys/mman.h>
#include <unistd.h>

#include <cerrno>
#include <cstdint>
#include <cstring>
#include <utility>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "kernels/cpu/packing.h"
#include "kernels/cpu/targets.h"
#include "kernels/cpu/thread_pool.h"
#include "kernels/cuda/packing.h"

namespace shoal {
namespace {

std::byte* AlignDown(std::byte* address, size_t unit = getpagesize()) {
  return address - reinterpret_cast<uintptr_t>(address) % unit;
}

std::byte* AlignUp(std::byte* address, size_t unit = getpagesize()) {
  return AlignDown(address + unit - 1, unit);
}

class CpuBackend : public Backend {
 public:
  CpuBackend(cpu::Target target, int threads) : target_(std::move(target)), pool_(threads) {}

  ~CpuBackend() override {
    for (const absl::Span<std::byte> mapping : mappings_) munmap(mapping.data(), mapping.size());
  }

  std::string target() const override { return target_.name; }

  absl::StatusOr<DeviceBytes> Reserve(size_t bytes) override {
    const size_t size = RoundUp(bytes, kHugePageBytes) + kHugePageBytes;
    void* start =
        mmap(nullptr, size, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
    if (start == MAP_FAILED) {
      return absl::ErrnoToStatus(errno,
                                 absl::StrCat("cannot reserve ", bytes, " bytes of addresses"));
    }
    madvise(start, size, MADV_HUGEPAGE);
    mappings_.emplace_back(static_cast<std::byte*>(start), size);
    return DeviceBytes(AlignUp(mappings_.back().data(), kHugePageBytes), bytes);
  }

  absl::Status Back(DeviceBytes range) override {
    std::byte* start = AlignDown(range.address());
    if (mprotect(start, AlignUp(range.address() + range.size()) - start, PROT_READ | PROT_WRITE) !=
        0) {
      return absl::ErrnoToStatus(errno,
                                 absl::StrCat("cannot get ", range.size(), " bytes of memory"));
    }
    return absl::OkStatus();
  }

  void Release(DeviceBytes range) override {
    // A page at either end may be shared with a neighbour.
    std::byte* start = AlignUp(range.address());
    std::byte* end = AlignDown(range.address() + range.size());
    if (start >= end) return;
    madvise(start, end - start, MADV_DONTNEED);
    mprotect(start, end - start, PROT_NONE);
  }

  void CopyNow(void* to, const void* from, size_t bytes) override { std::memcpy(to, from, bytes); }

  uint64_t progress() const override { return pool_.progress(); }

  void SetThreads(int threads) override { pool_.Resize(threads); }

  size_t PackedBytes(const MatrixShape& shape) const override { return cpu::PackedBytes(shape); }

  size_t CacheBytes(const AttentionShape& shape) const override {
    return shape.kv_heads * cpu::CachedHeadSize(shape) * sizeof(Bf16);
  }

  absl::Status Load(const Matrix& matrix, const RowReader& read_rows) override {
    return pool_.RunEach(cpu::PanelCount(matrix.shape), [&](int panel) {
      const absl::StatusOr<const std::byte*> columns =
          cpu::ReadPanel(matrix.shape, panel, read_rows);
      for (int first = 0; columns.ok() && first < cpu::kPanelWidth; first += cpu::kStripWidth) {
        target_.pack(*columns + first * SourceRowBytes(matrix.shape), matrix.shape,
                     cpu::StripOf(matrix, panel, first));
      }
      return columns.status();
    });
  }

  void Enqueue(const Op& op) override {
    if (status_.ok()) status_ = target_.run(op, pool_);
  }

  void EnqueueCopy(void* to, const void* from, size_t bytes) override {
    if (status_.ok() && bytes > 0) std::memcpy(to, from, bytes);
  }

  void EnqueueHostCall(absl::AnyInvocable<absl::Status()> call) override {
    if (status_.ok()) status_ = call();
  }

  absl::Status Finish() override { return std::exchange(status_, absl::OkStatus()); }

 private:
  const cpu::Target target_;
  cpu::ThreadPool pool_;
  std::vector<absl::Span<std::byte>> mappings_;
  absl::Status status_;
};

class GpuMeasure final : public CpuBackend {
 public:
  GpuMeasure() : CpuBackend({}, 1) {}

  size_t PackedBytes(const MatrixShape& shape) const override { return cuda::PackedBytes(shape); }
  size_t CacheBytes(const AttentionShape& shape) const override { return cuda::CacheBytes(shape); }
};

}  // namespace

std::unique_ptr<Backend> CreateGpuMeasure() { return std::make_unique<GpuMeasure>(); }

std::vector<std::string> CpuTargets() {
  std::vector<std::string> names;
  for (const cpu::Target& target : cpu::SupportedTargets()) names.push_back(target.name);
  return names;
}

absl::StatusOr<std::unique_ptr<Backend>> CreateCpuBackend(std::string_view target, int threads) {
  for (const cpu::Target& supported : cpu::SupportedTargets()) {
    if (supported.name == target) return std::make_unique<CpuBackend>(supported, threads);
  }
  return absl::FailedPreconditionError(absl::StrCat("this processor cannot run the kernel target ",
                                                    target, "; it can run ",
                                                    absl::StrJoin(CpuTargets(), ", ")));
}

}  // namespace shoal
