#pragma once

#include <filesystem>
#include <string>

#include "absl/status/statusor.h"

namespace shoal {

enum class CheckpointFiles { kAll, kWithoutWeights, kConfigOnly };

// Returns the folder that holds `model`, which is a folder itself or a Hugging Face name. A name is
// downloaded into the standard cache, with progress on standard error.
absl::StatusOr<std::filesystem::path> ResolveCheckpoint(const std::string& model,
                                                        CheckpointFiles files);

}  // namespace shoal
