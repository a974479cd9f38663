#pragma once

#include "kernels/programs/program.h"

namespace shoal {

// Makes DeltaRule's inputs. Each channel is convolved with its last few values and goes through
// silu; queries and keys are then scaled to unit length, and queries by 1 / sqrt(size) too.
// The values before a chunk are in cells, as [head][age][channel].
struct PrepareDeltaInputs {
  static constexpr bool kWide = false;

  DeviceCount count;
  Sequences sequences;
  int first_cell = 0;
  int heads_per_cell = 0;
  DeltaShape shape;
  DeviceRows<float> in;
  DeviceSpan<float> taps;  // By channel, oldest first.
  DeviceRows<float> out;

  // Logits of each value head's rate and then of its step, which become its rate and decay.
  DeviceRows<float> gates;
  DeviceSpan<float> step_biases;
  DeviceSpan<float> speeds;  // decay = exp(-speed * softplus(step + bias))

  // Heads are numbered through the queries, the keys and the values.
  constexpr int parts() const { return 2 * shape.key_heads + shape.value_heads; }
  constexpr int ages() const { return static_cast<int>(taps.size()) / shape.channels() - 1; }
  constexpr size_t head_bytes() const {
    return ages() * std::max(shape.key_size, shape.value_size) * sizeof(float);
  }

  template <typename Crew>
  SHOAL_PORTABLE void Run(int row, int head, const Crew& crew) const {
    constexpr float kLengthEpsilon = 1e-6F;
    const int value_head = head - 2 * shape.key_heads;
    const int size = value_head < 0 ? shape.key_size : shape.value_size;
    const int first = value_head < 0 ? head * size : 2 * shape.keys() + value_head * size;
    const Chunk& chunk = sequences.ChunkOf(row);
    float* const sums = out.row(row) + first;
    const int oldest = ages();

    ForEachOwn(crew, size, [&](int i) { sums[i] = 0; });
    for (int age = oldest; age >= 0; --age) {
      const int before = chunk.first_row - (row - age);
      const float* const values = before <= 0 ? in.row(row - age) + first
                                  : chunk.first_position > 0
                                      ? Kept(chunk.state_before, head) + (before - 1) * size
                                      : nullptr;
      if (age < oldest && row == chunk.first_row + chunk.rows - 1) {
        float* const kept = Kept(chunk.state_after, head) + age * size;
        ForEachOwn(crew, size, [&](int i) { kept[i] = values != nullptr ? values[i] : 0; });
      }
      if (values == nullptr) continue;
      const float* const weights = taps.address() + first * (oldest + 1) + oldest - age;
      ForEachOwn(crew, size, [&](int i) { sums[i] += weights[i * (oldest + 1)] * values[i]; });
    }
    ForEachOwn(crew, size, [&](int i) { sums[i] *= Logistic(sums[i]); });

    if (value_head < 0) {
      const auto length = static_cast<float>(size);
      const float scale =
          InverseRmsOf(crew, size, kLengthEpsilon / length, [&](int i) { return sums[i]; }) /
          (head < shape.key_heads ? length : sqrtf(length));
      ForEachOwn(crew, size, [&](int i) { sums[i] *= scale; });
    } else if (crew.first() == 0) {
      float* const own = gates.row(row) + value_head;
      const float step = Softplus(own[shape.value_heads] + step_biases.address()[value_head]);
      own[shape.value_heads] = ExpOfNonPositive(-speeds.address()[value_head] * step);
      own[0] = Logistic(own[0]);
    }
  }

  constexpr float* Kept(int state, int head) const {
    return sequences.Cell<float>(state, first_cell + head / heads_per_cell,
                                 head % heads_per_cell * head_bytes());
  }
};

}  // namespace shoal
