#include "engine/expert_store.h"

#include <algorithm>

#include "absl/memory/memory.h"
#include "absl/status/status_macros.h"

namespace shoal {
namespace {

// Calls `visit` on each run of neighbours, so that huge pages that they share are treated whole.
template <typename Visit>
void ForEachRun(const ExpertStore& store, const Holdings& experts, Visit visit) {
  for (size_t first = 0, end = 1; first < experts.size(); first = end++) {
    while (end < experts.size() &&
           static_cast<int>(experts[end]) == static_cast<int>(experts[end - 1]) + 1) {
      ++end;
    }
    visit(DeviceBytes(store.Blob(experts[first]).address(), (end - first) * store.blob_bytes()));
  }
}

}  // namespace

absl::StatusOr<std::unique_ptr<ExpertStore>> ExpertStore::Create(Backend& backend,
                                                                 const ExpertGrid& grid,
                                                                 ExpertSlots slots) {
  slots = backend.LayOut(slots);
  ABSL_ASSIGN_OR_RETURN(slots.blobs, backend.Reserve(slots.blob_bytes * grid.size()));
  return absl::WrapUnique(new ExpertStore(backend, grid, slots));
}

ExpertSlots ExpertStore::SlotsOf(int layer) const {
  ExpertSlots slots = slots_;
  const size_t layer_bytes = grid_.experts * blob_bytes();
  slots.blobs = slots_.blobs.Slice(layer * layer_bytes, layer_bytes);
  return slots;
}

DeviceBytes ExpertStore::Blob(ExpertId expert) const {
  return slots_.blobs.Slice(static_cast<size_t>(expert) * blob_bytes(), blob_bytes());
}

Matrix ExpertStore::GateUp(ExpertId expert) const {
  return {slots_.gate_up(), Blob(expert).Slice(0, slots_.down_offset)};
}

Matrix ExpertStore::Down(ExpertId expert) const {
  return {slots_.down(),
          Blob(expert).Slice(slots_.down_offset, slots_.bias_offset - slots_.down_offset)};
}

DeviceSpan<float> ExpertStore::Biases(ExpertId expert) const {
  return Blob(expert).Slice(slots_.bias_offset, slots_.bias_count() * sizeof(float)).As<float>();
}

absl::Status ExpertStore::Open(const Holdings& experts) {
  const absl::MutexLock lock(mutex_);
  absl::Status status;
  ForEachRun(*this, experts, [&](DeviceBytes run) { status.Update(backend_.Back(run)); });
  open_ = Union(open_, experts);
  return status;
}

void ExpertStore::MarkFilled(const Holdings& experts) {
  const absl::MutexLock lock(mutex_);
  filled_ = Union(filled_, experts);
}

void ExpertStore::KeepOnly(const Holdings& experts) {
  const absl::MutexLock lock(mutex_);
  filled_ = Intersection(filled_, experts);
  ForEachRun(*this, Difference(open_, filled_), [&](DeviceBytes run) { backend_.Release(run); });
  open_ = filled_;
}

Holdings ExpertStore::held() const {
  const absl::MutexLock lock(mutex_);
  return filled_;
}

size_t ExpertStore::backed_bytes() const {
  const absl::MutexLock lock(mutex_);
  return open_.size() * blob_bytes();
}

absl::Status ExpertStore::Read(ExpertId expert, size_t offset, absl::Span<std::byte> out) const {
  const absl::MutexLock lock(mutex_);
  if (!std::ranges::binary_search(filled_, expert)) return absl::NotFoundError("no such expert");
  return backend_.ReadNow(Blob(expert), offset, out);
}

}  // namespace shoal
