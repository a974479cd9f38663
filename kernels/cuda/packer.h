#pragma once

#include <cstddef>
#include <vector>

#include "kernels/backend.h"

namespace shoal::cuda {

// Lays out some bands of a matrix, from a multiple of kTeamBands on, as packing.h says.
absl::Status PackBands(const MatrixShape& shape, int first_band, int bands,
                       const RowReader& read_rows, std::vector<std::byte>& packed);

}  // namespace shoal::cuda
