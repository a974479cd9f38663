// Hyper-connections: a token has several residual streams. A block reads a mix of them, and then
// they are mixed with each other and with its result, all by weights that depend on the streams.
#pragma once

#include "kernels/programs/program.h"

namespace shoal {

inline constexpr int kMaxResidualStreams = 4;

// For n streams, a row of logits has n for what a block reads, n for what it writes, and n * n
// from each stream to each. Each of the three kinds has a scale, and each logit a bias.
struct StreamMix {
  DeviceRows<float> logits;
  DeviceSpan<float> scales;
  DeviceSpan<float> biases;

  constexpr float Logit(int row, int kind, int index) const {
    return logits.row(row)[index] * scales.address()[kind] + biases.address()[index];
  }
};

struct StreamRule {
  int count = 1;
  int balancing_rounds = 0;
  float epsilon = 0;
};

struct GatherStreams {
  static constexpr bool kWide = true;

  DeviceCount count;
  StreamRule rule;
  StreamMix mix;
  DeviceRows<float> streams;
  DeviceRows<float> out;

  static constexpr int parts() { return 1; }

  template <typename Crew>
  SHOAL_PORTABLE void Run(int row, int /*part*/, const Crew& crew) const {
    float shares[kMaxResidualStreams];
    const float* from[kMaxResidualStreams];
    for (int stream = 0; stream < kMaxResidualStreams; ++stream) {
      const bool live = stream < rule.count;
      shares[stream] = live ? Logistic(mix.Logit(row, 0, stream)) + rule.epsilon : 0;
      from[stream] = streams.row(row) + (live ? stream * out.width : 0);
    }
    float* const to = out.row(row);
    ForEachOwn(crew, out.width, [&](int i) {
      float sum = 0;
      for (int stream = 0; stream < kMaxResidualStreams; ++stream)
        sum += shares[stream] * from[stream][i];
      to[i] = sum;
    });
  }
};

// Takes `added` into the streams, and clears it. With no mix, each stream becomes `added`.
struct SpreadToStreams {
  static constexpr bool kWide = true;

  DeviceCount count;
  StreamRule rule;
  StreamMix mix;
  DeviceRows<float> added;
  DeviceRows<float> streams;
  float norm_epsilon = 0;
  DeviceRows<Bf16> normalized;  // All streams over their rms, from which the next logits come.

  static constexpr int parts() { return 1; }

  template <typename Crew>
  SHOAL_PORTABLE void Run(int row, int /*part*/, const Crew& crew) const {
    const bool mixes = !mix.scales.empty();
    const int size = added.width;
    float shares[kMaxResidualStreams];
    float flows[kMaxResidualStreams][kMaxResidualStreams] = {};
    for (int stream = 0; stream < kMaxResidualStreams; ++stream) {
      shares[stream] =
          mixes && stream < rule.count ? 2 * Logistic(mix.Logit(row, 1, rule.count + stream)) : 1;
    }
    if (mixes) Balance(row, flows);

    float* const own = streams.row(row);
    float squares = 0;
    ForEachOwn(crew, size, [&](int i) {
      float before[kMaxResidualStreams];
      for (int from = 0; from < kMaxResidualStreams; ++from)
        before[from] = mixes && from < rule.count ? own[from * size + i] : 0;
      const float result = added.row(row)[i];
      added.row(row)[i] = 0;
      for (int to = 0; to < kMaxResidualStreams; ++to) {
        if (to >= rule.count) break;
        float sum = shares[to] * result;
        for (int from = 0; from < kMaxResidualStreams; ++from)
          sum += flows[from][to] * before[from];
        own[to * size + i] = sum;
        squares += sum * sum;
      }
    });
    const float scale =
        1 / sqrtf(crew.Sum(squares) / static_cast<float>(streams.width) + norm_epsilon);
    for (int first = 0; first < streams.width; first += size) {
      Bf16* const to = normalized.row(row) + first;
      ForEachOwn(crew, size, [&](int i) { to[i] = ToBf16(own[first + i] * scale); });
    }
  }

  // Sinkhorn's iteration, towards flows that sum to 1 from each stream and to each.
  SHOAL_PORTABLE void Balance(int row,
                              float (&flows)[kMaxResidualStreams][kMaxResidualStreams]) const {
    const int n = rule.count;
    for (int from = 0; from < kMaxResidualStreams; ++from) {
      if (from >= n) break;
      const auto logit = [&](int to) { return mix.Logit(row, 2, (2 + from) * n + to); };
      float largest = logit(0);
      for (int to = 1; to < n; ++to) largest = std::max(largest, logit(to));
      float total = 0;
      for (int to = 0; to < kMaxResidualStreams; ++to)
        total += flows[from][to] = to < n ? ExpOfNonPositive(logit(to) - largest) : 0;
      for (int to = 0; to < kMaxResidualStreams; ++to)
        flows[from][to] = to < n ? flows[from][to] / total + rule.epsilon : 0;
    }
    const auto level = [&](auto flow) {
      for (int line = 0; line < kMaxResidualStreams; ++line) {
        float total = rule.epsilon;
        for (int other = 0; other < kMaxResidualStreams; ++other) total += flow(line, other);
        const float scale = 1 / total;
        for (int other = 0; other < kMaxResidualStreams; ++other) flow(line, other) *= scale;
      }
    };
    for (int round = 0; round < rule.balancing_rounds; ++round) {
      if (round > 0) level([&](int from, int to) -> float& { return flows[from][to]; });
      level([&](int to, int from) -> float& { return flows[from][to]; });
    }
  }
};

}  // namespace shoal
