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

    project_in_ = {.count = buffers.count,
                   .in = buffers.normalized,
                   .weights = model.AddMatrix({queries + 2 * keys, hidden},
                                              {{{name(".q_proj.weight"), {queries, hidden}},
                                                {name(".k_proj.weight"), {keys, hidden}},
                                                {name(".v_proj.weight"), {keys, hidden}}}}),
                   .out = model.Scratch<float>("qkv", queries + 2 * keys)};
    rotate_ = {.count = buffers.count,
               .shape = spec.shape,
               .qkv = project_in_.out,
               .clip = spec.clip,
               .epsilon = model.spec.epsilon,
               .rotary = buffers.rotary,
               .cache_slots = buffers.cache_slots,
               .queries = model.Scratch<Bf16>("queries", queries)};
    attend_ = buffers.AttendWith(spec.shape, spec.scale, rotate_.queries,
                                 model.Scratch<Bf16>("attended", queries));
    attend_.window = spec.window;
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
      const int head = spec.shape.head_size;
      rotate_.query_norm = model.AddVector({{name(".q_norm.weight"), {each ? head : queries}}});
      rotate_.key_norm = model.AddVector({{name(".k_norm.weight"), {each ? head : keys}}});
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
    pass.backend.Enqueue(project_out_);
  }

 private:
  const RmsNorm norm_;
  const size_t cache_offset_;
  MatMul project_in_;
  RotateAndCache rotate_;
  Attend attend_;
  MatMul project_out_;
};

}  // namespace

std::unique_ptr<Block> BuildBlock(const AttentionSpec& spec, ModelBuilder& model) {
  return std::make_unique<AttentionBlock>(spec, model);
}

}  // namespace shoal
