// The matrices that would expand a latent into keys and values are applied to the queries and to
// the result instead. So every head attends to the same cached latents, in prefill as in decode.
#include "engine/blocks/block.h"

namespace shoal {
namespace {

// The norms inside the block have this whatever config.json says.
constexpr float kLatentEpsilon = 1e-6F;

class LatentAttentionBlock final : public Block {
 public:
  LatentAttentionBlock(const LatentAttentionSpec& spec, ModelBuilder& model)
      : norm_(model.AddNorm(spec.norm)), cache_offset_(model.AddCache(spec.shape())) {
    const StepBuffers& buffers = model.buffers;
    const AttentionShape shape = spec.shape();
    const int hidden = model.spec.hidden_size;
    const int queries = spec.heads * (spec.plain_size + spec.rotated_size);
    const int first = spec.query_rank > 0 ? spec.query_rank : queries;
    const auto name = [&](const char* part) { return spec.prefix + part; };

    project_in_ = model.AddInput(
        "latents",
        {{name(spec.query_rank > 0 ? ".q_a_proj.weight" : ".q_proj.weight"), {first, hidden}},
         {name(".kv_a_proj_with_mqa.weight"), {shape.head_size, hidden}}});
    if (spec.query_rank > 0) {
      const RmsNorm norm{.count = buffers.count,
                         .in = project_in_.out,
                         .weight = model.AddVector({{name(".q_a_layernorm.weight"), {first}}}),
                         .epsilon = kLatentEpsilon,
                         .out = model.Scratch<Bf16>("query latents", first)};
      expand_queries_ = {norm, model.AddProduct(norm.out, "projected queries",
                                                {{name(".q_b_proj.weight"), {queries, first}}})};
    }
    rotate_ = {.count = buffers.count,
               .shape = shape,
               .projected_queries = expand_queries_ ? expand_queries_->second.out : project_in_.out,
               .latents = project_in_.out.From(first),
               .norm = model.AddVector({{name(".kv_a_layernorm.weight"), {spec.latent_size}}}),
               .epsilon = kLatentEpsilon,
               .rotary = buffers.rotary.table,
               .interleaved = spec.interleaved,
               .cache_slots = buffers.cache_slots,
               .plain_queries = model.Scratch<Bf16>("heads", spec.heads * spec.plain_size),
               .queries = model.Scratch<Bf16>("queries", spec.heads * shape.head_size)};
    attend_ = buffers.AttendWith(shape, spec.scale, rotate_.queries,
                                 model.Scratch<Bf16>("attended", spec.heads * spec.latent_size));

    // Each head has the rows for its keys and then those for its values.
    const int head_rows = spec.plain_size + spec.value_size;
    const TensorPart expansion{name(".kv_b_proj.weight"),
                               {spec.heads * head_rows, spec.latent_size}};
    std::vector<TensorPart> keys(spec.heads, expansion);
    std::vector<TensorPart> values(spec.heads, expansion);
    for (int head = 0; head < spec.heads; ++head) {
      keys[head].rows = {head * head_rows, spec.plain_size};
      keys[head].columns = {0, spec.latent_size};
      values[head].rows = {head * head_rows + spec.plain_size, spec.value_size};
    }
    absorb_ = {buffers.count, spec.heads, rotate_.plain_queries,
               model.AddHeadMatrices({spec.latent_size, spec.plain_size}, keys), rotate_.queries};
    expand_values_ = {buffers.count, spec.heads, attend_.out,
                      model.AddHeadMatrices({spec.value_size, spec.latent_size}, values),
                      model.Scratch<Bf16>("heads", spec.heads * spec.value_size)};
    project_out_ = model.AddOutput(name(".o_proj.weight"), expand_values_.out);
  }

  void Enqueue(const Pass& pass) const override {
    RotateAndCacheLatents rotate = rotate_;
    Attend attend = attend_;
    rotate.cache = attend.cache = pass.CacheFrom(cache_offset_);
    pass.backend.Enqueue(norm_);
    pass.backend.Enqueue(project_in_);
    if (expand_queries_) {
      pass.backend.Enqueue(expand_queries_->first);
      pass.backend.Enqueue(expand_queries_->second);
    }
    pass.backend.Enqueue(rotate);
    pass.backend.Enqueue(absorb_);
    pass.backend.Enqueue(attend);
    pass.backend.Enqueue(expand_values_);
    pass.backend.Enqueue(project_out_);
  }

 private:
  const RmsNorm norm_;
  const size_t cache_offset_;
  MatMul project_in_;
  std::optional<std::pair<RmsNorm, MatMul>> expand_queries_;
  RotateAndCacheLatents rotate_;
  HeadMatMul absorb_;
  Attend attend_;
  HeadMatMul expand_values_;
  MatMul project_out_;
};

}  // namespace

std::unique_ptr<Block> BuildBlock(const LatentAttentionSpec& spec, ModelBuilder& model) {
  return std::make_unique<LatentAttentionBlock>(spec, model);
}

}  // namespace shoal
