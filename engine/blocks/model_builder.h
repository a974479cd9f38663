#pragma once

#include <cstddef>
#include <map>
#include <string>
#include <utility>
#include <vector>

#include "engine/blocks/step_buffers.h"
#include "engine/expert_store.h"
#include "engine/weights/weight_table.h"
#include "kernels/arena.h"

namespace shoal {

struct ExpertSpellings {
  std::vector<Spelling> gate_up;
  std::vector<Spelling> down;
  Spelling biases;  // Empty for none.
};

// Where blocks declare their weights and get their memory. Only addresses are handed out.
class ModelBuilder {
 public:
  ModelBuilder(const ModelSpec& spec, const StepLimits& limits, Backend& backend, Arena& weights,
               Arena& workspace, const ExpertStore& experts)
      : spec(spec),
        experts(experts),
        buffers(spec, experts.grid(), limits, workspace),
        workspace(workspace),
        rows_(limits.max_tokens),
        backend_(backend),
        weights_(weights) {}

  // A linear layer's, which stays as it is published if that is as codes.
  Matrix AddMatrix(MatrixShape shape, std::vector<Spelling> spellings);
  // One with a row for each token of the vocabulary.
  Matrix AddVocabularyMatrix(const std::string& name);
  // One that keeps the shape's format.
  Matrix AddExactMatrix(const MatrixShape& shape, std::vector<Spelling> spellings);
  // For HeadMatMul, with a part for each head.
  Matrix AddHeadMatrices(const MatrixShape& shape, const std::vector<TensorPart>& parts);
  // The product at the end of a block.
  MatMul AddOutput(const std::string& name, DeviceRows<Bf16> in);
  DeviceSpan<float> AddVector(Spelling spelling);
  // The norm at the start of a block.
  RmsNorm AddNorm(const std::string& name);
  // Returns the number of the layer, whose experts are then added in order.
  int AddExpertLayer() { return expert_layers_++; }
  void AddExpert(ExpertId expert, ExpertSpellings spellings);
  // Returns where the layer's part of a cache page starts.
  size_t AddCache(const AttentionShape& shape);

  // A row for each token of a step. Blocks that ask for the same name and width share the memory.
  template <typename T>
  DeviceRows<T> Scratch(const std::string& name, int width) {
    DeviceBytes& memory = scratch_[{name, width}];
    if (memory.empty()) memory = workspace.TakeRows<T>(rows_, width).values.bytes();
    return {memory.As<T>(), width};
  }

  size_t page_bytes() const { return page_bytes_; }
  absl::StatusOr<WeightTable> TakeTable();

  const ModelSpec& spec;
  const ExpertStore& experts;
  const StepBuffers buffers;
  Arena& workspace;

 private:
  // In a quantised model they have 8 bits, as every token's result depends on them.
  WeightFormat DenseFormat() const {
    return spec.format == WeightFormat::kBf16 ? spec.format : WeightFormat::kInt8;
  }

  const int rows_;
  Backend& backend_;
  Arena& weights_;
  std::vector<Weight> dense_;
  std::vector<Weight> of_experts_;
  std::map<std::pair<std::string, int>, DeviceBytes> scratch_;
  int expert_layers_ = 0;
  size_t page_bytes_ = 0;
};

}  // namespace shoal
