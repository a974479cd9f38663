#pragma once

#include "absl/status/status.h"
#include "engine/models/spec.h"
#include "kernels/backend.h"

namespace shoal {

// Scores some text with a miniature of the model on `backend` and on the CPU. Fails unless they
// agree, and the back end gives the same bits however the text is cut into steps. The back end is
// of no use after.
absl::Status CheckAgainstCpu(Backend& backend, const ModelSpec& spec);

}  // namespace shoal
