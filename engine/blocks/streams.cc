// What stands between two blocks of a model with several residual streams.
#include "engine/blocks/block.h"

namespace shoal {
namespace {

class StreamsBlock final : public Block {
 public:
  StreamsBlock(const StreamsSpec& spec, ModelBuilder& model) {
    const StepBuffers& buffers = model.buffers;
    const StreamRule& rule = model.spec.streams;
    const int width = rule.count * model.spec.hidden_size;
    const int logits = spec.last ? rule.count : (2 + rule.count) * rule.count;
    spread_ = {.count = buffers.count,
               .rule = rule,
               .mix = model.last_mix,
               .added = buffers.residual,
               .streams = model.Scratch<float>("streams", width),
               .norm_epsilon = model.spec.epsilon,
               .normalized = model.Scratch<Bf16>("normalized streams", width)};
    score_ = {.count = buffers.count,
              .in = spread_.normalized,
              .weights =
                  model.AddExactMatrix({logits, width}, {{{spec.prefix + "_fn", {logits, width}}}}),
              .out = model.Scratch<float>("stream logits", logits)};
    model.last_mix = {score_.out, model.AddVector({{spec.prefix + "_scale", {spec.last ? 1 : 3}}}),
                      model.AddVector({{spec.prefix + "_base", {logits}}})};
    gather_ = {buffers.count, rule, model.last_mix, spread_.streams, buffers.block_input};
  }

  void Enqueue(const Pass& pass) const override {
    pass.backend.Enqueue(spread_);
    pass.backend.Enqueue(score_);
    pass.backend.Enqueue(gather_);
  }

 private:
  SpreadToStreams spread_;
  MatMul score_;
  GatherStreams gather_;
};

}  // namespace

std::unique_ptr<Block> BuildBlock(const StreamsSpec& spec, ModelBuilder& model) {
  return std::make_unique<StreamsBlock>(spec, model);
}

}  // namespace shoal
