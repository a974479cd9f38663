// How the CPU kernels lay out weights and the KV cache.
//
// Everything that is multiplied is made of panels of 64 output columns, and a panel is four strips
// of 16 columns as [inputs / 2][16][2]. A vector load thus gives a pair of inputs for each of
// several columns, and one accumulator lane sums one output from the first input to the last. That
// order is the same for any tile, which is what makes the kernels batch-invariant.
//
// A matrix holds the first strip of every panel, then the second, and so on. A row's product reads
// a panel's strips side by side, and so has four unbroken streams, from which one core gets far
// more than from one stream or from short ones.
#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <type_traits>

#include "absl/status/statusor.h"
#include "kernels/arithmetic.h"
#include "kernels/backend.h"

namespace shoal::cpu {

inline constexpr int kPanelWidth = 64;
static_assert(kPanelWidth == kPageTokens, "A page of keys is one panel.");

inline constexpr int kStripWidth = 16;
inline constexpr int kPanelStrips = kPanelWidth / kStripWidth;
// A slab is so many inputs of a panel. It stays in the second level of cache for all its rows.
inline constexpr int kSlabInputs = 1024;

constexpr size_t StripIndex(size_t input, size_t column) {
  return (input / 2 * kStripWidth + column % kStripWidth) * 2 + input % 2;
}

// These two are for a panel of the cache, whose strips lie end to end.
constexpr size_t PanelSize(size_t inputs) { return inputs * kPanelWidth; }

constexpr size_t PanelIndex(size_t input, size_t column, size_t inputs) {
  return column / kStripWidth * inputs * kStripWidth + StripIndex(input, column);
}

// A gated panel has 32 gate columns and then the 32 up columns that go with them.
constexpr int OutputsPerPanel(const MatrixShape& shape) {
  return shape.gated ? kPanelWidth / 2 : kPanelWidth;
}

constexpr int PanelCount(const MatrixShape& shape) {
  return CeilDiv(shape.outputs, OutputsPerPanel(shape));
}

// In the integer formats, a strip is a sequence of groups of 128 inputs, padded with zeros. Each
// column of a group is rotated (quantize-inl.h), and then kept as units[column] * (byte - 128).
inline constexpr int kGroupInputs = 128;
inline constexpr int kByteZero = 128;

// A quad is the bytes of four neighbouring inputs, which one lane multiplies at once.
inline constexpr int kGroupQuads = kGroupInputs / 4;

struct Int8Group {
  float units[kStripWidth];
  uint32_t quads[kGroupQuads][kStripWidth];
};

// Each quarter of a column has 16 levels of its own: byte = offset + step * nibble.
struct Int4Group {
  static constexpr int kQuarterQuads = kGroupQuads / 4;
  static constexpr int kLeastStep = 8;
  static constexpr int kOffsetGrain = 4;

  float units[kStripWidth];
  // A byte for each quarter: step - 8 in its low three bits, and offset / 4 in the rest.
  uint32_t levels[kStripWidth];
  uint32_t nibbles[kGroupQuads / 2][kStripWidth];  // The low ones are an even quad's.
};

// The coded formats have groups of the same size, and keep their codes as they come.
struct Fp8Group {
  float scales[kStripWidth];
  uint8_t codes[kGroupInputs / 2][kStripWidth][2];
};

template <WeightFormat kFormat>
struct NibbleGroup {
  static constexpr int kPartInputs = CodedRowLayout(kFormat, 0).inputs_per_scale;
  static constexpr int kParts = kGroupInputs / kPartInputs;
  static constexpr int kPartWords = kPartInputs / 8;
  // A scale is kept as a float's exponent alone, or in BF16.
  using Scale = std::conditional_t<kFormat == WeightFormat::kMxfp4, uint8_t, Bf16>;

  Scale scales[kParts][kStripWidth];
  uint32_t nibbles[kParts][kPartWords][kStripWidth];
};
using Mxfp4Group = NibbleGroup<WeightFormat::kMxfp4>;
using ScaledInt4Group = NibbleGroup<WeightFormat::kScaledInt4>;

template <typename Weights>
inline constexpr bool kIsQuantized =
    std::is_same_v<Weights, Int8Group> || std::is_same_v<Weights, Int4Group>;

// Calls body(null pointer to what the format's panels are made of).
template <typename Body>
constexpr void WithWeights(WeightFormat format, Body body) {
  if (format == WeightFormat::kBf16) body(static_cast<Bf16*>(nullptr));
  if (format == WeightFormat::kInt8) body(static_cast<Int8Group*>(nullptr));
  if (format == WeightFormat::kInt4) body(static_cast<Int4Group*>(nullptr));
  if (format == WeightFormat::kFp8) body(static_cast<Fp8Group*>(nullptr));
  if (format == WeightFormat::kMxfp4) body(static_cast<Mxfp4Group*>(nullptr));
  if (format == WeightFormat::kScaledInt4) body(static_cast<ScaledInt4Group*>(nullptr));
}

constexpr size_t GroupCount(size_t inputs) { return CeilDiv<size_t>(inputs, kGroupInputs); }

constexpr size_t StripBytes(WeightFormat format, size_t inputs) {
  if (format == WeightFormat::kBf16) return inputs * kStripWidth * sizeof(Bf16);
  size_t group_bytes = 0;
  WithWeights(format, [&](const auto* kind) { group_bytes = sizeof(*kind); });
  return GroupCount(inputs) * group_bytes;
}

// From one strip of a panel to the next. Streams a round number of bytes apart would contend for
// the same few places in the first level of cache.
constexpr size_t StripStride(const MatrixShape& shape) {
  constexpr size_t kSkew = 9 * 64;
  const size_t bytes = PanelCount(shape) * StripBytes(shape.format, shape.inputs);
  return bytes + (bytes % 2048 == 0 ? kSkew : 0);
}

constexpr size_t PackedBytes(const MatrixShape& shape) {
  return (kPanelStrips - 1) * StripStride(shape) +
         PanelCount(shape) * StripBytes(shape.format, shape.inputs);
}

// The strip that holds a column of a panel.
inline std::byte* StripOf(const Matrix& matrix, size_t panel, size_t column) {
  return matrix.packed.address() + column / kStripWidth * StripStride(matrix.shape) +
         panel * StripBytes(matrix.shape.format, matrix.shape.inputs);
}

// Returns the source rows of a panel's columns, one after another, until this thread's next call.
absl::StatusOr<const std::byte*> ReadPanel(const MatrixShape& shape, int panel,
                                           const RowReader& read_rows);

// These pack a strip's columns, in the formats that need no arithmetic.
void PackStrip(const std::byte* columns, const MatrixShape& shape, Bf16* strip);
void PackStrip(const std::byte* columns, const MatrixShape& shape, Fp8Group* strip);
void PackStrip(const std::byte* columns, const MatrixShape& shape, Mxfp4Group* strip);
void PackStrip(const std::byte* columns, const MatrixShape& shape, ScaledInt4Group* strip);

// In a page, each head has a panel of keys, whose columns are tokens. Unless the keys are latents,
// panels of values follow, whose inputs are tokens.
constexpr int ValuePanels(const AttentionShape& shape) {
  return CeilDiv(shape.value_size(), kPanelWidth);
}

constexpr size_t ValuesSize(const AttentionShape& shape) {
  return ValuePanels(shape) * PanelSize(kPageTokens);
}

constexpr size_t CachedHeadSize(const AttentionShape& shape) {
  return PanelSize(shape.head_size) + (shape.latent_size > 0 ? 0 : ValuesSize(shape));
}

struct CachedHead {
  CachedHead(const LayerCache& cache, const AttentionShape& shape, size_t page, size_t head)
      : keys(reinterpret_cast<Bf16*>(cache.first_page.address() + page * cache.page_stride) +
             head * CachedHeadSize(shape)),
        values(keys + PanelSize(shape.head_size)) {}

  Bf16* keys;
  Bf16* values;
};

}  // namespace shoal::cpu
