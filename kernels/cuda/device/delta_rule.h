// The gated delta rule, token by token. A block keeps some columns of one head's state in its
// registers, and four neighbouring lanes share each column.
#pragma once

#include "kernels/cuda/device/cooperation.h"

namespace shoal::cuda {

class DeltaColumns {
 public:
  SHOAL_DEVICE DeltaColumns(const DeltaRule& op, const Chunk& chunk, int head, int first_column)
      : op_(op),
        shape_(op.shape),
        chunk_(chunk),
        head_(head),
        first_column_(first_column),
        column_(std::min(first_column + ThreadIndex() / 4, shape_.value_size - 1)),
        live_(first_column + ThreadIndex() / 4 < shape_.value_size) {}

  SHOAL_DEVICE void Run() const {
    float state[kOwn];
    const float* const before = StateOf(chunk_.state_before);
    SHOAL_UNROLL
    for (int at = 0; at < kOwn; ++at) {
      const bool kept = chunk_.first_position > 0 && KeyOf(at) < shape_.key_size;
      state[at] = kept ? before[KeyOf(at) * shape_.value_size] : 0;
    }
    AwaitEarlierKernels();
    SHOAL_ROLLED
    for (int first = 0; first < chunk_.rows; first += kDeltaTokens) {
      const int tokens = std::min(chunk_.rows - first, int{kDeltaTokens});
      SyncBlock();
      Fetch(chunk_.first_row + first, tokens);
      SyncBlock();
      SHOAL_ROLLED
      for (int token = 0; token < tokens; ++token) {
        const float result = Step(Shared<DeltaToken>()[token], state);
        StoreIf(live_ && Lane() % 4 == 0,
                op_.out.row(chunk_.first_row + first + token) + head_ * shape_.value_size + column_,
                std::bit_cast<uint32_t>(result));
      }
    }
    float* const after = StateOf(chunk_.state_after);
    SHOAL_UNROLL
    for (int at = 0; at < kOwn; ++at) {
      if (live_ && KeyOf(at) < shape_.key_size) after[KeyOf(at) * shape_.value_size] = state[at];
    }
  }

 private:
  static constexpr int kOwn = kMaxDeltaHeadSize / 4;
  using Quad = Vector<float, 4>;

  static SHOAL_DEVICE int KeyOf(int at) { return at / 4 * 16 + Lane() % 4 * 4 + at % 4; }

  SHOAL_DEVICE float* StateOf(int state) const {
    return op_.sequences.Cell<float>(state, op_.first_cell + head_) + column_;
  }

  // A thread takes one element of each vector, with zeros past their ends.
  SHOAL_DEVICE void Fetch(int first_row, int tokens) const {
    const int own = ThreadIndex();
    const int key = head_ / (shape_.value_heads / shape_.key_heads) * shape_.key_size + own;
    const int value = 2 * shape_.keys() + head_ * shape_.value_size +
                      std::min(first_column_ + own, shape_.value_size - 1);
    ForEachLoaded<8>(
        0, tokens, 1,
        [&](int token) {
          const float* const in = op_.in.row(first_row + token);
          const bool within = own < shape_.key_size;
          return Quad{within ? in[key] : 0, within ? in[shape_.keys() + key] : 0, in[value],
                      op_.gates.row(first_row + token)[own % 2 * shape_.value_heads + head_]};
        },
        [&](int token, const Quad& loaded) {
          DeltaToken& to = Shared<DeltaToken>()[token];
          to.query[own] = loaded.at[0];
          to.key[own] = loaded.at[1];
          if (own < kDeltaColumns) to.values[own] = loaded.at[2];
          if (own < 2) (own == 0 ? to.rate : to.decay) = loaded.at[3];
        });
  }

  // `vector` is padded to the largest size.
  static SHOAL_DEVICE float Dot(const float (&state)[kOwn], const float* vector) {
    float sums[4] = {};
    SHOAL_UNROLL
    for (int at = 0; at < kOwn; at += 4) {
      const Quad part = *reinterpret_cast<const Quad*>(vector + KeyOf(at));
      SHOAL_UNROLL
      for (int i = 0; i < 4; ++i) sums[i] = fmaf(state[at + i], part.at[i], sums[i]);
    }
    return WarpReduce((sums[0] + sums[1]) + (sums[2] + sums[3]), Sum(), /*lanes=*/4);
  }

  static SHOAL_DEVICE float Step(const DeltaToken& token, float (&state)[kOwn]) {
    const float decay = token.decay;
    const float change =
        fmaf(-decay, Dot(state, token.key), token.values[ThreadIndex() / 4]) * token.rate;
    SHOAL_UNROLL
    for (int at = 0; at < kOwn; at += 4) {
      const Quad key = *reinterpret_cast<const Quad*>(token.key + KeyOf(at));
      SHOAL_UNROLL
      for (int i = 0; i < 4; ++i) state[at + i] = fmaf(key.at[i], change, state[at + i] * decay);
    }
    return Dot(state, token.query);
  }

  const DeltaRule& op_;
  const DeltaShape& shape_;
  const Chunk chunk_;
  const int head_;
  const int first_column_;
  const int column_;
  const bool live_;
};

// No kernel of a step writes the state that it reads, so that is fetched before its turn.
SHOAL_DEVICE void Run(const DeltaRule& op) {
  const int strips = CeilDiv(op.shape.value_size, int{kDeltaColumns});
  const int heads = op.shape.value_heads;
  AllowNextKernel();
  SHOAL_ROLLED
  for (int task = BlockIndex(); task < *op.sequences.chunk_count.address() * heads * strips;
       task += GridBlocks()) {
    DeltaColumns(op, op.sequences.chunks.address()[task / strips / heads], task / strips % heads,
                 task % strips * kDeltaColumns)
        .Run();
  }
  AwaitEarlierKernels();
}

}  // namespace shoal::cuda
