#pragma once

#include <cstddef>
#include <optional>
#include <set>
#include <string>
#include <variant>
#include <vector>

#include "absl/status/status.h"
#include "engine/weights/safetensors.h"
#include "kernels/backend.h"

namespace shoal {

struct Selection {
  int first = 0;
  int count = 0;
  int step = 1;

  int at(int index) const { return first + index * step; }
};

// A tensor of a checkpoint, or with `index` one entry along its first axis. A coded one has the
// shape of its weights.
struct TensorPart {
  std::string name;
  TensorShape shape;
  int index = -1;
  Selection rows;                    // With no count, all.
  std::optional<Selection> columns;  // If set, the part has these columns as its rows.
  int index_limit = 0;               // If set, it holds whole numbers below this.

  // Of the tensor or its entry. A vector has one column.
  int stored_rows() const { return static_cast<int>(shape[index < 0 ? 0 : 1]); }
  int stored_columns() const {
    return shape.size() > (index < 0 ? 1 : 2) ? static_cast<int>(shape.back()) : 1;
  }
  int selected_rows() const { return rows.count > 0 ? rows.count : stored_rows(); }
};

// One way in which checkpoints store a weight: as these parts, end to end.
using Spelling = std::vector<TensorPart>;

using Adjustment = float (*)(float value);

// What a model needs from a checkpoint, and where on the device it goes.
struct Weight {
  std::variant<Matrix, DeviceSpan<float>> place;
  std::vector<Spelling> spellings;
  Adjustment adjust = nullptr;  // If set, it changes a vector as that is loaded.

  int index_limit() const { return is_matrix() ? 0 : spellings[0][0].index_limit; }
  bool is_matrix() const { return std::holds_alternative<Matrix>(place); }
  WeightFormat format() const {
    return is_matrix() ? std::get<Matrix>(place).shape.format : WeightFormat::kBf16;
  }
  // As a source gives it: a matrix in a RowReader's rows, and a vector in floats, by the rows of
  // its tensors.
  size_t source_bytes() const;
  size_t row_bytes() const;
};

// Tensors that would make a part of the model which is not served.
struct SkippedPart {
  std::string prefix;
  std::string description;
};

// The dense weights, and then those of each expert in turn.
struct WeightTable {
  std::vector<Weight> weights;
  int dense_count = 0;
  int per_expert = 0;
  // Suffixes of tensors that a checkpoint may have though the model has no use for them.
  std::vector<std::string> ignored;
  std::vector<SkippedPart> skipped;
};

// Gives the values of a table's weights. Any thread may use it.
class WeightSource {
 public:
  virtual ~WeightSource() = default;

  // The range must be whole rows, within the weight.
  virtual absl::Status Read(int weight, size_t offset, absl::Span<std::byte> out) const = 0;

  // Changes if the values may have changed. Empty where they follow from the table.
  virtual std::string identity() const { return ""; }
  // Describes the table's skipped parts that it has.
  virtual std::set<std::string> skipped() const { return {}; }
};

// Loads `count` weights from `first` on. Their places must be backed.
absl::Status LoadWeights(const WeightTable& table, int first, int count, const WeightSource& source,
                         Backend& backend);

}  // namespace shoal
