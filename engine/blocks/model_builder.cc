#include "engine/blocks/model_builder.h"

#include <algorithm>
#include <iterator>

#include "absl/strings/str_cat.h"

namespace shoal {
namespace {

int WeightsPerExpert(const ModelSpec& spec) { return spec.expert_biases ? 3 : 2; }

}  // namespace

Matrix ModelBuilder::AddMatrix(MatrixShape shape, std::vector<Spelling> spellings) {
  const WeightFormat published = spec.published_format(spellings[0][0].name);
  const bool coded =
      IsCoded(published) && std::ranges::all_of(spellings[0], [&](const TensorPart& part) {
        return spec.published_format(part.name) == published;
      });
  shape.format = coded ? published : DenseFormat();
  return AddExactMatrix(shape, std::move(spellings));
}

Matrix ModelBuilder::AddVocabularyMatrix(const std::string& name) {
  return AddExactMatrix({spec.vocab_size, spec.hidden_size, /*gated=*/false, DenseFormat()},
                        {{{name, {spec.vocab_size, spec.hidden_size}}}});
}

Matrix ModelBuilder::AddHeadMatrices(const MatrixShape& shape,
                                     const std::vector<TensorPart>& parts) {
  const size_t bytes = backend_.PackedBytes(shape);
  const DeviceBytes all = weights_.Take<std::byte>(bytes * parts.size());
  for (size_t head = 0; head < parts.size(); ++head)
    dense_.push_back({Matrix{shape, all.Slice(head * bytes, bytes)}, {{parts[head]}}});
  return {shape, all};
}

MatMul ModelBuilder::AddOutput(const std::string& name, DeviceRows<Bf16> in) {
  return {.count = buffers.count,
          .in = in,
          .weights =
              AddMatrix({spec.hidden_size, in.width}, {{{name, {spec.hidden_size, in.width}}}}),
          .scale = spec.residual_scale,
          .accumulate = true,
          .out = buffers.residual};
}

Matrix ModelBuilder::AddExactMatrix(const MatrixShape& shape, std::vector<Spelling> spellings) {
  const Matrix matrix = weights_.TakeMatrix(shape);
  dense_.push_back({matrix, std::move(spellings)});
  return matrix;
}

DeviceSpan<float> ModelBuilder::AddVector(Spelling spelling) {
  size_t size = 0;
  for (const TensorPart& part : spelling) size += part.shape[0];
  const DeviceSpan<float> vector = weights_.Take<float>(size);
  dense_.push_back({vector, {std::move(spelling)}});
  return vector;
}

RmsNorm ModelBuilder::AddNorm(const std::string& name) {
  return {.count = buffers.count,
          .in = buffers.residual,
          .weight = AddVector({{name, {spec.hidden_size}}}),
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
  return std::exchange(page_bytes_, page_bytes_ + backend_.CacheBytes(shape));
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
      for (TensorPart& part : spelling) part.name.insert(0, spec.tensor_prefix);
    }
    const auto* matrix = std::get_if<Matrix>(&weight.place);
    if (matrix == nullptr) continue;
    const WeightFormat format = matrix->shape.format;
    const int grain = IsCoded(format) && format != WeightFormat::kFp8 ? 32 : 2;
    if (matrix->shape.inputs % grain == 0) continue;
    return absl::UnimplementedError(absl::StrCat("tensor ", weight.spellings[0][0].name,
                                                 " needs a multiple of ", grain, " inputs"));
  }
  return table;
}

}  // namespace shoal
