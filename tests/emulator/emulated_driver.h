// As much of libcuda.so.1 as UCX's CUDA module needs, for one GPU whose memory the host cannot
// touch.
#pragma once

#include <cstddef>

namespace shoal {

inline constexpr size_t kDriverMemoryBytes = size_t{64} << 20;

// All of the GPU's memory, by the addresses that a program has, and by those that a test can use.
std::byte* DriverMemory();
std::byte* Readable(const void* address);

}  // namespace shoal
