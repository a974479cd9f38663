// From codes to weights, as codecs.h lays them out.
#pragma once

#include "kernels/cuda/codecs.h"
#include "kernels/cuda/device/primitives.h"

namespace shoal::cuda {

// One thread's share of a run.
template <Codec kCodec>
class OwnCodes {
 public:
  SHOAL_DEVICE OwnCodes(const std::byte* bytes, int thread) {
    const auto& run = *reinterpret_cast<const Run*>(bytes);
    SHOAL_UNROLL
    for (int part = 0; part < kParts; ++part) words_[part] = run.words[part][thread];
    scales_ = run.scales[thread / 4];
  }

  // Short by kSumScale.
  SHOAL_DEVICE void Decode(WeightFormat format, uint32_t (&pairs)[kRunPairs]) const {
    constexpr uint32_t kMinusZeros = 0x80008000;
    constexpr uint32_t kMinusEights = 0x80088008;  // As tiny as the codes are.
    uint32_t scales[Run::kScales];
    uint32_t offsets[Run::kScales];
    SHOAL_UNROLL
    for (int at = 0; at < Run::kScales; ++at) {
      const int bit = at * Run::kScaleBits;
      const uint32_t word = scales_.at[bit / 32] >> bit % 32;
      scales[at] = kCodec == Codec::kMxfp4 ? (word & 0xff) * 0x00800080 : (word & 0xffff) * 0x10001;
      offsets[at] =
          kCodec == Codec::kNibbles ? FmaPair(scales[at], kMinusEights, kMinusZeros) : kMinusZeros;
    }
    SHOAL_UNROLL
    for (int pair = 0; pair < kRunPairs; ++pair) {
      const int word = pair / Run::kPairsPerWord;
      pairs[pair] = FmaPair(Bits(format, words_[word / 4].at[word % 4], pair % Run::kPairsPerWord),
                            scales[Run::ScaleOf(pair)], offsets[Run::ScaleOf(pair)]);
    }
  }

 private:
  using Run = CodedRun<kCodec>;
  static constexpr int kParts = kRunPairs / Run::kPairsPerWord / 4;

  static SHOAL_DEVICE uint32_t Bits(WeightFormat format, uint32_t word, int slot) {
    constexpr uint32_t kSigns = 0x80008000;
    if constexpr (kCodec == Codec::kBytes) {
      const int shift = format == WeightFormat::kFp8 ? 4 : 8;
      word <<= 8 * slot;
      return (word & kSigns) | (word >> shift & 0x7f007f00U >> shift);
    } else if constexpr (kCodec == Codec::kNibbles) {
      return word >> 4 * slot & 0x000f000f;
    } else {
      if (slot < 3) return word << 3 * slot & 0x81c081c0;
      return (word << 1 & kSigns) | (word >> 3 & 0x01800180) | (word >> 7 & 0x00400040);
    }
  }

  typename Run::Words words_[kParts];
  typename Run::Scales scales_;
};

}  // namespace shoal::cuda
