// Attention over a short window and over summaries of all that came before, of which an indexer may
// choose some for each token. Every head has the same keys, which are their own values.
#include <cmath>

#include "engine/blocks/block.h"

namespace shoal {
namespace {

class SparseAttentionBlock final : public Block {
 public:
  SparseAttentionBlock(const SparseAttentionSpec& spec, ModelBuilder& model)
      : spec_(spec), cell_bytes_(sizeof(Bf16) * spec.window * spec.head_size) {
    const StepBuffers& buffers = model.buffers;
    const int hidden = model.spec.hidden_size;
    const int queries = spec.heads * spec.head_size;
    const DeviceRows<float> rotary = (spec.ratio > 0 ? buffers.rotary : buffers.local_rotary).table;
    const float epsilon = model.spec.epsilon;

    const MatMul project_in =
        model.AddInput("latents", {{Name(".wq_a.weight"), {spec.query_rank, hidden}},
                                   {Name(".wkv.weight"), {spec.head_size, hidden}}});
    const RmsNorm norm{.count = buffers.count,
                       .in = project_in.out,
                       .weight = model.AddVector({{Name(".q_norm.weight"), {spec.query_rank}}}),
                       .epsilon = epsilon,
                       .out = model.Scratch<Bf16>("query latents", spec.query_rank)};
    const MatMul expand = model.AddProduct(norm.out, "projected queries",
                                           {{Name(".wq_b.weight"), {queries, spec.query_rank}}});
    AttendToList attend{.count = buffers.count,
                        .keys = {.positions = buffers.positions,
                                 .fresh = model.Scratch<Bf16>("keys", spec.head_size),
                                 .cell = model.AddState(1, cell_bytes_),
                                 .window = spec.window},
                        .scale = 1 / std::sqrt(static_cast<float>(spec.head_size)),
                        .sinks = model.AddVector({{Name(".attn_sink"), {spec.heads}}}),
                        .queries = model.Scratch<Bf16>("queries", queries),
                        .out = model.Scratch<Bf16>("attended", queries)};
    ops_ = {
        model.AddNorm(spec.norm),
        project_in,
        norm,
        expand,
        TurnHeads{buffers.count, spec.head_size, expand.out, epsilon, {}, rotary, attend.queries},
        TurnHeads{buffers.count, spec.head_size, project_in.out.From(spec.query_rank), epsilon,
                  model.AddVector({{Name(".kv_norm.weight"), {spec.head_size}}}), rotary,
                  attend.keys.fresh}};
    if (spec.ratio > 0) {
      attend.keys.summaries =
          AddSummaries(Name(".compressor"), spec.head_size, attend.keys.cell, model);
    }
    if (spec.indexed) attend.keys.chosen = AddIndexer(norm.out, attend.keys.cell, model);
    model.WidenCells(cell_bytes_);
    if (spec.ratio > 0) {
      model.AddAttentionCost((spec.indexed ? spec.index_heads * spec.index_size : 2 * queries) /
                             spec.ratio);
    }
    ops_.insert(ops_.end(), {attend, SlideWindow{buffers.chunk_count, attend.keys},
                             TurnHeadsBack{buffers.count, spec.head_size, rotary, attend.out}});
    AddOutput(attend.out, model);
  }

  void Enqueue(const Pass& pass) const override {
    for (Op op : ops_) {
      std::visit(
          [&](auto& kind) {
            if constexpr (requires { kind.sequences; }) kind.sequences = pass.sequences;
            if constexpr (requires { kind.keys; }) kind.keys.sequences = pass.sequences;
          },
          op);
      pass.backend.Enqueue(op);
    }
  }

 private:
  std::string Name(const char* part) const { return spec_.prefix + part; }

  Summaries AddSummaries(const std::string& prefix, int size, int cell, ModelBuilder& model) {
    const int hidden = model.spec.hidden_size;
    const int width = (spec_.indexed ? 2 : 1) * size;
    const MatMul project = model.AddInput(
        "summarized",
        {{prefix + ".wkv.weight", {width, hidden}}, {prefix + ".wgate.weight", {width, hidden}}});
    Summarize summarize{.count = model.buffers.count,
                        .cell = cell,
                        .cell_offset = cell_bytes_,
                        .summaries = {.size = size, .ratio = spec_.ratio},
                        .overlaps = spec_.indexed,
                        .in = project.out,
                        .gate_biases = model.AddVector({{prefix + ".ape", {spec_.ratio, width}}}),
                        .weight = model.AddVector({{prefix + ".norm.weight", {size}}}),
                        .epsilon = model.spec.epsilon,
                        .frequencies = model.buffers.rotary.frequencies,
                        .scratch = model.Scratch<float>("means", size)};
    summarize.summaries.page_offset = model.AddToPages(summarize.summaries.bytes_in_page());
    cell_bytes_ += summarize.state_bytes();
    ops_.insert(ops_.end(), {project, summarize});
    return summarize.summaries;
  }

  DeviceRows<int32_t> AddIndexer(DeviceRows<Bf16> query_latents, int cell, ModelBuilder& model) {
    const StepBuffers& buffers = model.buffers;
    const int queries = spec_.index_heads * spec_.index_size;
    const MatMul expand =
        model.AddProduct(query_latents, "index queries",
                         {{Name(".indexer.wq_b.weight"), {queries, spec_.query_rank}}});
    const MatMul weigh = model.AddInput(
        "index weights",
        {{Name(".indexer.weights_proj.weight"), {spec_.index_heads, model.spec.hidden_size}}});
    const ChooseSummaries choose{
        .count = buffers.count,
        .summaries = AddSummaries(Name(".indexer.compressor"), spec_.index_size, cell, model),
        .most_summaries = model.spec.max_positions / spec_.ratio,
        .queries = model.Scratch<Bf16>("turned index queries", queries),
        .weights = weigh.out,
        .chosen = model.Scratch<int32_t>("chosen summaries", spec_.most_chosen)};
    ops_.insert(ops_.end(), {expand, weigh,
                             TurnHeads{.count = buffers.count,
                                       .head_size = spec_.index_size,
                                       .in = expand.out,
                                       .rotary = buffers.rotary.table,
                                       .out = choose.queries},
                             choose});
    return choose.chosen;
  }

  // Groups of heads are each narrowed first.
  void AddOutput(DeviceRows<Bf16> attended, ModelBuilder& model) {
    const MatrixShape shape{spec_.output_rank, attended.width / spec_.output_groups};
    const int narrowed = spec_.output_groups * spec_.output_rank;
    std::vector<TensorPart> groups(spec_.output_groups,
                                   {Name(".wo_a.weight"), {narrowed, shape.inputs}});
    for (int first = 0; TensorPart& group : groups)
      group.rows = {std::exchange(first, first + shape.outputs), shape.outputs};
    const HeadMatMul narrow{model.buffers.count, spec_.output_groups, attended,
                            model.AddHeadMatrices(shape, groups),
                            model.Scratch<Bf16>("heads", narrowed)};
    ops_.insert(ops_.end(), {narrow, model.AddOutput(Name(".wo_b.weight"), narrow.out)});
  }

  const SparseAttentionSpec spec_;
  size_t cell_bytes_;  // The window, and then the summaries that are not yet whole.
  std::vector<Op> ops_;
};

}  // namespace

std::unique_ptr<Block> BuildBlock(const SparseAttentionSpec& spec, ModelBuilder& model) {
  return std::make_unique<SparseAttentionBlock>(spec, model);
}

}  // namespace shoal
