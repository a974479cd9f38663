#pragma once

#include <algorithm>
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

// Puts the rows of each kind together, where the tensor has `widths` of each kind for every group.
Spelling Ungrouped(const std::string& name, int groups, std::initializer_list<int> widths,
                   int inputs);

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
        limits(limits),
        experts(experts),
        buffers(spec, experts.grid(), limits, workspace),
        workspace(workspace),
        backend_(backend),
        weights_(weights) {}

  // A linear layer's, which stays as it is published if that is as codes.
  Matrix AddMatrix(MatrixShape shape, std::vector<Spelling> spellings);
  // One with a row for each token of the vocabulary.
  Matrix AddVocabularyMatrix(const std::string& name);
  // One that keeps the shape's format.
  Matrix AddExactMatrix(const MatrixShape& shape, std::vector<Spelling> spellings);
  // For HeadMatMul, with a part for each head.
  Matrix AddHeadMatrices(MatrixShape shape, const std::vector<TensorPart>& parts);
  // A product into the scratch called `name`, of `in` or else of the normalised stream.
  MatMul AddProduct(DeviceRows<Bf16> in, const std::string& name, Spelling spelling);
  MatMul AddInput(const std::string& name, Spelling spelling) {
    return AddProduct(buffers.normalized, name, std::move(spelling));
  }
  // The product at the end of a block.
  MatMul AddOutput(const std::string& name, DeviceRows<Bf16> in);
  DeviceSpan<float> AddVector(Spelling spelling, Adjustment adjust = nullptr);
  DeviceSpan<float> AddNormWeight(const std::string& name, int size);
  // The norm at the start of a block.
  RmsNorm AddNorm(const std::string& name);
  // Returns the number of the layer, whose experts are then added in order.
  int AddExpertLayer() {
    product_cost_ += int64_t{3} * spec.top_k * spec.expert_size * spec.hidden_size;
    return expert_layers_++;
  }
  void AddExpert(ExpertId expert, ExpertSpellings spellings);
  // Both return where the layer's part of a page starts.
  size_t AddToPages(size_t bytes) {
    return std::exchange(page_bytes_, page_bytes_ + RoundUp<size_t>(bytes, 16));
  }
  size_t AddCache(const AttentionShape& shape);
  // Adds to the state of each sequence, and returns the number of the first cell.
  int AddState(int cells, size_t cell_bytes) {
    WidenCells(cell_bytes);
    return std::exchange(cells_, cells_ + cells);
  }
  void WidenCells(size_t bytes) { cell_bytes_ = std::max(cell_bytes_, RoundUp<size_t>(bytes, 16)); }
  // The multiply-adds of a token with each earlier one.
  void AddAttentionCost(int64_t multiply_adds) { attention_cost_ += multiply_adds; }

  // A row for each token of a step. Blocks that ask for the same name and width share the memory.
  template <typename T>
  DeviceRows<T> Scratch(const std::string& name, int width) {
    DeviceBytes& memory = scratch_[{name, width}];
    if (memory.empty()) memory = workspace.TakeRows<T>(limits.max_tokens, width).values.bytes();
    return {memory.As<T>(), width};
  }

  size_t page_bytes() const { return std::max(page_bytes_, cell_bytes_); }
  size_t cell_bytes() const { return cell_bytes_; }
  int state_pages() const {
    return cells_ == 0 ? 0 : CeilDiv(cells_, static_cast<int>(page_bytes() / cell_bytes_));
  }
  int attention_depth() const;
  absl::StatusOr<WeightTable> TakeTable();

  const ModelSpec& spec;
  const StepLimits limits;
  const ExpertStore& experts;
  const StepBuffers buffers;
  Arena& workspace;
  StreamMix last_mix;  // By which the block in hand read the streams.

 private:
  // In a quantised model they have 8 bits, as every token's result depends on them.
  WeightFormat DenseFormat() const {
    return spec.format == WeightFormat::kBf16 ? spec.format : WeightFormat::kInt8;
  }

  Backend& backend_;
  Arena& weights_;
  std::vector<Weight> dense_;
  std::vector<Weight> of_experts_;
  std::map<std::pair<std::string, int>, DeviceBytes> scratch_;
  int expert_layers_ = 0;
  size_t page_bytes_ = 0;
  size_t cell_bytes_ = 0;
  int cells_ = 0;
  int64_t attention_cost_ = 0;
  int64_t product_cost_ = 0;  // Multiply-adds of a token with weights.
};

}  // namespace shoal
