#pragma once

#include <cstddef>
#include <cstdint>
#include <functional>
#include <string>
#include <variant>

#include "absl/functional/any_invocable.h"
#include "absl/functional/function_ref.h"
#include "absl/status/statusor.h"
#include "absl/types/span.h"
#include "kernels/expert_ops.h"
#include "kernels/ops.h"
#include "kernels/programs/programs.h"

namespace shoal {

using Op = std::variant<Embed, RmsNorm, MatMul, GatedMatMul, HeadMatMul, RotaryTable,
                        RotateAndCache, RotateAndCacheLatents, Attend, Sample, Route, CountChoices,
                        ChooseReplicas, PackDispatch, GroupByExpert, RunExperts, RouteAndRunAlone,
                        Combine, DeltaRule, ChooseSummaries, AttendToList, SHOAL_ROW_PROGRAMS>;

namespace cuda {
class Queue;
}  // namespace cuda

// Memory that is backed in aligned runs of this size is the fastest to read.
inline constexpr size_t kHugePageBytes = size_t{2} << 20;

// Fills `out` with whole rows of SourceRowBytes(), starting at `first_row`. In a gated matrix the
// up rows follow the gate rows. May be called from several threads at once.
using RowReader = std::function<absl::Status(int first_row, absl::Span<std::byte> out)>;

// One device. Used by one thread at a time, except where noted.
//
// Enqueued work runs in order, at some time before Finish() returns, and no sooner than the back
// end likes. Once anything fails, the rest is skipped.
class Backend {
 public:
  virtual ~Backend() = default;

  // Names the device and instruction set. Back ends with the same target give the same bits.
  virtual std::string target() const = 0;

  // Returns addresses that stay valid for the life of the back end, with no memory behind them.
  virtual absl::StatusOr<DeviceBytes> Reserve(size_t bytes) = 0;

  // Any thread may call these four, even while the queue runs.
  //
  // Puts memory behind reserved addresses. It holds zeros, or what was last written there.
  virtual absl::Status Back(DeviceBytes range) = 0;
  // Gives that memory up. No enqueued work may still use it.
  virtual void Release(DeviceBytes range) = 0;
  // Copies beside the queue, and returns when done. Either side may be host memory.
  virtual void CopyNow(void* to, const void* from, size_t bytes) = 0;
  // Rises every few milliseconds while work runs, which tells a slow device from a hung one.
  virtual uint64_t progress() const = 0;

  // How many of the host's cores to compute on.
  virtual void SetThreads(int threads) = 0;

  virtual size_t PackedBytes(const MatrixShape& shape) const = 0;
  // What one layer needs in each page of the cache.
  virtual size_t CacheBytes(const AttentionShape& shape) const = 0;
  // Packs weights into `matrix`, and returns when they are there.
  virtual absl::Status Load(const Matrix& matrix, const RowReader& read_rows) = 0;

  virtual void Enqueue(const Op& op) = 0;
  // Either side may be host memory, which must then stay as it is until Finish().
  virtual void EnqueueCopy(void* to, const void* from, size_t bytes) = 0;
  // For transports that move messages on the host. It may wait for what was enqueued before.
  virtual void EnqueueHostCall(absl::AnyInvocable<absl::Status()> call) = 0;
  // Waits for the queue and returns its first failure. The back end can then be used again.
  virtual absl::Status Finish() = 0;

  // FinishToMark() is Finish() for what came before the last Mark(), so the rest may run on. If it
  // fails, it waits for all. One of the two comes between two marks.
  virtual void Mark() {}
  virtual absl::Status FinishToMark() { return Finish(); }

  // About how many rows the next dense products will have, and each expert. It changes no result.
  virtual void ExpectRows(int /*rows*/, int /*rows_per_expert*/) {}
  // Calls `enqueue`, or replays a record of it. That must enqueue only operators and messages, and
  // the same ones whenever `variant` is the same.
  virtual void Repeat(int /*variant*/, absl::FunctionRef<void()> enqueue) { enqueue(); }
  // Makes every record that Repeat() could want, and runs none.
  virtual void Rehearse(int /*variant*/, absl::FunctionRef<void()> /*enqueue*/) {}
  // How many records have been made. Any thread may call it.
  virtual uint64_t captures() const { return 0; }

  // For the transport that launches kernels of its own. Null on any other device.
  virtual cuda::Queue* cuda_queue() { return nullptr; }

  // Sets the size of a blob, and the places in it.
  ExpertSlots LayOut(ExpertSlots slots) const {
    constexpr size_t kBlobAlignment = 4096;
    slots.down_offset = PackedBytes(slots.gate_up());
    slots.bias_offset = slots.down_offset + PackedBytes(slots.down());
    slots.blob_bytes =
        RoundUp(slots.bias_offset + slots.bias_count() * sizeof(float), kBlobAlignment);
    return slots;
  }

  // CopyNow() from a range that someone else chose.
  absl::Status ReadNow(DeviceBytes from, size_t offset, absl::Span<std::byte> out) {
    if (offset > from.size() || out.size() > from.size() - offset) {
      return absl::OutOfRangeError("the range lies outside the blob");
    }
    CopyNow(out.data(), from.address() + offset, out.size());
    return absl::OkStatus();
  }

  // Both copy as many elements as `host`, a contiguous container, has.
  template <typename T, typename Container>
  void Upload(DeviceSpan<T> device, const Container& host) {
    const absl::Span<const T> values(host);
    EnqueueCopy(device.Slice(0, values.size()).address(), values.data(), values.size() * sizeof(T));
  }
  template <typename T>
  void Download(absl::Span<T> host, DeviceSpan<T> device) {
    EnqueueCopy(host.data(), device.Slice(0, host.size()).address(), host.size() * sizeof(T));
  }
};

}  // namespace shoal
