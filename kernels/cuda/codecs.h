// How the CUDA kernels keep weights of 8 and 4 bits. Each thread of a team turns its own codes into
// the BF16 operands that the tensor cores take from its registers.
//
// A code's bits are moved into a BF16 number as they are, which makes that tiny, and one
// multiplication by a huge scale then gives the weight. Scales that huge would overflow, so weights
// come out short by the factor kSumScale, which is put back into the sums.
#pragma once

#include <cstddef>
#include <cstdint>

#include "kernels/weight_format.h"

namespace shoal::cuda {

enum class Codec {
  kPlain,
  kBytes,    // A sign and 7 bits. A row has a BF16 scale for each run.
  kMxfp4,    // A row has the exponent of a scale for each half of a run.
  kNibbles,  // The code less 8. A row has a BF16 scale for each half of a run.
};

constexpr Codec CodecOf(WeightFormat format) {
  using enum WeightFormat;
  if (format == kBf16) return Codec::kPlain;
  if (format == kInt8 || format == kFp8) return Codec::kBytes;
  return format == kMxfp4 ? Codec::kMxfp4 : Codec::kNibbles;
}

inline constexpr float kSumScale = 0x1p32F;

// By how much a code's value exceeds the BF16 number that its bits make, over kSumScale.
constexpr float ScaleShift(WeightFormat format) {
  return format == WeightFormat::kFp8     ? 0x1p88F
         : format == WeightFormat::kMxfp4 ? 0x1p94F
                                          : 0x1p101F;
}

inline constexpr int kRun = 64;           // Values along a row.
inline constexpr int kTeamThreads = 128;  // That multiply together.
inline constexpr int kTeamRows = 64;
// A thread has pairs of neighbours in two rows. Pair p is in its row p % 2.
inline constexpr int kRunPairs = 16;
constexpr int PairColumn(int thread, int pair) { return pair / 2 * 8 + thread % 4 * 2; }

// One run of a team's rows. The halves of a word have the first and the second codes of its pairs.
template <Codec kCodec>
struct CodedRun {
  static constexpr int kPairsPerWord = kCodec == Codec::kBytes ? 2 : 4;
  static constexpr int kScales = kCodec == Codec::kBytes ? 2 : 4;  // Of a thread, by ScaleOf().
  static constexpr int kScaleBits = kCodec == Codec::kMxfp4 ? 8 : 16;

  struct alignas(16) Words {
    uint32_t at[4];
  };
  struct alignas(kScales* kScaleBits / 8) Scales {
    uint32_t at[kScales * kScaleBits / 32];
  };

  static constexpr int ScaleOf(int pair) { return (pair % 2 + pair / 8 * 2) % kScales; }

  Words words[kRunPairs / kPairsPerWord / 4][kTeamThreads];
  Scales scales[kTeamThreads / 4];
};

constexpr int TeamRunBytes(Codec codec) {
  return codec == Codec::kPlain   ? kTeamRows * kRun * sizeof(Bf16)
         : codec == Codec::kBytes ? sizeof(CodedRun<Codec::kBytes>)
         : codec == Codec::kMxfp4 ? sizeof(CodedRun<Codec::kMxfp4>)
                                  : sizeof(CodedRun<Codec::kNibbles>);
}

// Where a code lies in the half of a word, as the `slot`th of those there. Three of E2M1's are
// where BF16 has those bits, but for a shift, and the fourth takes the gaps.
constexpr uint32_t PlacedCode(Codec codec, int slot, uint32_t code) {
  if (codec == Codec::kBytes) return code << (8 - 8 * slot);
  if (codec == Codec::kNibbles) return code << 4 * slot;
  if (slot < 3) return ((code & 8) << 12 | (code & 7) << 6) >> 3 * slot;
  return (code & 8) << 11 | (code & 6) << 9 | (code & 1) << 13;
}

}  // namespace shoal::cuda
