#include "engine/weights/weight_table.h"

#include <algorithm>

#include "absl/status/status_macros.h"
#include "absl/strings/str_cat.h"

namespace shoal {

size_t Weight::source_bytes() const {
  return is_matrix() ? row_bytes() * std::get<Matrix>(place).shape.rows()
                     : std::get<DeviceSpan<float>>(place).bytes().size();
}

size_t Weight::row_bytes() const {
  return is_matrix() ? SourceRowBytes(std::get<Matrix>(place).shape)
                     : spellings[0][0].stored_columns() * sizeof(float);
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
      const DeviceSpan<float> place = std::get<DeviceSpan<float>>(weight.place);
      std::vector<float> values(place.size());
      ABSL_RETURN_IF_ERROR(source.Read(
          index, 0, {reinterpret_cast<std::byte*>(values.data()), weight.source_bytes()}));
      if (weight.adjust != nullptr) std::ranges::transform(values, values.begin(), weight.adjust);
      const auto wild = [&](float value) {
        return !(value >= 0 && value < static_cast<float>(weight.index_limit()));
      };
      if (weight.index_limit() > 0 && std::ranges::any_of(values, wild)) {
        return absl::InvalidArgumentError(
            absl::StrCat("tensor ", weight.spellings[0][0].name, " has an index out of range"));
      }
      backend.CopyNow(place.address(), values.data(), weight.source_bytes());
    }
  }
  return absl::OkStatus();
}

}  // namespace shoal
