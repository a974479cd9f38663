// The operators of a model's dense part.
//
// Every operator is batch-invariant: the bits of an output row depend on that row's inputs alone,
// never on the other rows, their number, or the threads that compute it.
#pragma once

#include <cstddef>
#include <cstdint>
#include <limits>

#include "kernels/bf16.h"
#include "kernels/device_span.h"
#include "kernels/weight_format.h"

namespace shoal {

using DeviceCount = DeviceSpan<int32_t>;  // One element.

// Weights in the back end's own layout.
struct Matrix {
  MatrixShape shape;
  DeviceBytes packed;
};

// out[t] = weight * in[s] / rms(in[s]), where s is select[t], or t if `select` is empty. It reads
// as many values of a row as `out` is wide.
struct RmsNorm {
  DeviceCount count;
  DeviceRows<float> in;
  DeviceSpan<int32_t> select;
  DeviceSpan<float> weight;
  float epsilon = 0;
  DeviceRows<Bf16> out;
};

// out[t] = scale * (weights in[t] + bias), or that added to out[t]. `bias` may be empty.
struct MatMul {
  DeviceCount count;
  DeviceRows<Bf16> in;
  Matrix weights;
  DeviceSpan<float> bias;
  float scale = 1;
  bool accumulate = false;
  DeviceRows<float> out;
};

// g * sigmoid(sharpness * g) * (u + up_offset), where g is the gate, cut off at the limit, and u is
// the up projection, cut off on both sides.
struct Activation {
  float sharpness = 1;
  float limit = std::numeric_limits<float>::infinity();
  float up_offset = 0;
};

// out[t] = activation(gate in[t], up in[t])
struct GatedMatMul {
  DeviceCount count;
  DeviceRows<Bf16> in;
  Matrix gate_up;
  DeviceRows<Bf16> out;
  Activation activation;
};

// Splits the rows of `in` and `out` among the heads, and puts each head's matrix times its part of
// `in` at the start of its part of `out`. The matrices lie end to end.
struct HeadMatMul {
  DeviceCount count;
  int heads = 0;
  DeviceRows<Bf16> in;
  Matrix weights;  // The shape of one, and the memory of all.
  DeviceRows<Bf16> out;
};

// out[t] = scale * (cos a, then sin a), where a = positions[t] * frequencies.
struct RotaryTable {
  DeviceCount count;
  DeviceSpan<int32_t> positions;
  DeviceSpan<float> frequencies;
  float scale = 1;
  DeviceRows<float> out;
};

inline constexpr int kPageTokens = 64;
inline constexpr int kMaxHeadSize = 512;
inline constexpr int kMaxLatentHeadSize = kMaxHeadSize + 64;

struct AttentionShape {
  int query_heads = 0;
  int kv_heads = 0;
  int head_size = 0;  // Even, and at most kMaxHeadSize, or kMaxLatentHeadSize with a latent.
  // If set, the cache has only keys, and a value is the first so many numbers of its key.
  int latent_size = 0;  // Even, and at most kMaxHeadSize.

  constexpr int value_size() const { return latent_size > 0 ? latent_size : head_size; }
};

// One layer's view of the paged cache: its part of page p starts at `first_page + p * page_stride`.
struct LayerCache {
  DeviceBytes first_page;
  size_t page_stride = 0;
};

// A run of consecutive tokens of one sequence, in consecutive rows.
struct Chunk {
  int32_t first_row;
  int32_t rows;
  int32_t first_position;
  int32_t first_page;  // Where the sequence's pages start in the page table.
  // The same for the pages of its state, if it has one: as the chunk finds it, and as it leaves it.
  int32_t state_before;
  int32_t state_after;
};

// Normalises and rotates queries and keys, and stores keys and values in the cache.
struct RotateAndCache {
  DeviceCount count;
  AttentionShape shape;
  DeviceRows<float> qkv;  // Overwritten.
  float clip = 0;         // If positive, a bound on magnitudes, applied after the norms.
  // RMS norm weights: empty for none, or for one head, or for all heads together.
  DeviceSpan<float> query_norm;
  DeviceSpan<float> key_norm;
  float epsilon = 0;
  DeviceRows<float> rotary;         // It turns as much of the start of a head as it is wide.
  DeviceSpan<int32_t> cache_slots;  // page * kPageTokens + offset, for each row.
  LayerCache cache;
  DeviceRows<Bf16> queries;
};

// The same for latent attention, which has one KV head. Each query head and each latent ends in a
// part as wide as `rotary`. That part is rotated, and the rest of a latent is normalised.
struct RotateAndCacheLatents {
  DeviceCount count;
  AttentionShape shape;
  DeviceRows<float> projected_queries;
  DeviceRows<float> latents;
  DeviceSpan<float> norm;
  float epsilon = 0;
  DeviceRows<float> rotary;
  // Whether the inputs that turn together are neighbours. The results are in halves either way.
  bool interleaved = false;
  DeviceSpan<int32_t> cache_slots;
  LayerCache cache;
  DeviceRows<Bf16> plain_queries;  // The parts that are not rotated.
  DeviceRows<Bf16> queries;        // Only the end of each head, past the latent's size, is written.
};

// Causal attention over the cache, which already holds the chunks' own keys and values.
struct Attend {
  DeviceCount chunk_count;
  DeviceSpan<Chunk> chunks;
  DeviceSpan<int32_t> page_table;
  AttentionShape shape;
  float scale = 1;
  DeviceRows<Bf16> queries;
  LayerCache cache;
  DeviceRows<Bf16> out;
  int window = 0;  // If positive, a token sees only so many, itself among them.
  // Unless empty, each query head has one more score, which is not scaled and has no value.
  DeviceSpan<float> sinks;
};

inline constexpr int kMaxAlternatives = 20;
// Below this a temperature is greedy, and its reciprocal could overflow.
inline constexpr float kLeastTemperature = 1e-5F;

// logit = (logit > 0 ? logit / penalty : logit * penalty) + bias
struct LogitEdit {
  int32_t token;
  float penalty;
  float bias;
};

struct SampleSpec {
  uint64_t random_bits;
  float temperature;  // 0 is greedy.
  float top_p;
  float min_p;
  int32_t top_k;         // 0 keeps every token. Tokens tied at a cut-off are all kept.
  int32_t given_token;   // If not negative, it is scored and nothing is drawn.
  int32_t alternatives;  // Negative if no logprobs are wanted.
  int32_t first_edit;
  int32_t edits;
  bool masked;  // Only the tokens in this row's mask can be drawn, whatever the edits say.
};

// Token t is bit t % 32 of word t / 32.
constexpr int MaskWords(int vocab_size) { return (vocab_size + 31) / 32; }
constexpr bool InMask(const uint32_t* mask, int token) {
  return ((mask[token / 32] >> (token % 32)) & 1) != 0;
}

struct SampleResult {
  int32_t token;
  float logprob;
  int32_t alternative_tokens[kMaxAlternatives];
  float alternative_logprobs[kMaxAlternatives];
};

// Draws a token for each row. Logprobs are finite, and come from the logits before any edit.
struct Sample {
  DeviceCount count;
  DeviceRows<float> logits;  // Overwritten.
  DeviceSpan<SampleSpec> specs;
  DeviceSpan<LogitEdit> edits;
  DeviceSpan<SampleResult> results;
  DeviceRows<uint32_t> masks;
};

// out[t] = scale * table[tokens[t]]
struct Embed {
  DeviceCount count;
  DeviceSpan<int32_t> tokens;
  Matrix table;
  float scale = 1;
  DeviceRows<float> out;
  DeviceSpan<SampleResult> drawn;  // A token of ~i stands for the one in drawn[i], and becomes it.
};

constexpr int TokenOf(const Embed& op, int row) {
  const int token = op.tokens.address()[row];
  return token >= 0 ? token : op.tokens.address()[row] = op.drawn.address()[~token].token;
}

}  // namespace shoal
