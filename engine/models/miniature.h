#pragma once

#include "engine/models/spec.h"

namespace shoal {

// A tiny model for dummy weights, with one of each kind of block that `spec` has, in the same
// formats and with heads of the same size. So it runs the same kernels.
ModelSpec MiniatureOf(ModelSpec spec);

}  // namespace shoal
