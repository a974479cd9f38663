#include "kernels/cpu/packing.h"

#include <algorithm>
#include <bit>
#include <cstring>
#include <vector>

#include "absl/status/status_macros.h"

namespace shoal::cpu {
namespace {

// Calls pack(row, first input, how many, group, column) across a strip.
template <typename Group, typename Pack>
void ForEachCodedRun(const std::byte* columns, const MatrixShape& shape, Group* strip, Pack pack) {
  for (int input = 0; input < shape.inputs; input += kGroupInputs) {
    const int size = std::min(shape.inputs - input, kGroupInputs);
    Group& group = strip[input / kGroupInputs];
    if (size < kGroupInputs) group = {};
    for (int column = 0; column < kStripWidth; ++column) {
      pack(CodedRow(shape.format, shape.inputs, columns + column * SourceRowBytes(shape)), input,
           size, group, column);
    }
  }
}

void Narrow(float scale, Bf16& to) { to = ToBf16(scale); }
void Narrow(float scale, uint8_t& to) { to = std::bit_cast<uint32_t>(scale) >> 23; }

template <typename Group>
void PackNibbles(const std::byte* columns, const MatrixShape& shape, Group* strip) {
  ForEachCodedRun(
      columns, shape, strip, [](const CodedRow row, int first, int size, Group& group, int column) {
        const uint8_t* codes = row.codes() + first / 2;
        for (int part = 0; part < size / Group::kPartInputs; ++part) {
          Narrow(row.scale(first + part * Group::kPartInputs), group.scales[part][column]);
          for (uint32_t* words : group.nibbles[part]) {
            std::memcpy(words + column, codes, sizeof(uint32_t));
            codes += sizeof(uint32_t);
          }
        }
      });
}

}  // namespace

absl::StatusOr<const std::byte*> ReadPanel(const MatrixShape& shape, int panel,
                                           const RowReader& read_rows) {
  const size_t row_bytes = SourceRowBytes(shape);
  const int width = OutputsPerPanel(shape);
  const int first = panel * width;
  const int present = std::min(width, shape.outputs - first);

  thread_local std::vector<std::byte> rows;
  rows.resize(kPanelWidth * row_bytes);
  if (present < width) std::ranges::fill(rows, std::byte{});
  for (int part = 0; part * width < kPanelWidth; ++part) {
    ABSL_RETURN_IF_ERROR(
        read_rows(part * shape.outputs + first,
                  absl::MakeSpan(&rows[part * width * row_bytes], present * row_bytes)));
  }
  return rows.data();
}

void PackStrip(const std::byte* columns, const MatrixShape& shape, Bf16* strip) {
  // A cache line of each row at a time: rows are often a power of two apart, and would evict each
  // other if they were all read in step.
  constexpr size_t kLine = 64 / sizeof(Bf16);
  const size_t inputs = shape.inputs;
  for (size_t line = 0; line < inputs; line += kLine) {
    const size_t end = std::min(inputs, line + kLine);
    for (size_t column = 0; column < kStripWidth; ++column) {
      Bf16* to = strip + StripIndex(line, column);
      for (size_t input = line; input < end; input += 2, to += 2 * kStripWidth) {
        std::memcpy(to, columns + (column * inputs + input) * sizeof(Bf16), 2 * sizeof(Bf16));
      }
    }
  }
}

void PackStrip(const std::byte* columns, const MatrixShape& shape, Fp8Group* strip) {
  static_assert(CodedRowLayout(WeightFormat::kFp8, 0).inputs_per_scale == kGroupInputs);
  ForEachCodedRun(columns, shape, strip,
                  [](const CodedRow row, int first, int size, Fp8Group& group, int column) {
                    group.scales[column] = row.scale(first);
                    for (int i = 0; i < size; i += 2) {
                      std::memcpy(group.codes[i / 2][column], row.codes() + first + i, 2);
                    }
                  });
}

void PackStrip(const std::byte* columns, const MatrixShape& shape, Mxfp4Group* strip) {
  PackNibbles(columns, shape, strip);
}

void PackStrip(const std::byte* columns, const MatrixShape& shape, ScaledInt4Group* strip) {
  PackNibbles(columns, shape, strip);
}

}  // namespace shoal::cpu
