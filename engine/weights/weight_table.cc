#include "engine/weights/weight_table.h"

#include "absl/status/status_macros.h"

namespace shoal {

size_t Weight::source_bytes() const {
  return row_bytes() * (is_matrix() ? std::get<Matrix>(place).shape.rows()
                                    : std::get<DeviceSpan<float>>(place).size());
}

size_t Weight::row_bytes() const {
  return is_matrix() ? SourceRowBytes(std::get<Matrix>(place).shape) : sizeof(float);
}

absl::Status LoadWeights(const WeightTable& table, int first, int count, const WeightSource& source,
                         Backend& backend) {
  for (int index = first; index < first + count; ++index) {
    const Weight& weight = table.weights[index];
    if (const auto* matrix = std::get_if<Matrix>(&weight.place)) {
      ABSL_RETURN_IF_ERROR(backend.Load(*matrix, [&](int first_row, absl::Span<std::byte> out) {
        return source.Read(index, first_row * weight.row_bytes(), out);
      }));
    } else {
      std::vector<std::byte> values(weight.source_bytes());
      ABSL_RETURN_IF_ERROR(source.Read(index, 0, absl::MakeSpan(values)));
      backend.CopyNow(std::get<DeviceSpan<float>>(weight.place).address(), values.data(),
                      values.size());
    }
  }
  return absl::OkStatus();
}

}  // namespace shoal
