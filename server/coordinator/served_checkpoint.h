#pragma once

#include <filesystem>
#include <memory>

#include "absl/status/statusor.h"
#include "engine/model.h"
#include "proto/worker.pb.h"
#include "server/coordinator/options.h"

namespace shoal {

// The checkpoint as the coordinator has it: checked and measured, with no weight in memory.
// Immutable.
class ServedCheckpoint {
 public:
  static absl::StatusOr<ServedCheckpoint> Open(const CoordinatorOptions& options);
  // From a config.json alone, with dummy weights.
  static absl::StatusOr<ServedCheckpoint> Describe(const CoordinatorOptions& options,
                                                   const std::filesystem::path& config_file);

  const wire::Recipe& recipe() const { return recipe_; }
  const Model& model() const { return *model_; }

  // A worker chooses the range.
  absl::Status Read(const wire::WeightRange& range, wire::WeightData& out) const;

 private:
  wire::Recipe recipe_;
  std::unique_ptr<Backend> backend_;
  std::unique_ptr<Model> model_;
  std::unique_ptr<WeightSource> weights_;
};

}  // namespace shoal
