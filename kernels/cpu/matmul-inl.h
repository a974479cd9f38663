// Matrix products on packed weights: dense ones, and those of experts on their grouped tokens.
#if defined(SHOAL_KERNELS_CPU_MATMUL_INL_H_) == defined(HWY_TARGET_TOGGLE)
#ifdef SHOAL_KERNELS_CPU_MATMUL_INL_H_
#undef SHOAL_KERNELS_CPU_MATMUL_INL_H_
#else
#define SHOAL_KERNELS_CPU_MATMUL_INL_H_
#endif

#include <chrono>
#include <vector>

#include "kernels/cpu/fp8_tile-inl.h"
#include "kernels/cpu/integer_tile-inl.h"
#include "kernels/cpu/nibble_tile-inl.h"
#include "kernels/cpu/thread_pool.h"

HWY_BEFORE_NAMESPACE();
namespace shoal::cpu::HWY_NAMESPACE {

// The sums of this many rows of a panel stay in the first or second level of cache.
inline constexpr int kBlockRows = 192;

// A lone row that reads a panel in one pass fetches only this far ahead, so that each line is
// still in the first level of cache when it is needed.
inline constexpr size_t kLoneRowLead = 768;

// Some rows, and the weights that they go through.
struct Block {
  const std::byte* weights;
  int first;
  int rows;
  const float* bias = nullptr;  // If set, one for each row of the matrix.
};

// Adds `whole`, in parts that are small enough.
HWY_INLINE void AddBlocks(const Block& whole, std::vector<Block>& to) {
  const int parts = CeilDiv(whole.rows, kBlockRows);
  for (int part = 0; part < parts; ++part) {
    const int start = PartStart(whole.rows, parts, part);
    to.push_back({whole.weights, whole.first + start,
                  PartStart(whole.rows, parts, part + 1) - start, whole.bias});
  }
}

HWY_INLINE std::vector<Block> DenseBlocks(const Matrix& matrix, DeviceCount count,
                                          DeviceSpan<float> bias = {}) {
  std::vector<Block> blocks;
  AddBlocks({matrix.packed.address(), 0, *count.address(), bias.empty() ? nullptr : bias.address()},
            blocks);
  return blocks;
}

// Row r of a product is rows[r] of `all`, or with no `rows` the r-th.
template <typename T>
struct Inputs {
  const T* operator[](int row) const {
    return reinterpret_cast<const T*>(all.row(rows != nullptr ? rows[row] : row));
  }

  DeviceRows<std::byte> all;
  const int32_t* rows = nullptr;
};

// Quantises each row that the blocks read, once. The result lasts until this thread's next call.
template <typename InputGroup>
Inputs<InputGroup> Quantize(const Inputs<Bf16>& in, const std::vector<Block>& blocks, int size,
                            ThreadPool& pool) {
  thread_local std::vector<InputGroup> storage;
  std::vector<int32_t> rows;
  std::vector<bool> listed(in.all.values.size() / in.all.width);
  int32_t end = 0;
  for (const Block& block : blocks) {
    for (int r = block.first; r < block.first + block.rows; ++r) {
      const int32_t row = in.rows != nullptr ? in.rows[r] : r;
      if (!listed[row]) rows.push_back(row);
      listed[row] = true;
      end = std::max(end, row + 1);
    }
  }
  const auto groups = static_cast<int>(GroupCount(size));
  storage.resize(std::max(storage.size(), static_cast<size_t>(end) * groups));
  const DeviceRows<InputGroup> out{{storage.data(), storage.size()}, groups};
  pool.ForEachRow(static_cast<int>(rows.size()), [&](int index) HWY_ATTR {
    const Bf16* const values = Inputs<Bf16>{in.all}[rows[index]];
    for (int i = 0; i < size; i += kGroupInputs) {
      QuantizeInputs(values + i, size - i, out.row(rows[index])[i / kGroupInputs]);
    }
  });
  return {out.bytes(), in.rows};
}

// To some rows' sums for the `outputs` of a panel. `bias` starts at the first of them.
inline void AddBias(const float* bias, const MatrixShape& shape, int rows, int outputs,
                    float* sums) {
  for (int column = 0; column < kPanelWidth; column += OutputsPerPanel(shape)) {
    ForEachVector(outputs, [&](int i, int lanes) HWY_ATTR {
      const Vector added = Read(bias + (column > 0 ? shape.outputs : 0) + i, lanes);
      for (int r = 0; r < rows; ++r) {
        float* const sum = sums + r * kPanelWidth + column + i;
        Write(hn::Add(Read(sum), added), sum);
      }
    });
  }
}

// Takes the sums of some rows of a panel: (first row, rows, first output, outputs, sums).
using Emit = absl::FunctionRef<void(int, int, int, int, const float*)>;

// One panel of one block, which is a task for one thread.
template <typename Input>
class PanelProduct {
 public:
  PanelProduct(const Block& block, const MatrixShape& shape, int panel, const Inputs<Input>& in,
               Emit emit)
      : block_(block),
        shape_(shape),
        first_output_(panel * OutputsPerPanel(shape)),
        in_(in),
        emit_(emit) {}

  // `next` is the panel that this thread will take after it, if that is known.
  template <typename Weights>
  HWY_INLINE void Run(const std::byte* panel, const std::byte* next) {
    constexpr bool kLeads = VectorsFor(1) * kLanes == kPanelWidth;
    const size_t strip_stride = StripStride(shape_);
    for (int k = 0; k < shape_.inputs; k += kSlabInputs) {
      const std::byte* const start = panel + StripBytes(shape_.format, k);
      const int inputs = std::min(kSlabInputs, shape_.inputs - k);
      const std::byte* const upcoming = kLeads && block_.rows == 1 ? start + kLoneRowLead
                                        : k + inputs < shape_.inputs
                                            ? start + StripBytes(shape_.format, inputs)
                                            : next;
      const TileOf<Input, Weights> slab{.panel = reinterpret_cast<const Weights*>(start),
                                        .strip_stride = strip_stride,
                                        .inputs = inputs,
                                        .sums_stride = kPanelWidth,
                                        .accumulate = k > 0,
                                        .upcoming = {upcoming, strip_stride, tiles_}};
      if constexpr (kWidens<Weights>) {
        if (tiles_ >= kFewestTilesToWiden) {
          AddSlab(Widened(slab), k);
          continue;
        }
      }
      AddSlab(slab, k);
    }
  }

 private:
  // Takes the block's rows through the inputs from `k` on, a tile at a time.
  template <typename Weights>
  HWY_INLINE void AddSlab(TileOf<Input, Weights> tile, int k) {
    constexpr int kInputsInEach = std::is_same_v<Input, Bf16> ? 1 : kGroupInputs;
    const char* const upcoming = tile.upcoming.Strip(0);
    const auto strip_bytes = static_cast<int>(StripBytes(shape_.format, tile.inputs));
    for (int t = 0; t < tiles_; ++t) {
      const int first = PartStart(block_.rows, tiles_, t);
      tile.row_count = PartStart(block_.rows, tiles_, t + 1) - first;
      for (int r = 0; r < tile.row_count; ++r) {
        tile.rows[r] = in_[block_.first + first + r] + k / kInputsInEach;
      }
      // Sums that need not wait for more inputs reuse the same few cache lines.
      tile.sums = sums_[shape_.inputs > kSlabInputs ? first : 0];
      if (upcoming != nullptr) tile.upcoming.start = upcoming + strip_bytes * t / tiles_;
      Multiply(tile);
      if (k + tile.inputs == shape_.inputs) Finish(first, tile.row_count, tile.sums);
    }
  }

  HWY_INLINE void Finish(int first_row, int rows, float* sums) const {
    const int outputs = std::min(OutputsPerPanel(shape_), shape_.outputs - first_output_);
    if (block_.bias != nullptr) AddBias(block_.bias + first_output_, shape_, rows, outputs, sums);
    emit_(block_.first + first_row, rows, first_output_, outputs, sums);
  }

  const Block block_;
  const MatrixShape shape_;
  const int first_output_;
  const int tiles_ = CeilDiv(block_.rows, kTileRows);
  const Inputs<Input>& in_;
  const Emit emit_;
  HWY_ALIGN float sums_[kBlockRows][kPanelWidth];
};

template <typename Weights, typename Input>
void MultiplyPanels(const std::vector<Block>& blocks, const MatrixShape& shape, ThreadPool& pool,
                    const Inputs<Input>& in, Emit emit) {
  const int panels = PanelCount(shape);
  const size_t panel_step = StripBytes(shape.format, shape.inputs);
  const auto panel_of = [&](int task) {
    return blocks[task / panels].weights + task % panels * panel_step;
  };
  pool.Run(static_cast<int>(blocks.size()) * panels, [&](int task, int next) HWY_ATTR {
    PanelProduct(blocks[task / panels], shape, task % panels, in, emit)
        .template Run<Weights>(panel_of(task), next >= 0 ? panel_of(next) : nullptr);
  });
}

inline void MultiplyInFormat(const std::vector<Block>& blocks, const MatrixShape& shape,
                             ThreadPool& pool, const Inputs<Bf16>& in, Emit emit) {
  WithWeights(shape.format, [&]<typename Weights>(Weights* /*kind*/) HWY_ATTR {
    if constexpr (std::is_same_v<Weights, Bf16>) {
      MultiplyPanels<Weights>(blocks, shape, pool, in, emit);
    } else if constexpr (std::is_same_v<Weights, Fp8Group>) {
      WithFp8Groups([&]<typename Group>(Group* /*kind*/)
                        HWY_ATTR { MultiplyPanels<Group>(blocks, shape, pool, in, emit); });
    } else {
      using Input = InputsOf<std::conditional_t<kWidens<Weights>, Int8Group, Weights>>;
      MultiplyPanels<Weights>(blocks, shape, pool, Quantize<Input>(in, blocks, shape.inputs, pool),
                              emit);
    }
  });
}

// Multiplies each row by its block's weights, and calls emit(row, first output, outputs, sums) for
// each panel.
template <typename EmitRow>
void MultiplyBlocks(const std::vector<Block>& blocks, const MatrixShape& shape, ThreadPool& pool,
                    const Inputs<Bf16>& in, EmitRow emit_row) {
  MultiplyInFormat(blocks, shape, pool, in,
                   [&](int first_row, int rows, int first, int outputs, const float* sums)
                       HWY_ATTR {
                         for (int r = 0; r < rows; ++r)
                           emit_row(first_row + r, first, outputs, sums + r * kPanelWidth);
                       });
}

inline void MultiplyGated(const std::vector<Block>& blocks, const MatrixShape& shape,
                          const Activation& activation, ThreadPool& pool, const Inputs<Bf16>& in,
                          const DeviceRows<Bf16>& out) {
  MultiplyBlocks(
      blocks, shape, pool, in, [&](int row, int first, int outputs, const float* sums) HWY_ATTR {
        const Vector limit = Splat(activation.limit);
        ForEachVector(outputs, [&](int i, int lanes) HWY_ATTR {
          const Vector gate = hn::Min(limit, Read(sums + i));
          const Vector up =
              hn::Max(hn::Neg(limit), hn::Min(limit, Read(sums + kPanelWidth / 2 + i)));
          const Vector sigmoid = Sigmoid(hn::Mul(gate, Splat(activation.sharpness)));
          Write(hn::Mul(hn::Mul(gate, sigmoid), hn::Add(up, Splat(activation.up_offset))),
                out.row(row) + first + i, lanes);
        });
      });
}

inline void Run(const MatMul& op, ThreadPool& pool) {
  MultiplyBlocks(DenseBlocks(op.weights, op.count, op.bias), op.weights.shape, pool,
                 {op.in.bytes()}, [&](int row, int first, int outputs, const float* sums) HWY_ATTR {
                   float* out = op.out.row(row) + first;
                   ForEachVector(outputs, [&](int i, int lanes) HWY_ATTR {
                     const Vector before = op.accumulate ? Read(out + i, lanes) : Splat(0);
                     Write(hn::MulAdd(Read(sums + i), Splat(op.scale), before), out + i, lanes);
                   });
                 });
}

// Each head's part of a token is a row of its own.
inline void Run(const HeadMatMul& op, ThreadPool& pool) {
  const int count = *op.count.address();
  const DeviceRows<Bf16> in{op.in.values, op.in.width / op.heads};
  const DeviceRows<Bf16> out{op.out.values, op.out.width / op.heads};
  std::vector<Block> blocks;
  std::vector<int32_t> rows;
  for (int head = 0; head < op.heads; ++head) {
    const std::byte* const weights =
        op.weights.packed.address() + head * PackedBytes(op.weights.shape);
    AddBlocks({weights, head * count, count}, blocks);
    for (int token = 0; token < count; ++token) rows.push_back(token * op.heads + head);
  }
  MultiplyBlocks(blocks, op.weights.shape, pool, {in.bytes(), rows.data()},
                 [&](int row, int first, int outputs, const float* sums)
                     HWY_ATTR { Round(sums, outputs, out.row(rows[row]) + first); });
}

inline void Run(const GatedMatMul& op, ThreadPool& pool) {
  MultiplyGated(DenseBlocks(op.gate_up, op.count), op.gate_up.shape, op.activation, pool,
                {op.in.bytes()}, op.out);
}

inline void Run(const RunExperts& op, ThreadPool& pool) {
  const ExchangeBuffers& buffers = op.buffers;
  const ExpertSlots& slots = op.slots;
  const auto start = std::chrono::steady_clock::now();
  std::vector<Block> blocks;
  for (size_t slot = 0; slot < buffers.groups.size(); ++slot) {
    const ExpertGroup& group = buffers.groups.address()[slot];
    if ((group.serves_peers != 0) != op.serving_peers) continue;
    const std::byte* const blob = slots.blobs.address() + slot * slots.blob_bytes;
    const auto* bias = reinterpret_cast<const float*>(blob + slots.bias_offset);
    AddBlocks({blob, group.first, group.rows, slots.biased ? bias : nullptr}, blocks);
  }
  MultiplyGated(blocks, slots.gate_up(), slots.activation, pool,
                {buffers.inbox, buffers.grouped_inbox_rows.address()}, buffers.grouped_activations);

  for (Block& block : blocks) {
    block.weights += slots.down_offset;
    if (slots.biased) block.bias += slots.gate_up().rows();
  }
  MultiplyBlocks(blocks, slots.down(), pool, {buffers.grouped_activations.bytes()},
                 [&](int row, int first, int outputs, const float* sums) HWY_ATTR {
                   Round(sums, outputs,
                         buffers.results.row(buffers.grouped_result_rows.address()[row]) + first);
                 });
  *op.nanoseconds.address() +=
      std::chrono::nanoseconds(std::chrono::steady_clock::now() - start).count();
}

}  // namespace shoal::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
