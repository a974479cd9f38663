#include "engine/weights/sources.h"

#include <algorithm>
#include <cstring>
#include <deque>

#include "absl/container/flat_hash_set.h"
#include "absl/status/status_macros.h"
#include "absl/strings/str_cat.h"
#include "absl/synchronization/mutex.h"
#include "engine/weights/stored_tensor.h"

namespace shoal {
namespace {

template <typename T>
absl::Span<T> ElementsOf(absl::Span<std::byte> bytes) {
  return {reinterpret_cast<T*>(bytes.data()), bytes.size() / sizeof(T)};
}

class CheckpointWeights final : public WeightSource {
 public:
  CheckpointWeights(Safetensors files, const WeightTable& table)
      : files_(std::move(files)), table_(table) {}

  absl::Status Match() {
    absl::flat_hash_set<const Safetensors::Tensor*> used;
    for (const Weight& weight : table_.weights) {
      const auto spelling = std::ranges::find_if(weight.spellings, [&](const Spelling& parts) {
        return StoredTensor::Exists(files_, parts.front().name);
      });
      std::vector<Piece>& pieces = pieces_.emplace_back();
      for (const TensorPart& part :
           spelling == weight.spellings.end() ? weight.spellings.front() : *spelling) {
        ABSL_ASSIGN_OR_RETURN(StoredTensor stored, StoredTensor::Find(files_, part));
        if (IsCoded(weight.format()) && stored.format() != weight.format()) {
          return absl::InvalidArgumentError(absl::StrCat(
              "tensor ", part.name, " is not in the format that quantization_config gives it"));
        }
        for (const Safetensors::Tensor* tensor : stored.tensors()) used.insert(tensor);
        const Selection rows{part.rows.first, part.selected_rows(), part.rows.step};
        pieces.push_back({std::move(stored), rows, part.columns});
      }
    }
    for (const auto& [name, tensor] : files_.tensors()) {
      const auto ignored = [&](const std::string& suffix) { return name.ends_with(suffix); };
      if (used.contains(&tensor) || std::ranges::any_of(table_.ignored, ignored)) continue;
      const auto skipped = std::ranges::find_if(
          table_.skipped, [&](const SkippedPart& part) { return name.starts_with(part.prefix); });
      if (skipped == table_.skipped.end()) {
        return absl::InvalidArgumentError(
            absl::StrCat("the checkpoint has the tensor ", name,
                         ", which its config.json does not account for"));
      }
      skipped_.insert(skipped->description);
    }
    return absl::OkStatus();
  }

  absl::Status Read(int index, size_t offset, absl::Span<std::byte> out) const override {
    const Weight& weight = table_.weights[index];
    const size_t row_bytes = weight.row_bytes();
    size_t first = offset / row_bytes;
    for (const Piece& piece : pieces_[index]) {
      const size_t rows = piece.columns.value_or(piece.rows).count;
      const size_t passed = std::min(first, rows);
      const absl::Span<std::byte> part = out.subspan(0, (rows - passed) * row_bytes);
      out.remove_prefix(part.size());
      first -= passed;
      if (part.empty()) continue;
      ABSL_RETURN_IF_ERROR(
          piece.columns ? ReadColumns(piece, static_cast<int>(passed), ElementsOf<Bf16>(part))
                        : ReadRows(weight, piece, static_cast<int>(passed), part));
    }
    return absl::OkStatus();
  }

  std::string identity() const override { return files_.identity(); }
  std::set<std::string> skipped() const override { return skipped_; }

 private:
  struct Piece {
    StoredTensor stored;
    Selection rows;
    std::optional<Selection> columns;
  };
  using Values = std::shared_ptr<const std::vector<Bf16>>;

  static absl::Status ReadRows(const Weight& weight, const Piece& piece, int first,
                               absl::Span<std::byte> out) {
    const auto read = [&, row = piece.rows.at(first)](absl::Span<std::byte> to) {
      return IsCoded(weight.format()) ? piece.stored.Read(row, to)
             : weight.is_matrix()     ? piece.stored.Read(row, ElementsOf<Bf16>(to))
                                      : piece.stored.Read(row, ElementsOf<float>(to));
    };
    const size_t step = piece.rows.step;
    if (step == 1) return read(out);
    const size_t row_bytes = weight.row_bytes();
    std::vector<std::byte> all((out.size() - row_bytes) * step + row_bytes);
    ABSL_RETURN_IF_ERROR(read(absl::MakeSpan(all)));
    for (size_t at = 0; at < out.size(); at += row_bytes)
      std::memcpy(&out[at], &all[at * step], row_bytes);
    return absl::OkStatus();
  }

  absl::Status ReadColumns(const Piece& piece, int first, absl::Span<Bf16> out) const {
    ABSL_ASSIGN_OR_RETURN(const Values values, AllRowsOf(piece));
    const size_t height = piece.rows.count;
    const Selection columns = piece.columns.value_or(Selection());
    const auto count = static_cast<int>(out.size() / height);
    for (size_t row = 0; row < height; ++row) {
      const Bf16* const from = &(*values)[row * piece.stored.columns()];
      for (int column = 0; column < count; ++column)
        out[column * height + row] = from[columns.at(first + column)];
    }
    return absl::OkStatus();
  }

  // Any column needs every row, so those of the last few such pieces are kept.
  absl::StatusOr<Values> AllRowsOf(const Piece& piece) const {
    constexpr size_t kKept = 4;
    const absl::MutexLock lock(mutex_);
    for (const auto& [kept, values] : recent_) {
      if (kept == &piece) return values;
    }
    std::vector<Bf16> values(static_cast<size_t>(piece.rows.count) * piece.stored.columns());
    ABSL_RETURN_IF_ERROR(piece.stored.Read(piece.rows.first, absl::MakeSpan(values)));
    if (recent_.size() == kKept) recent_.pop_front();
    return recent_.emplace_back(&piece, std::make_shared<std::vector<Bf16>>(std::move(values)))
        .second;
  }

  const Safetensors files_;
  const WeightTable& table_;
  std::vector<std::vector<Piece>> pieces_;  // By weight.
  std::set<std::string> skipped_;

  mutable absl::Mutex mutex_;
  mutable std::deque<std::pair<const Piece*, Values>> recent_ ABSL_GUARDED_BY(mutex_);
};

// Weights of every format have a deviation of about 0.02.
void FillDummyRow(const MatrixShape& shape, uint64_t stream, absl::Span<std::byte> row) {
  for (size_t at = 0; at < row.size(); at += sizeof(uint64_t)) {
    const uint64_t bits = RandomBits(stream, at);
    std::memcpy(&row[at], &bits, std::min(sizeof(bits), row.size() - at));
  }
  if (!IsCoded(shape.format)) {
    for (Bf16& value : ElementsOf<Bf16>(row))
      value = ToBf16(static_cast<float>(static_cast<int16_t>(value.bits)) * 1e-6F);
    return;
  }
  float scale = shape.format == WeightFormat::kMxfp4 ? 0x1p-7F : 0x1p-8F;
  if (shape.format == WeightFormat::kFp8) {
    for (std::byte& code : row) code &= std::byte{0xbf};  // Below 2, and so a number.
    scale = 0x1p-5F;
  }
  std::fill_n(ElementsOf<float>(row).begin(), CodedRowLayout(shape.format, shape.inputs).scales,
              scale);
}

class DummyWeights final : public WeightSource {
 public:
  explicit DummyWeights(const WeightTable& table) : table_(table) {}

  absl::Status Read(int index, size_t offset, absl::Span<std::byte> out) const override {
    const Weight& weight = table_.weights[index];
    if (!weight.is_matrix()) {
      // Large biases would send every token to the same experts.
      const bool norm = weight.spellings[0][0].name.ends_with(".weight");
      std::ranges::fill(ElementsOf<float>(out), norm ? 1.0F : 0.0F);
      // A table's indices are spread evenly.
      for (size_t at = 0; weight.index_limit() > 0 && at < out.size() / sizeof(float); ++at) {
        ElementsOf<float>(out)[at] =
            static_cast<float>((offset / sizeof(float) + at) % weight.index_limit());
      }
      return absl::OkStatus();
    }
    const size_t row_bytes = weight.row_bytes();
    for (size_t at = 0; at < out.size(); at += row_bytes) {
      FillDummyRow(std::get<Matrix>(weight.place).shape,
                   RandomBits(RandomBits(0, index), offset + at), out.subspan(at, row_bytes));
    }
    return absl::OkStatus();
  }

 private:
  const WeightTable& table_;
};

}  // namespace

absl::StatusOr<std::unique_ptr<WeightSource>> OpenCheckpointWeights(
    const std::filesystem::path& checkpoint, const WeightTable& table) {
  ABSL_ASSIGN_OR_RETURN(Safetensors files, Safetensors::Open(checkpoint));
  auto weights = std::make_unique<CheckpointWeights>(std::move(files), table);
  ABSL_RETURN_IF_ERROR(weights->Match());
  return weights;
}

std::unique_ptr<WeightSource> CreateDummyWeights(const WeightTable& table) {
  return std::make_unique<DummyWeights>(table);
}

}  // namespace shoal
