#pragma once

#include "kernels/backend.h"
#include "kernels/cpu/thread_pool.h"

namespace shoal::cpu {

// Does nothing unless `op` is a row program. These are the same for every target.
void RunProgram(const Op& op, ThreadPool& pool);

}  // namespace shoal::cpu
