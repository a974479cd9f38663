// What becomes of a product's sums.
#pragma once

#include "kernels/cuda/device/cooperation.h"

namespace shoal::cuda {

// One thread's share: two rows of every fourth band from `band` on, for a quarter of the tokens.
template <int kPasses, int kTokens, Codec kCodec>
class ProductOutput {
 public:
  SHOAL_DEVICE ProductOutput(const Product& product, const WorkList::Item& item, int band,
                             const float* sums)
      : product_(product),
        item_(item),
        sums_(sums),
        first_output_(band * OutputsPerBand(product.shape) +
                      Lane() / 4 * (product.shape.gated ? 1 : 2)) {
    SHOAL_UNROLL
    for (int first = 0; first < kTokens; first += kWarpSize) {
      const int row = item.first + first + Lane();
      rows_[first / kWarpSize] = first + Lane() >= item.rows   ? -1
                                 : product.out_rows != nullptr ? product.out_rows[row]
                                                               : row;
    }
  }

  // Choices are made outside the loops. With no branch in those, the work for many tokens overlaps.
  SHOAL_DEVICE void Store() const {
    if (product_.shape.gated) {
      const Activation& rule = product_.activation;
      ForEachPair<8>(product_.rounded_out, [&](bool live, Bf16* out, int, float gate, float up) {
        gate = fminf(gate, rule.limit);
        up = fminf(fmaxf(up, -rule.limit), rule.limit) + rule.up_offset;
        StoreIf(live, out,
                static_cast<uint16_t>(RoundPair(gate * Sigmoid(gate * rule.sharpness) * up, 0)));
      });
    } else if (product_.out.values.empty()) {
      ForEachPair<16>(product_.rounded_out, [](bool live, Bf16* out, int, float even, float odd) {
        StoreIf(live, out, RoundPair(even, odd));
      });
    } else {
      StoreFloats();
    }
  }

 private:
  static constexpr float kScale = kCodec == Codec::kPlain ? 1 : kSumScale;

  // Calls write(live, address, pass, upper sum, lower sum), where a band has `kOutputs`.
  template <int kOutputs, typename T, typename Write>
  SHOAL_DEVICE void ForEachPair(const DeviceRows<T>& out, Write write) const {
    float biases[kPasses][2] = {};
    if (product_.bias != nullptr) {
      const int outputs = product_.shape.outputs;
      const float* const bias =
          product_.bias + item_.expert * (product_.blob_bytes / sizeof(float));
      SHOAL_UNROLL
      for (int pass = 0; pass < kPasses; ++pass) {
        const int output = std::min(first_output_ + pass * kTeamBands * kOutputs, outputs - 1);
        biases[pass][0] = bias[output];
        biases[pass][1] =
            bias[kOutputs == 8 ? outputs + output : std::min(output + 1, outputs - 1)];
      }
    }
    auto* const first =
        reinterpret_cast<std::byte*>(out.row(0) + first_output_ + item_.expert * product_.out_step);
    const uint32_t row_bytes = out.width * sizeof(T);
    SHOAL_UNROLL
    for (int column = 0; column < kTokens / 4; ++column) {
      if (column % 8 == 0 && column > 0 && 4 * column >= item_.rows) break;
      const int token = column / 2 * 8 + column % 2;
      const int row = FromLane(rows_[token / kWarpSize], token % kWarpSize + Lane() % 4 * 2);
      T* const place =
          reinterpret_cast<T*>(first + uint64_t{static_cast<uint32_t>(row)} * row_bytes);
      SHOAL_UNROLL
      for (int pass = 0; pass < kPasses; ++pass) {
        const float* const sums = sums_ + pass * kTokens / 2 + column / 2 * 4 + column % 2;
        const int offset = pass * kTeamBands * kOutputs;
        write(row >= 0 && first_output_ + offset < product_.shape.outputs, place + offset, pass,
              fmaf(sums[0], kScale, biases[pass][0]), fmaf(sums[2], kScale, biases[pass][1]));
      }
    }
  }

  // Each output is added to once. An atomic does that without waiting to read it.
  SHOAL_DEVICE void StoreFloats() const {
    const auto exists = [&](int pass, int next) {
      return first_output_ + pass * kTeamBands * kBandRows + next < product_.shape.outputs;
    };
    const auto for_each = [&](auto write) {
      ForEachPair<16>(product_.out, [&](bool live, float* out, int pass, float even, float odd) {
        write(live, out, pass, even * product_.scale, odd * product_.scale);
      });
    };
    const auto write_one = [adds = product_.accumulate](bool live, float* out, float value) {
      AddIf(live && adds, out, value);
      StoreIf(live && !adds, out, std::bit_cast<uint32_t>(value));
    };
    if ((product_.shape.outputs | product_.out.width) % 2 != 0 ||
        reinterpret_cast<uintptr_t>(product_.out.row(0)) % 8 != 0) {
      for_each([&](bool live, float* out, int pass, float even, float odd) {
        write_one(live, out, even);
        write_one(live && exists(pass, 1), out + 1, odd);
      });
    } else if (product_.accumulate) {
      for_each(
          [](bool live, float* out, int, float even, float odd) { AddIf(live, out, even, odd); });
    } else {
      for_each(
          [](bool live, float* out, int, float even, float odd) { StoreIf(live, out, even, odd); });
    }
  }

  const Product& product_;
  const WorkList::Item& item_;
  const float* const sums_;
  const int first_output_;
  int rows_[CeilDiv(kTokens, kWarpSize)];  // Of the tokens from Lane() on, or -1.
};

}  // namespace shoal::cuda
