// Both sources refer to their table, which must outlive them.
#pragma once

#include <filesystem>
#include <memory>

#include "absl/status/statusor.h"
#include "engine/weights/weight_table.h"

namespace shoal {

// Fails if a tensor is missing, misshapen or left over.
absl::StatusOr<std::unique_ptr<WeightSource>> OpenCheckpointWeights(
    const std::filesystem::path& checkpoint, const WeightTable& table);

// Random matrices, norms of ones, and no biases. The same on every worker.
std::unique_ptr<WeightSource> CreateDummyWeights(const WeightTable& table);

}  // namespace shoal
