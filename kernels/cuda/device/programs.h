// Runs a row program, with a block or a warp to each part.
#pragma once

#include "kernels/cuda/device/cooperation.h"

namespace shoal::cuda {

template <bool kWide>
struct Crew {
  static SHOAL_DEVICE int first() { return kWide ? ThreadIndex() : Lane(); }
  static SHOAL_DEVICE int stride() { return kWide ? BlockThreads() : kWarpSize; }
  static SHOAL_DEVICE float Sum(float value) {
    return kWide ? BlockReduce(value, cuda::Sum()) : WarpReduce(value, cuda::Sum());
  }
};

template <RowProgram Program>
SHOAL_DEVICE void Run(const Program& program) {
  const int parts = program.parts();
  const int tasks = *program.count.address() * parts;
  const int crews = Program::kWide ? 1 : BlockWarps();
  TakeTurn();
  for (int task = BlockIndex() * crews + Warp() % crews; task < tasks; task += GridBlocks() * crews)
    program.Run(task / parts, task % parts, Crew<Program::kWide>());
}

}  // namespace shoal::cuda
