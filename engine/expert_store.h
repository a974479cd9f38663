#pragma once

#include <cstddef>
#include <memory>

#include "absl/status/statusor.h"
#include "absl/synchronization/mutex.h"
#include "eplb/placement.h"
#include "kernels/backend.h"

namespace shoal {

// The experts that a worker holds. Every expert of the model has a slot of its own at a fixed
// address, with memory behind it only while it is wanted, so no slot is ever reused for another.
// Thread-safe.
class ExpertStore {
 public:
  // It lays the slots out, and gives them their addresses.
  static absl::StatusOr<std::unique_ptr<ExpertStore>> Create(Backend& backend,
                                                             const ExpertGrid& grid,
                                                             ExpertSlots slots);

  const ExpertGrid& grid() const { return grid_; }
  size_t blob_bytes() const { return slots_.blob_bytes; }
  ExpertSlots SlotsOf(int layer) const;
  DeviceBytes Blob(ExpertId expert) const;
  Matrix GateUp(ExpertId expert) const;
  Matrix Down(ExpertId expert) const;
  DeviceSpan<float> Biases(ExpertId expert) const;

  // Backs slots so that they can be filled.
  absl::Status Open(const Holdings& experts);
  void MarkFilled(const Holdings& experts);
  // Frees every other slot, filled or not. No step may still use one.
  void KeepOnly(const Holdings& experts);

  Holdings held() const;
  size_t backed_bytes() const;
  // Fails unless the expert is held and the range is within its blob.
  absl::Status Read(ExpertId expert, size_t offset, absl::Span<std::byte> out) const;

 private:
  ExpertStore(Backend& backend, const ExpertGrid& grid, const ExpertSlots& slots)
      : backend_(backend), grid_(grid), slots_(slots) {}

  Backend& backend_;
  const ExpertGrid grid_;
  const ExpertSlots slots_;  // Of all layers.

  mutable absl::Mutex mutex_;
  Holdings open_ ABSL_GUARDED_BY(mutex_);
  Holdings filled_ ABSL_GUARDED_BY(mutex_);  // Among the open ones.
};

}  // namespace shoal
