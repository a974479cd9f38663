// Rows that scale other rows.
#pragma once

#include "kernels/programs/program.h"

namespace shoal {

// values[t] *= sigmoid(gates[t]), with a gate for each value or else one for the row.
struct GateRows {
  static constexpr bool kWide = true;

  DeviceCount count;
  DeviceRows<float> gates;
  bool elementwise = false;
  DeviceRows<Bf16> values;

  static constexpr int parts() { return 1; }

  template <typename Crew>
  SHOAL_PORTABLE void Run(int row, int /*part*/, const Crew& crew) const {
    const float* const own_gates = gates.row(row);
    const float shared = Logistic(own_gates[0]);
    Bf16* const own = values.row(row);
    ForEachOwn(crew, values.width, [&](int i) {
      own[i] = ToBf16(ToFloat(own[i]) * (elementwise ? Logistic(own_gates[i]) : shared));
    });
  }
};

// out = weight * in / rms(in) * silu(gates), for each head as wide as the weight.
struct NormAndGate {
  static constexpr bool kWide = false;

  DeviceCount count;
  DeviceRows<float> in;
  DeviceSpan<float> weight;
  float epsilon = 0;
  DeviceRows<float> gates;
  DeviceRows<Bf16> out;

  constexpr int parts() const { return out.width / static_cast<int>(weight.size()); }

  template <typename Crew>
  SHOAL_PORTABLE void Run(int row, int head, const Crew& crew) const {
    const auto size = static_cast<int>(weight.size());
    const float* const values = in.row(row) + head * size;
    const float* const own_gates = gates.row(row) + head * size;
    Bf16* const to = out.row(row) + head * size;
    const float scale = InverseRmsOf(crew, size, epsilon, [&](int i) { return values[i]; });
    ForEachOwn(crew, size, [&](int i) {
      to[i] =
          ToBf16(values[i] * scale * weight.address()[i] * own_gates[i] * Logistic(own_gates[i]));
    });
  }
};

}  // namespace shoal
