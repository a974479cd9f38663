// Row programs: operators that are too light to be worth tuning, and so are written once for every
// device. A program has a `count` of rows, each of `parts()` parts, and a crew of threads calls
//
//   Run(row, part, crew)
//
// for each. A thread takes the elements from crew.first() on, crew.stride() apart, and reads only
// what it has itself written. All call crew.Sum() together, and get the same bits.
#pragma once

#include <algorithm>
#include <cmath>

#include "kernels/programs/portable_math.h"
#include "kernels/state_ops.h"

#ifdef __CUDACC__
#define SHOAL_PORTABLE __device__ __forceinline__
#else
#define SHOAL_PORTABLE inline
#endif

namespace shoal {

// With kWide, a part has many thousands of elements.
template <typename T>
concept RowProgram = requires { T::kWide; };

template <typename Crew, typename Visit>
SHOAL_PORTABLE void ForEachOwn(const Crew& crew, int count, Visit visit) {
  for (int index = crew.first(); index < count; index += crew.stride()) visit(index);
}

// 1 / rms of read(0) to read(count - 1).
template <typename Crew, typename Read>
SHOAL_PORTABLE float InverseRmsOf(const Crew& crew, int count, float epsilon, Read read) {
  float squares = 0;
  ForEachOwn(crew, count, [&](int index) {
    const float value = read(index);
    squares += value * value;
  });
  return 1 / sqrtf(crew.Sum(squares) / static_cast<float>(count) + epsilon);
}

}  // namespace shoal
