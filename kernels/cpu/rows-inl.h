// The operators that work on one row at a time.
#if defined(SHOAL_KERNELS_CPU_ROWS_INL_H_) == defined(HWY_TARGET_TOGGLE)
#ifdef SHOAL_KERNELS_CPU_ROWS_INL_H_
#undef SHOAL_KERNELS_CPU_ROWS_INL_H_
#else
#define SHOAL_KERNELS_CPU_ROWS_INL_H_
#endif

#include <cmath>

#include "kernels/cpu/quantize-inl.h"
#include "kernels/cpu/thread_pool.h"
#include "kernels/cpu/token_exchange.h"

HWY_BEFORE_NAMESPACE();
namespace shoal::cpu::HWY_NAMESPACE {

inline void Run(const Embed& op, ThreadPool& pool) {
  pool.ForEachRow(*op.count.address(), [&](int row) HWY_ATTR {
    const int token = TokenOf(op, row);
    const int column = token % kPanelWidth;
    const int size = op.out.width;
    WithWeights(op.table.shape.format, [&]<typename Weights>(Weights* /*kind*/) HWY_ATTR {
      const auto* strip =
          reinterpret_cast<const Weights*>(StripOf(op.table, token / kPanelWidth, column));
      if constexpr (std::is_same_v<Weights, Bf16>) {
        for (int i = 0; i < size; ++i) {
          op.out.row(row)[i] = ToFloat(strip[StripIndex(i, column)]) * op.scale;
        }
      } else if constexpr (kIsQuantized<Weights>) {
        DequantizeColumn(strip, column, size, op.scale, op.out.row(row));
      }
    });
  });
}

inline void Run(const RmsNorm& op, ThreadPool& pool) {
  pool.ForEachRow(*op.count.address(), [&](int row) HWY_ATTR {
    Normalize(op.in.row(op.select.empty() ? row : op.select.address()[row]), op.weight.address(),
              op.out.width, op.epsilon, op.out.row(row));
  });
}

inline void Run(const RotaryTable& op, ThreadPool& pool) {
  const size_t half = op.frequencies.size();
  pool.ForEachRow(*op.count.address(), [&](int row) HWY_ATTR {
    for (size_t i = 0; i < half; ++i) {
      // Models were trained with the angle rounded to a float.
      const double angle =
          static_cast<float>(op.positions.address()[row]) * op.frequencies.address()[i];
      op.out.row(row)[i] = static_cast<float>(std::cos(angle)) * op.scale;
      op.out.row(row)[half + i] = static_cast<float>(std::sin(angle)) * op.scale;
    }
  });
}

inline void Run(const Combine& op, ThreadPool& pool) {
  const ExchangeBuffers& buffers = op.buffers;
  const Extent tokens = TokensOfRound(op.count, op.round, buffers);
  pool.ForEachRow(tokens.rows, [&](int token) HWY_ATTR {
    const int32_t* result_rows = buffers.own_result_rows.address() + token * buffers.top_k;
    const float* weights = op.weights.row(tokens.first + token);
    float* out = op.out.row(tokens.first + token);
    ForEachVector(op.out.width, [&](int i, int lanes) HWY_ATTR {
      Vector sum = Splat(0);
      for (int k = 0; k < buffers.top_k; ++k) {
        const Vector result = Read(buffers.results.row(result_rows[k]) + i, lanes);
        sum = hn::MulAdd(result, Splat(weights[k]), sum);
      }
      Write(hn::MulAdd(sum, Splat(op.scale), Read(out + i, lanes)), out + i, lanes);
    });
  });
}

}  // namespace shoal::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
