#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <optional>
#include <vector>

#include "absl/status/statusor.h"
#include "engine/batch.h"
#include "engine/blocks/block.h"
#include "engine/blocks/head.h"
#include "engine/expert_store.h"
#include "engine/page_pool.h"
#include "eplb/token_split.h"

namespace shoal {

// What a worker needs, in bytes.
struct Footprint {
  size_t fixed = 0;  // Dense weights and workspace.
  size_t expert = 0;
  size_t page = 0;
  int running_state_pages = 0;

  int PagesOf(int tokens) const { return PagesFor(tokens) + running_state_pages; }
};

// How one worker's tokens reach their experts during one epoch. Vectors are by expert.
struct Routing {
  Seating seating;
  std::vector<int32_t> homes;  // Of a first replica.
  std::vector<int32_t> held;
  TokenSplit split;

  Company company() const;
  static Routing For(const ExpertGrid& grid, const Placement& placement, const SplitRule& rule,
                     WorkerId worker);
};

// What this worker's experts did in a step.
struct ExpertWork {
  std::vector<int32_t> tally;  // Rows, by expert.
  uint64_t nanoseconds = 0;
};

// A model laid out on one device. Used by the thread that uses the back end, except where noted.
class Model {
 public:
  // The host's side of a pass.
  struct Work {
    int32_t count = 0;
    int32_t chunk_count = 0;
    std::vector<Extent> credits;
    ExpertWork experts;
    Head::Work head;  // With a result for each of the batch's samples.
  };

  // Takes addresses but no memory, so this is also how to learn a model's size and tensors.
  static absl::StatusOr<std::unique_ptr<Model>> Create(Backend& backend, ModelSpec spec,
                                                       const StepLimits& limits);

  // Any thread may use these.
  const ModelSpec& spec() const { return spec_; }
  const StepLimits& limits() const { return limits_; }
  const WeightTable& weights() const { return table_; }
  Footprint footprint() const;
  size_t max_message_bytes() const;
  ExpertStore& experts() const { return *experts_; }
  // All dense weights, as one blob that is the same on every worker.
  DeviceBytes dense() const { return dense_.taken(); }

  // Backs the dense weights and the workspace.
  absl::Status Allocate();
  absl::Status LoadDense(const WeightSource& source);
  // The expert's slot must be open.
  absl::Status LoadExpert(ExpertId expert, const WeightSource& source);

  absl::Status SetRouting(const Routing& routing);
  // Lets the back end record every kind of pass like this one, with no peer involved.
  absl::Status Rehearse(Pass pass);
  // The work and the batch must stay where they are until the back end has finished.
  void Enqueue(const Batch& batch, absl::Span<const Extent> credits, const Pass& pass, Work& work);

  Backend& backend() const { return backend_; }

 private:
  Model(Backend& backend, ModelSpec spec, const StepLimits& limits, Arena dense, Arena workspace)
      : backend_(backend),
        spec_(std::move(spec)),
        limits_(limits),
        dense_(dense),
        workspace_(workspace) {}

  absl::Status Build();
  void EnqueueBlocks(Pass pass);

  Backend& backend_;
  const ModelSpec spec_;
  StepLimits limits_;
  Arena dense_;
  Arena workspace_;
  std::unique_ptr<ExpertStore> experts_;
  WeightTable table_;
  size_t page_bytes_ = 0;
  size_t cell_bytes_ = 0;

  std::optional<StepBuffers> buffers_;
  Matrix embeddings_;
  std::vector<std::unique_ptr<Block>> blocks_;
  std::optional<Head> head_;
};

}  // namespace shoal
