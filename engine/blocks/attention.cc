#include "engine/blocks/block.h"

namespace shoal {
namespace {

class AttentionBlock final : public Block {
 public:
  AttentionBlock(const AttentionSpec& spec, ModelBuilder& model)
      : norm_(model.AddNorm(spec.norm)), cache_offset_(model.AddCache(spec.shape)) {
    const StepBuffers& buffers = model.buffers;
    const int hidden = model.spec.hidden_size;
    const int queries = spec.shape.query_heads * spec.shape.head_size;
    const int keys = spec.shape.kv_heads * spec.shape.head_size;
    const auto name = [&](const char* part) { return spec.prefix + part; };

    const int head = spec.shape.head_size;
    Spelling parts = {{name(".q_proj.weight"), {queries, hidden}},
                      {name(".k_proj.weight"), {keys, hidden}},
                      {name(".v_proj.weight"), {keys, hidden}}};
    if (spec.gated) {
      const Spelling heads = Ungrouped(parts[0].name, spec.shape.query_heads, {head, head}, hidden);
      const auto gates = heads.begin() + spec.shape.query_heads;
      parts.insert(parts.erase(parts.begin()), heads.begin(), gates);
      parts.insert(parts.end(), gates, heads.end());
    }
    project_in_ = model.AddInput("qkv", std::move(parts));
    rotate_ = {.count = buffers.count,
               .shape = spec.shape,
               .qkv = project_in_.out,
               .clip = spec.clip,
               .epsilon = model.spec.epsilon,
               .rotary = buffers.rotary.table,
               .cache_slots = buffers.cache_slots,
               .queries = model.Scratch<Bf16>("queries", queries)};
    attend_ = buffers.AttendWith(spec.shape, spec.scale, rotate_.queries,
                                 model.Scratch<Bf16>("attended", queries));
    attend_.window = spec.window;
    if (spec.gated) {
      gate_ = {buffers.count, project_in_.out.From(queries + 2 * keys), /*elementwise=*/true,
               attend_.out};
    }
    project_out_ = model.AddOutput(name(".o_proj.weight"), attend_.out);

    if (spec.sinks) attend_.sinks = model.AddVector({{name(".sinks"), {spec.shape.query_heads}}});
    if (spec.input_bias) {
      project_in_.bias = model.AddVector({{name(".q_proj.bias"), {queries}},
                                          {name(".k_proj.bias"), {keys}},
                                          {name(".v_proj.bias"), {keys}}});
    }
    if (spec.output_bias) project_out_.bias = model.AddVector({{name(".o_proj.bias"), {hidden}}});
    if (spec.query_key_norm != AttentionSpec::QueryKeyNorm::kNone) {
      const bool each = spec.query_key_norm == AttentionSpec::QueryKeyNorm::kEachHead;
      rotate_.query_norm = model.AddNormWeight(name(".q_norm.weight"), each ? head : queries);
      rotate_.key_norm = model.AddNormWeight(name(".k_norm.weight"), each ? head : keys);
    }
  }

  void Enqueue(const Pass& pass) const override {
    RotateAndCache rotate = rotate_;
    Attend attend = attend_;
    rotate.cache = attend.cache = pass.CacheFrom(cache_offset_);
    pass.backend.Enqueue(norm_);
    pass.backend.Enqueue(project_in_);
    pass.backend.Enqueue(rotate);
    pass.backend.Enqueue(attend);
    if (gate_) pass.backend.Enqueue(*gate_);
    pass.backend.Enqueue(project_out_);
  }

 private:
  const RmsNorm norm_;
  const size_t cache_offset_;
  MatMul project_in_;
  RotateAndCache rotate_;
  Attend attend_;
  std::optional<GateRows> gate_;
  MatMul project_out_;
};

}  // namespace

std::unique_ptr<Block> BuildBlock(const AttentionSpec& spec, ModelBuilder& model) {
  return std::make_unique<AttentionBlock>(spec, model);
}

}  // namespace shoal
