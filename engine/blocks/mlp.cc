#include "engine/blocks/mlp.h"

#include "engine/blocks/block.h"

namespace shoal {
namespace {

class MlpBlock final : public Block {
 public:
  MlpBlock(const MlpSpec& spec, ModelBuilder& model)
      : norm_(model.AddNorm(spec.norm)), mlp_(spec, model) {}

  void Enqueue(const Pass& pass) const override {
    pass.backend.Enqueue(norm_);
    mlp_.Enqueue(pass.backend);
  }

 private:
  const RmsNorm norm_;
  const Mlp mlp_;
};

}  // namespace

Mlp::Mlp(const MlpSpec& spec, ModelBuilder& model) {
  const StepBuffers& buffers = model.buffers;
  const int hidden = model.spec.hidden_size;
  const int inner = spec.intermediate_size;
  up_ = {.count = buffers.count,
         .in = buffers.normalized,
         .gate_up = model.AddMatrix({inner, hidden, /*gated=*/true},
                                    {{{spec.prefix + ".gate_proj.weight", {inner, hidden}},
                                      {spec.prefix + ".up_proj.weight", {inner, hidden}}}}),
         .out = model.Scratch<Bf16>("activations", inner),
         .activation = model.spec.activation};
  down_ = model.AddOutput(spec.prefix + ".down_proj.weight", up_.out);
  if (spec.gate.empty()) return;
  const DeviceRows<float> gates = model.Scratch<float>("gates", 1);
  gate_ = {{.count = buffers.count,
            .in = buffers.normalized,
            .weights = model.AddExactMatrix({1, hidden}, {{{spec.gate, {1, hidden}}}}),
            .out = gates},
           {buffers.count, gates, /*elementwise=*/false, up_.out}};
}

void Mlp::Enqueue(Backend& backend) const {
  if (gate_) backend.Enqueue(gate_->first);
  backend.Enqueue(up_);
  if (gate_) backend.Enqueue(gate_->second);
  backend.Enqueue(down_);
}

std::unique_ptr<Block> BuildBlock(const MlpSpec& spec, ModelBuilder& model) {
  return std::make_unique<MlpBlock>(spec, model);
}

}  // namespace shoal
