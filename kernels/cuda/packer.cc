#include "kernels/cuda/packer.h"

#include <algorithm>
#include <bit>
#include <cmath>
#include <cstring>

#include "absl/status/status_macros.h"
#include "kernels/cuda/packing.h"

namespace shoal::cuda {
namespace {

constexpr int kHalfRun = kRun / 2;

// One run of a row, with a scale for each half.
struct RunCodes {
  uint8_t codes[kRun];
  float scales[2];
};

// In a way that the compiler makes vectors of.
float Nearest(float value) {
  constexpr float kNoFraction = 0x1.8p23F;
  return (value + kNoFraction) - kNoFraction;
}

float Extreme(const float* values, int count) {
  return *std::max_element(values, values + count,
                           [](float a, float b) { return std::abs(a) < std::abs(b); });
}

float InverseOrZero(float value) { return std::isnormal(value) ? 1 / value : 0; }

void RoundToBytes(const float* values, RunCodes& out) {
  out.scales[0] = out.scales[1] = ToFloat(ToBf16(std::abs(Extreme(values, kRun)) / 127));
  const float inverse = InverseOrZero(out.scales[0]);
  for (int i = 0; i < kRun; ++i) {
    const auto size = static_cast<int>(std::min(127.0F, Nearest(std::abs(values[i]) * inverse)));
    out.codes[i] = size | (values[i] < 0 ? 0x80 : 0);
  }
}

// Tries a few levels for the extreme value, and takes that whose best scale misses least.
float RoundToNibbles(const float* values, uint8_t* codes) {
  const float inverse = InverseOrZero(Extreme(values, kHalfRun));
  float best_fit = -1;
  float scale = 0;
  for (const float extreme_level : {-7.0F, -7.5F, -8.0F, -8.5F, -9.0F}) {
    float levels[kHalfRun];
    for (int i = 0; i < kHalfRun; ++i)
      levels[i] = std::min(7.0F, std::max(-8.0F, Nearest(values[i] * inverse * extreme_level)));
    float with_values = 0;
    float squares = 0;
    for (int i = 0; i < kHalfRun; ++i) {
      with_values += levels[i] * values[i];
      squares += levels[i] * levels[i];
    }
    const float fitted = with_values * InverseOrZero(squares);
    if (fitted * with_values <= best_fit) continue;
    best_fit = fitted * with_values;
    scale = fitted;
    for (int i = 0; i < kHalfRun; ++i) codes[i] = static_cast<uint8_t>(levels[i] + 8);
  }
  return scale;
}

// Past the row's end, weights are zeros.
RunCodes CodesOf(const MatrixShape& shape, const std::byte* row, int first) {
  const int count = std::min(shape.inputs - first, kRun);
  RunCodes out{};
  if (IsCoded(shape.format)) {
    const CodedRow coded(shape.format, shape.inputs, row);
    for (int i = 0; i < count; ++i) out.codes[i] = coded.code(first + i);
    for (int i = 0; i < count; i += kHalfRun) out.scales[i / kHalfRun] = coded.scale(first + i);
    return out;
  }
  float values[kRun] = {};
  std::transform(reinterpret_cast<const Bf16*>(row) + first,
                 reinterpret_cast<const Bf16*>(row) + first + count, values, ToFloat);
  if (shape.format == WeightFormat::kInt8) {
    RoundToBytes(values, out);
  } else {
    for (const int i : {0, kHalfRun})
      out.scales[i / kHalfRun] = RoundToNibbles(values + i, out.codes + i);
  }
  return out;
}

template <Codec kCodec>
void PlaceCodes(const MatrixShape& shape, const std::byte* row, int band, int band_row,
                std::byte* packed) {
  using Run = CodedRun<kCodec>;
  const int runs = RunCount(shape.inputs);
  const int first_thread = band % kTeamBands * 32 + band_row % 8 * 4;
  for (int index = 0; index < runs; ++index) {
    Run& run = reinterpret_cast<Run*>(packed)[band / kTeamBands * runs + index];
    const RunCodes from = CodesOf(shape, row, index * kRun);
    for (int pair = band_row / 8; pair < kRunPairs; pair += 2) {
      const int word = pair / Run::kPairsPerWord;
      const int slot = pair % Run::kPairsPerWord;
      for (int thread = first_thread; thread < first_thread + 4; ++thread) {
        const uint8_t* const codes = from.codes + PairColumn(thread, pair);
        run.words[word / 4][thread].at[word % 4] |=
            PlacedCode(kCodec, slot, codes[0]) | PlacedCode(kCodec, slot, codes[1]) << 16;
      }
    }
    for (int half = 0; half < Run::kScales / 2; ++half) {
      const uint32_t scale = ToBf16(from.scales[half] * ScaleShift(shape.format)).bits;
      const int bit = Run::ScaleOf(8 * half + band_row / 8) * Run::kScaleBits;
      run.scales[first_thread / 4].at[bit / 32] |=
          (kCodec == Codec::kMxfp4 ? scale >> 7 & 0xff : scale) << bit % 32;
    }
  }
}

void PlaceValues(const MatrixShape& shape, const std::byte* row, int band, int band_row,
                 std::byte* packed) {
  Bf16* const panel = reinterpret_cast<Bf16*>(packed) + band * BandSize(shape.inputs);
  for (int input = 0; input < shape.inputs; input += 8) {
    std::memcpy(panel + PanelIndex(kBandRows, band_row, input), row + input * sizeof(Bf16),
                std::min(8, shape.inputs - input) * sizeof(Bf16));
  }
}

}  // namespace

absl::Status PackBands(const MatrixShape& shape, int first_band, int bands,
                       const RowReader& read_rows, std::vector<std::byte>& packed) {
  constexpr decltype(&PlaceValues) kPlacers[] = {PlaceValues, PlaceCodes<Codec::kBytes>,
                                                 PlaceCodes<Codec::kMxfp4>,
                                                 PlaceCodes<Codec::kNibbles>};
  const auto place = kPlacers[static_cast<int>(CodecOf(shape.format))];
  const int height = OutputsPerBand(shape);
  const int first = first_band * height;
  const int count = std::min(bands * height, shape.outputs - first);
  const size_t row_bytes = SourceRowBytes(shape);
  packed.assign(BandsBytes(shape, bands), std::byte{});
  std::vector<std::byte> rows(count * row_bytes);
  for (int part = 0; part * height < kBandRows; ++part) {
    ABSL_RETURN_IF_ERROR(read_rows(part * shape.outputs + first, absl::MakeSpan(rows)));
    for (int row = 0; row < count; ++row) {
      place(shape, &rows[row * row_bytes], row / height,
            shape.gated ? GatedBandRow(row, part == 1) : BandRow(row), packed.data());
    }
  }
  return absl::OkStatus();
}

}  // namespace shoal::cuda
