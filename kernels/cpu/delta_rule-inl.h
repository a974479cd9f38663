// The gated delta rule, token by token.
#if defined(SHOAL_KERNELS_CPU_DELTA_RULE_INL_H_) == defined(HWY_TARGET_TOGGLE)
#ifdef SHOAL_KERNELS_CPU_DELTA_RULE_INL_H_
#undef SHOAL_KERNELS_CPU_DELTA_RULE_INL_H_
#else
#define SHOAL_KERNELS_CPU_DELTA_RULE_INL_H_
#endif

#include "kernels/cpu/thread_pool.h"
#include "kernels/cpu/vector-inl.h"
#include "kernels/state_ops.h"

HWY_BEFORE_NAMESPACE();
namespace shoal::cpu::HWY_NAMESPACE {

// A column of the state is changed by no other, so a strip of them goes through all of a chunk
// while it stays in the first level of cache.
template <int kVectors>
HWY_INLINE void RunDeltaColumns(const DeltaRule& op, const Chunk& chunk, int head, int column) {
  const DeltaShape& shape = op.shape;
  const int cell = op.first_cell + head;
  const int key_start = head / (shape.value_heads / shape.key_heads) * shape.key_size;
  const int first = head * shape.value_size + column;
  const float* const before = op.sequences.Cell<float>(chunk.state_before, cell) + column;
  Vector state[kMaxDeltaHeadSize][kVectors];
  for (int k = 0; k < shape.key_size; ++k) {
    for (int v = 0; v < kVectors; ++v) {
      state[k][v] =
          chunk.first_position > 0 ? Read(before + k * shape.value_size + v * kLanes) : Splat(0);
    }
  }
  for (int row = chunk.first_row; row < chunk.first_row + chunk.rows; ++row) {
    const float* const query = op.in.row(row) + key_start;
    const float* const key = query + shape.keys();
    const Vector rate = Splat(op.gates.row(row)[head]);
    const Vector decay = Splat(op.gates.row(row)[shape.value_heads + head]);
    Vector changes[kVectors];
    Vector results[kVectors];
    for (int v = 0; v < kVectors; ++v) changes[v] = results[v] = Splat(0);
    for (int k = 0; k < shape.key_size; ++k) {
      for (int v = 0; v < kVectors; ++v)
        changes[v] = hn::MulAdd(state[k][v], Splat(key[k]), changes[v]);
    }
    for (int v = 0; v < kVectors; ++v) {
      const Vector value = Read(op.in.row(row) + 2 * shape.keys() + first + v * kLanes);
      changes[v] = hn::Mul(hn::NegMulAdd(changes[v], decay, value), rate);
    }
    for (int k = 0; k < shape.key_size; ++k) {
      for (int v = 0; v < kVectors; ++v) {
        state[k][v] = hn::MulAdd(Splat(key[k]), changes[v], hn::Mul(state[k][v], decay));
        results[v] = hn::MulAdd(state[k][v], Splat(query[k]), results[v]);
      }
    }
    for (int v = 0; v < kVectors; ++v) Write(results[v], op.out.row(row) + first + v * kLanes);
  }
  float* const after = op.sequences.Cell<float>(chunk.state_after, cell) + column;
  for (int k = 0; k < shape.key_size; ++k) {
    for (int v = 0; v < kVectors; ++v)
      Write(state[k][v], after + k * shape.value_size + v * kLanes);
  }
}

inline void Run(const DeltaRule& op, ThreadPool& pool) {
  constexpr int kVectors = 4;
  const int heads = op.shape.value_heads;
  pool.Run(*op.sequences.chunk_count.address() * heads, [&](int task, int /*next*/) HWY_ATTR {
    const Chunk& chunk = op.sequences.chunks.address()[task / heads];
    int column = 0;
    for (; column + kVectors * kLanes <= op.shape.value_size; column += kVectors * kLanes)
      RunDeltaColumns<kVectors>(op, chunk, task % heads, column);
    for (; column < op.shape.value_size; column += kLanes)
      RunDeltaColumns<1>(op, chunk, task % heads, column);
  });
}

}  // namespace shoal::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
