// How the CUDA kernels lay out weights and the KV cache: just as the tensor cores read them from
// shared memory, so that getting them there is a plain copy.
#pragma once

#include <cstddef>

#include "kernels/arithmetic.h"
#include "kernels/cuda/codecs.h"
#include "kernels/ops.h"

namespace shoal::cuda {

inline constexpr int kRunBytes = kRun * sizeof(Bf16);
inline constexpr int kBandRows = 16;
inline constexpr int kTeamBands = kTeamRows / kBandRows;

constexpr int RunCount(int width) { return CeilDiv(width, int{kRun}); }

// A panel is [runs][rows][64], padded with zeros. Within a run, groups of 8 values are shuffled by
// their row, so that those of one column lie in different banks.
constexpr int PanelIndex(int rows, int row, int column) {
  return (column / kRun * rows + row) * kRun + (column % kRun ^ row % 8 * 8);
}

// A matrix in BF16 is a panel for each band of 16 rows. One of 8 or 4 bits is a row of CodedRuns
// for every four bands.
constexpr int OutputsPerBand(const MatrixShape& shape) {
  return shape.gated ? kBandRows / 2 : kBandRows;
}
constexpr int BandCount(const MatrixShape& shape) {
  return CeilDiv(shape.outputs, OutputsPerBand(shape));
}
constexpr size_t BandSize(int inputs) { return size_t{kBandRows} * kRun * RunCount(inputs); }

// One thread gets the sums of rows r and r + 8. They are two neighbouring outputs, or else the gate
// and the up row of one.
constexpr int BandRow(int output) { return output % kBandRows / 2 + output % 2 * 8; }
constexpr int GatedBandRow(int output, bool up) { return output % 8 + (up ? 8 : 0); }

// Of the first so many bands.
constexpr size_t BandsBytes(const MatrixShape& shape, size_t bands) {
  const Codec codec = CodecOf(shape.format);
  if (codec == Codec::kPlain) return bands * BandSize(shape.inputs) * sizeof(Bf16);
  return CeilDiv<size_t>(bands, size_t{kTeamBands}) * RunCount(shape.inputs) * TeamRunBytes(codec);
}

constexpr size_t PackedBytes(const MatrixShape& shape) {
  return BandsBytes(shape, BandCount(shape));
}

// In a page, each head has a panel of keys and then, unless it has latents, one of values. They
// have a row for each token.
constexpr int CachedPanelSize(int head_size) { return RunCount(head_size) * kRun * kPageTokens; }
constexpr int CachedHeadSize(const AttentionShape& shape) {
  return (shape.latent_size > 0 ? 1 : 2) * CachedPanelSize(shape.head_size);
}

constexpr size_t CacheBytes(const AttentionShape& shape) {
  return sizeof(Bf16) * shape.kv_heads * CachedHeadSize(shape);
}

}  // namespace shoal::cuda
