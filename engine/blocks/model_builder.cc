#include "engine/blocks/model_builder.h"

#include <algorithm>
#include <iterator>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_replace.h"

namespace shoal {
namespace {

int WeightsPerExpert(const ModelSpec& spec) { return spec.expert_biases ? 3 : 2; }

}  // namespace

Spelling Ungrouped(const std::string& name, int groups, std::initializer_list<int> widths,
                   int inputs) {
  int group_rows = 0;
  for (const int width : widths) group_rows += width;
  Spelling parts;
  int first = 0;
  for (const int width : widths) {
    for (int group = 0; group < groups; ++group)
      parts.push_back(
          {name, {groups * group_rows, inputs}, -1, {group * group_rows + first, width}});
    first += width;
  }
  return parts;
}

Matrix ModelBuilder::AddMatrix(MatrixShape shape, std::vector<Spelling> spellings) {
  const WeightFormat published = spec.published_format(spellings[0][0].name);
  const bool coded =
      IsCoded(published) && std::ranges::all_of(spellings[0], [&](const TensorPart& part) {
        return spec.published_format(part.name) == published;
      });
  product_cost_ += int64_t{shape.rows()} * shape.inputs;
  shape.format = coded ? published : DenseFormat();
  return AddExactMatrix(shape, std::move(spellings));
}

Matrix ModelBuilder::AddVocabularyMatrix(const std::string& name) {
  return AddExactMatrix({spec.vocab_size, spec.hidden_size, /*gated=*/false, DenseFormat()},
                        {{{name, {spec.vocab_size, spec.hidden_size}}}});
}

Matrix ModelBuilder::AddHeadMatrices(MatrixShape shape, const std::vector<TensorPart>& parts) {
  // Scales are for runs along a row, so codes cannot be turned into columns.
  if (!parts[0].columns) shape.format = spec.published_format(parts[0].name);
  const size_t bytes = backend_.PackedBytes(shape);
  const DeviceBytes all = weights_.Take<std::byte>(bytes * parts.size());
  for (size_t head = 0; head < parts.size(); ++head)
    dense_.push_back({Matrix{shape, all.Slice(head * bytes, bytes)}, {{parts[head]}}});
  return {shape, all};
}

MatMul ModelBuilder::AddProduct(DeviceRows<Bf16> in, const std::string& name, Spelling spelling) {
  int outputs = 0;
  for (const TensorPart& part : spelling) outputs += part.selected_rows();
  return {.count = buffers.count,
          .in = in,
          .weights = AddMatrix({outputs, in.width}, {std::move(spelling)}),
          .out = Scratch<float>(name, outputs)};
}

MatMul ModelBuilder::AddOutput(const std::string& name, DeviceRows<Bf16> in) {
  return {
      .count = buffers.count,
      .in = in,
      .weights = AddMatrix({spec.hidden_size, in.width}, {{{name, {spec.hidden_size, in.width}}}}),
      .scale = spec.residual_scale,
      .accumulate = true,
      .out = buffers.residual};
}

Matrix ModelBuilder::AddExactMatrix(const MatrixShape& shape, std::vector<Spelling> spellings) {
  const Matrix matrix = weights_.TakeMatrix(shape);
  dense_.push_back({matrix, std::move(spellings)});
  return matrix;
}

DeviceSpan<float> ModelBuilder::AddVector(Spelling spelling, Adjustment adjust) {
  size_t size = 0;
  for (const TensorPart& part : spelling)
    size += static_cast<size_t>(part.selected_rows()) * part.stored_columns();
  const DeviceSpan<float> vector = weights_.Take<float>(size);
  dense_.push_back({vector, {std::move(spelling)}, adjust});
  return vector;
}

DeviceSpan<float> ModelBuilder::AddNormWeight(const std::string& name, int size) {
  const Adjustment add_one = [](float value) { return value + 1; };
  return AddVector({{name, {size}}}, spec.norms_centred_on_zero ? add_one : nullptr);
}

RmsNorm ModelBuilder::AddNorm(const std::string& name) {
  return {.count = buffers.count,
          .in = buffers.block_input,
          .weight = AddNormWeight(name, spec.hidden_size),
          .epsilon = spec.epsilon,
          .out = buffers.normalized};
}

void ModelBuilder::AddExpert(ExpertId expert, ExpertSpellings spellings) {
  CHECK_EQ(of_experts_.size(), static_cast<size_t>(expert) * WeightsPerExpert(spec));
  of_experts_.push_back({experts.GateUp(expert), std::move(spellings.gate_up)});
  of_experts_.push_back({experts.Down(expert), std::move(spellings.down)});
  if (spec.expert_biases)
    of_experts_.push_back({experts.Biases(expert), {std::move(spellings.biases)}});
}

size_t ModelBuilder::AddCache(const AttentionShape& shape) {
  AddAttentionCost(int64_t{shape.query_heads} * (shape.head_size + shape.value_size()));
  return AddToPages(backend_.CacheBytes(shape));
}

int ModelBuilder::attention_depth() const {
  return static_cast<int>(
      std::clamp<int64_t>(product_cost_ / std::max<int64_t>(attention_cost_, 1), 1, 1 << 30));
}

absl::StatusOr<WeightTable> ModelBuilder::TakeTable() {
  WeightTable table{.dense_count = static_cast<int>(dense_.size()),
                    .per_expert = WeightsPerExpert(spec),
                    // Scales of activations and of the cache are for servers that round those.
                    .ignored = {".rotary_emb.inv_freq", ".weight_shape", ".input_scale", ".k_scale",
                                ".v_scale", ".kv_scale"},
                    .skipped = spec.skipped};
  if (spec.tied_embeddings) table.ignored.emplace_back("lm_head.weight");
  table.weights = std::move(dense_);
  std::ranges::move(of_experts_, std::back_inserter(table.weights));
  for (Weight& weight : table.weights) {
    for (Spelling& spelling : weight.spellings) {
      for (TensorPart& part : spelling) absl::StrReplaceAll(spec.renames, &part.name);
    }
    const auto* matrix = std::get_if<Matrix>(&weight.place);
    if (matrix == nullptr) continue;
    const int grain = InputGrain(matrix->shape.format);
    if (matrix->shape.inputs % grain == 0) continue;
    return absl::UnimplementedError(absl::StrCat("tensor ", weight.spellings[0][0].name,
                                                 " needs a multiple of ", grain, " inputs"));
  }
  return table;
}

}  // namespace shoal
