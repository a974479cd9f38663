// Gated DeltaNet: linear attention, whose state is the same size at any length.
#include "engine/blocks/block.h"

namespace shoal {
namespace {

float PortableExp(float value) {
  return value < 0 ? ExpOfNonPositive(value) : 1 / ExpOfNonPositive(-value);
}

class DeltaNetBlock final : public Block {
 public:
  DeltaNetBlock(const DeltaNetSpec& spec, ModelBuilder& model) : norm_(model.AddNorm(spec.norm)) {
    const StepBuffers& buffers = model.buffers;
    const DeltaShape& shape = spec.shape;
    const int hidden = model.spec.hidden_size;
    const int heads = shape.value_heads;
    const int each = heads / shape.key_heads;
    const auto name = [&](const char* part) { return spec.prefix + part; };

    project_in_ = model.AddInput(
        "delta inputs", spec.grouped
                            ? Ungrouped(name(".in_proj_qkvz.weight"), shape.key_heads,
                                        {shape.key_size, shape.key_size, each * shape.value_size,
                                         each * shape.value_size},
                                        hidden)
                            : Spelling{{name(".in_proj_qkv.weight"), {shape.channels(), hidden}},
                                       {name(".in_proj_z.weight"), {shape.values(), hidden}}});
    project_gates_ = model.AddInput(
        "delta gates",
        spec.grouped ? Ungrouped(name(".in_proj_ba.weight"), shape.key_heads, {each, each}, hidden)
                     : Spelling{{name(".in_proj_b.weight"), {heads, hidden}},
                                {name(".in_proj_a.weight"), {heads, hidden}}});
    prepare_ = {
        .count = buffers.count,
        .shape = shape,
        .in = project_in_.out,
        .taps = model.AddVector({{name(".conv1d.weight"), {shape.channels(), 1, spec.taps}}}),
        .out = model.Scratch<float>("convolved", shape.channels()),
        .gates = project_gates_.out,
        .step_biases = model.AddVector({{name(".dt_bias"), {heads}}}),
        .speeds = model.AddVector({{name(".A_log"), {heads}}}, PortableExp)};
    const size_t cell_bytes =
        std::max(sizeof(float) * shape.key_size * shape.value_size, prepare_.head_bytes());
    prepare_.heads_per_cell = static_cast<int>(cell_bytes / prepare_.head_bytes());
    prepare_.first_cell =
        model.AddState(CeilDiv(prepare_.parts(), prepare_.heads_per_cell), cell_bytes);
    rule_ = {.first_cell = model.AddState(heads, cell_bytes),
             .shape = shape,
             .in = prepare_.out,
             .gates = prepare_.gates,
             .out = model.Scratch<float>("recalled", shape.values())};
    gate_ = {.count = buffers.count,
             .in = rule_.out,
             .weight = model.AddVector({{name(".norm.weight"), {shape.value_size}}}),
             .epsilon = model.spec.epsilon,
             .gates = project_in_.out.From(shape.channels()),
             .out = model.Scratch<Bf16>("attended", shape.values())};
    project_out_ = model.AddOutput(name(".out_proj.weight"), gate_.out);
  }

  void Enqueue(const Pass& pass) const override {
    PrepareDeltaInputs prepare = prepare_;
    DeltaRule rule = rule_;
    prepare.sequences = rule.sequences = pass.sequences;
    for (const Op& op : {Op(norm_), Op(project_in_), Op(project_gates_), Op(prepare), Op(rule),
                         Op(gate_), Op(project_out_)}) {
      pass.backend.Enqueue(op);
    }
  }

 private:
  const RmsNorm norm_;
  MatMul project_in_;
  MatMul project_gates_;
  PrepareDeltaInputs prepare_;
  DeltaRule rule_;
  NormAndGate gate_;
  MatMul project_out_;
};

}  // namespace

std::unique_ptr<Block> BuildBlock(const DeltaNetSpec& spec, ModelBuilder& model) {
  return std::make_unique<DeltaNetBlock>(spec, model);
}

}  // namespace shoal
