// The operators of layers that keep more than keys and values. They too are batch-invariant, and
// their results do not depend on where a sequence is cut into chunks.
#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>

#include "kernels/ops.h"

namespace shoal {

// The step's chunks, and one layer's view of what their sequences keep.
//
// Besides its pages of tokens, a sequence has a state: cells of one size, several to a page. A step
// reads one copy of it and writes all of another. At position 0 there is nothing to read.
struct Sequences {
  DeviceCount chunk_count;
  DeviceSpan<Chunk> chunks;
  DeviceSpan<int32_t> page_table;
  DeviceBytes pages;
  size_t page_bytes = 0;
  size_t cell_bytes = 0;

  constexpr const Chunk& ChunkOf(int row) const {
    const Chunk* first = chunks.address();
    for (int count = *chunk_count.address(); count > 1; count -= count / 2) {
      if (first[count / 2].first_row <= row) first += count / 2;
    }
    return *first;
  }

  constexpr std::byte* Page(int place_in_table) const {
    return pages.address() + page_table.address()[place_in_table] * page_bytes;
  }

  // `state` is a chunk's state_before or state_after.
  template <typename T>
  constexpr T* Cell(int state, int cell, size_t offset = 0) const {
    const auto per_page = static_cast<int>(page_bytes / cell_bytes);
    return static_cast<T*>(  // NOLINTNEXTLINE(bugprone-casting-through-void): it is constexpr.
        static_cast<void*>(Page(state + cell / per_page) + cell % per_page * cell_bytes + offset));
  }
};

constexpr int PositionOf(const Chunk& chunk, int row) {
  return chunk.first_position + row - chunk.first_row;
}

inline constexpr int kMaxDeltaHeadSize = 128;

struct DeltaShape {
  int key_heads = 0;
  int value_heads = 0;  // A multiple of the key heads.
  int key_size = 0;     // Both are multiples of 16, up to kMaxDeltaHeadSize.
  int value_size = 0;

  constexpr int keys() const { return key_heads * key_size; }
  constexpr int values() const { return value_heads * value_size; }
  constexpr int channels() const { return 2 * keys() + values(); }
};

// Each value head has a cell with a matrix S of floats, by key and then by value. Token by token,
//
//   S *= decay,  S += key * (value - key . S) * rate,  out = query . S
struct DeltaRule {
  Sequences sequences;
  int first_cell = 0;
  DeltaShape shape;
  DeviceRows<float> in;     // Queries, keys and values.
  DeviceRows<float> gates;  // Each head's rate, and then each head's decay.
  DeviceRows<float> out;
};

// Summaries of a sequence in rows of BF16, one for every `ratio` tokens. Each is in the page of its
// last token.
struct Summaries {
  size_t page_offset = 0;
  int size = 0;
  int ratio = 0;  // A power of two, or 0 if there are none.

  constexpr size_t bytes_in_page() const {
    return std::max(kPageTokens / ratio, 1) * size * sizeof(Bf16);
  }
  constexpr int CountAt(int position) const { return ratio > 0 ? (position + 1) / ratio : 0; }
  constexpr Bf16* Row(const Sequences& sequences, const Chunk& chunk, int index) const {
    const int last = (index + 1) * ratio - 1;
    void* const first = sequences.Page(chunk.first_page + last / kPageTokens) + page_offset;
    return static_cast<Bf16*>(first) + last % kPageTokens / ratio * size;
  }
};

inline constexpr int kMaxIndexHeads = 64;
inline constexpr int kMaxIndexSize = 128;

// For a token that has more summaries than `chosen` is wide, lists in order those with the highest
// sum over heads of weight * max(query . summary, 0). A tie goes to the earlier one.
struct ChooseSummaries {
  DeviceCount count;
  Sequences sequences;
  Summaries summaries;  // Of an even size, up to kMaxIndexSize.
  int most_summaries = 0;
  DeviceRows<Bf16> queries;
  DeviceRows<float> weights;
  DeviceRows<int32_t> chosen;

  constexpr int heads() const { return queries.width / summaries.size; }
};

// The keys that a token sees: those of the last `window` tokens, and then summaries.
struct KeyList {
  Sequences sequences;
  DeviceSpan<int32_t> positions;
  DeviceRows<Bf16> fresh;  // The step's own keys.
  int cell = 0;            // It starts with the keys before those, by position modulo the window.
  int window = 0;
  Summaries summaries;
  DeviceRows<int32_t> chosen;  // Unless empty, as ChooseSummaries leaves it.

  constexpr int RecentAt(int position) const { return std::min(position + 1, +window); }
  constexpr bool ChoosesAt(int position) const {
    return !chosen.values.empty() && summaries.CountAt(position) > chosen.width;
  }
  constexpr int CountFor(int row) const {
    const int position = positions.address()[row];
    return RecentAt(position) + (ChoosesAt(position) ? chosen.width : summaries.CountAt(position));
  }

  constexpr const Bf16* RecentKey(const Chunk& chunk, int position) const {
    if (position >= chunk.first_position)
      return fresh.row(chunk.first_row + position - chunk.first_position);
    return sequences.Cell<Bf16>(chunk.state_before, cell) + position % window * fresh.width;
  }
  constexpr const Bf16* Key(const Chunk& chunk, int row, int index) const {
    const int position = PositionOf(chunk, row);
    index -= RecentAt(position);
    if (index < 0) return RecentKey(chunk, position + 1 + index);
    return summaries.Row(sequences, chunk, ChoosesAt(position) ? chosen.row(row)[index] : index);
  }
};

// Attend for each token by itself, over its listed keys, which are their own values.
struct AttendToList {
  DeviceCount count;
  KeyList keys;
  float scale = 1;
  DeviceSpan<float> sinks;
  DeviceRows<Bf16> queries;
  DeviceRows<Bf16> out;

  // With a chunk for each token, which TokenChunk() gives.
  constexpr Attend AsAttend() const {
    const int size = keys.fresh.width;
    return {.chunk_count = count,
            .shape = {queries.width / size, 1, size, size},
            .scale = scale,
            .queries = queries,
            .out = out,
            .sinks = sinks};
  }
  constexpr Chunk TokenChunk(int row) const { return {row, 1, keys.CountFor(row) - 1, 0}; }
};

}  // namespace shoal
