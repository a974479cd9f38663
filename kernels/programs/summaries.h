// What leads up to AttendToList and follows it. Here the end of a head is rotated, in pairs of
// neighbours.
#pragma once

#include "kernels/programs/program.h"

namespace shoal {

// Writes a pair, turned by the angle whose cosine and sine these are.
constexpr void WriteTurned(float even, float odd, float cosine, float sine, Bf16* to) {
  to[0] = ToFiniteBf16(even * cosine - odd * sine);
  to[1] = ToFiniteBf16(odd * cosine + even * sine);
}

// Rotates heads, which it first normalises if `epsilon` is set.
struct TurnHeads {
  static constexpr bool kWide = false;

  DeviceCount count;
  int head_size = 0;
  DeviceRows<float> in;
  float epsilon = 0;
  DeviceSpan<float> weight;  // May be empty.
  DeviceRows<float> rotary;
  DeviceRows<Bf16> out;

  constexpr int parts() const { return out.width / head_size; }

  template <typename Crew>
  SHOAL_PORTABLE void Run(int row, int head, const Crew& crew) const {
    const float* const values = in.row(row) + head * head_size;
    Bf16* const to = out.row(row) + head * head_size;
    const float scale =
        epsilon > 0 ? InverseRmsOf(crew, head_size, epsilon, [&](int i) { return values[i]; }) : 1;
    const auto read = [&](int i) {
      return values[i] * scale * (weight.empty() ? 1 : weight.address()[i]);
    };
    const int plain = head_size - rotary.width;
    const int pairs = rotary.width / 2;
    ForEachOwn(crew, plain, [&](int i) { to[i] = ToFiniteBf16(read(i)); });
    ForEachOwn(crew, pairs, [&](int pair) {
      const int i = plain + 2 * pair;
      WriteTurned(read(i), read(i + 1), rotary.row(row)[pair], rotary.row(row)[pairs + pair],
                  to + i);
    });
  }
};

// Keys that are their own values bring their rotation into the result. This makes it relative.
struct TurnHeadsBack {
  static constexpr bool kWide = false;

  DeviceCount count;
  int head_size = 0;
  DeviceRows<float> rotary;
  DeviceRows<Bf16> heads;

  constexpr int parts() const { return heads.width / head_size; }

  template <typename Crew>
  SHOAL_PORTABLE void Run(int row, int head, const Crew& crew) const {
    const int pairs = rotary.width / 2;
    ForEachOwn(crew, pairs, [&](int pair) {
      Bf16* const own = heads.row(row) + (head + 1) * head_size - rotary.width + 2 * pair;
      WriteTurned(ToFloat(own[0]), ToFloat(own[1]), rotary.row(row)[pair],
                  -rotary.row(row)[pairs + pair], own);
    });
  }
};

// Writes each chunk's last keys into its next state. A row of it is a chunk.
struct SlideWindow {
  static constexpr bool kWide = false;

  DeviceCount count;
  KeyList keys;

  constexpr int parts() const { return keys.window; }

  template <typename Crew>
  SHOAL_PORTABLE void Run(int index, int age, const Crew& crew) const {
    const Chunk& chunk = keys.sequences.chunks.address()[index];
    const int position = chunk.first_position + chunk.rows - 1 - age;
    if (position < 0) return;
    const int size = keys.fresh.width;
    const Bf16* const from = keys.RecentKey(chunk, position);
    Bf16* const to =
        keys.sequences.Cell<Bf16>(chunk.state_after, keys.cell) + position % keys.window * size;
    ForEachOwn(crew, size, [&](int i) { to[i] = from[i]; });
  }
};

// Each channel of a summary is the mean of its tokens' values, weighed by the softmax of their
// gates. The summary is then normalised, and rotated as its first token would be.
//
// Tokens are taken in one at a time, so the state is just the running sums of the summaries that
// are not yet whole.
struct Summarize {
  static constexpr bool kWide = true;

  struct Mean {
    float largest = -1e30F;
    float total = 0;
    float sum = 0;

    constexpr void Add(float gate, float value) {
      const float both = std::max(+largest, gate);
      const float kept = ExpOfNonPositive(largest - both);
      const float weight = ExpOfNonPositive(gate - both);
      *this = {both, total * kept + weight, sum * kept + weight * value};
    }
  };

  DeviceCount count;
  Sequences sequences;
  int cell = 0;
  size_t cell_offset = 0;
  Summaries summaries;
  // If so a token has two sets of channels: for the next summary, and then for its own.
  bool overlaps = false;
  DeviceRows<float> in;           // Values, and then gates.
  DeviceSpan<float> gate_biases;  // A row for each place among a summary's tokens.
  DeviceSpan<float> weight;
  float epsilon = 0;
  DeviceSpan<float> frequencies;
  DeviceRows<float> scratch;  // As wide as a summary.

  static constexpr int parts() { return 1; }
  constexpr int sets() const { return overlaps ? 2 : 1; }
  constexpr size_t state_bytes() const { return sets() * summaries.size * sizeof(Mean); }

  template <typename Crew>
  SHOAL_PORTABLE void Run(int row, int /*part*/, const Crew& crew) const {
    const Chunk& chunk = sequences.ChunkOf(row);
    const int end = PositionOf(chunk, row) + 1;
    const int next = end / summaries.ratio;
    if (end % summaries.ratio == 0) Finish(chunk, next - 1, scratch.row(row), crew);
    if (row < chunk.first_row + chunk.rows - 1) return;
    for (int index = next; index < next + sets(); ++index) {
      Mean* const kept = Kept(chunk.state_after, index);
      ForEachOwn(crew, summaries.size, [&](int i) { kept[i] = MeanOf(chunk, index, i); });
    }
  }

  template <typename Crew>
  SHOAL_PORTABLE void Finish(const Chunk& chunk, int index, float* means, const Crew& crew) const {
    const int size = summaries.size;
    float squares = 0;
    ForEachOwn(crew, size / 2, [&](int pair) {
      for (const int i : {2 * pair, 2 * pair + 1}) {
        const Mean mean = MeanOf(chunk, index, i);
        means[i] = mean.sum / mean.total;
        squares += means[i] * means[i];
      }
    });
    const float scale = 1 / sqrtf(crew.Sum(squares) / static_cast<float>(size) + epsilon);
    Bf16* const to = summaries.Row(sequences, chunk, index);
    ForEachOwn(crew, size / 2, [&](int pair) {
      const int turned = pair - size / 2 + static_cast<int>(frequencies.size());
      const double angle =
          turned < 0 ? 0
                     : static_cast<float>(index * summaries.ratio) * frequencies.address()[turned];
      const int i = 2 * pair;
      WriteTurned(means[i] * scale * weight.address()[i],
                  means[i + 1] * scale * weight.address()[i + 1], static_cast<float>(cos(angle)),
                  static_cast<float>(sin(angle)), to + i);
    });
  }

  // Of one channel of a summary, as far as the chunk goes.
  constexpr Mean MeanOf(const Chunk& chunk, int index, int channel) const {
    const int ratio = summaries.ratio;
    const int width = sets() * summaries.size;
    const int first = std::max((index + 1 - sets()) * ratio, 0);
    const int end = std::min((index + 1) * ratio, chunk.first_position + chunk.rows);
    Mean mean = first < chunk.first_position ? Kept(chunk.state_before, index)[channel] : Mean();
    for (int position = std::max(first, +chunk.first_position); position < end; ++position) {
      const int own = channel + (overlaps && position >= index * ratio ? summaries.size : 0);
      const float* const values = in.row(chunk.first_row + position - chunk.first_position) + own;
      mean.Add(values[width] + gate_biases.address()[(position & (ratio - 1)) * width + own],
               values[0]);
    }
    return mean;
  }

  constexpr Mean* Kept(int state, int index) const {
    return sequences.Cell<Mean>(state, cell, cell_offset) + index % sets() * summaries.size;
  }
};

}  // namespace shoal
