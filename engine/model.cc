#include "engine/model.h"

#include <algorithm>

#include "absl/memory/memory.h"
#include "absl/status/status_macros.h"
#include "engine/blocks/expert_tensors.h"

namespace shoal {
namespace {

bool CanBeRecorded(const Pass& pass) {
  return pass.rounds == 1 && (pass.company == Company::kAlone || pass.transport.can_be_recorded());
}

}  // namespace

Routing Routing::For(const ExpertGrid& grid, const Placement& placement, const SplitRule& rule,
                     WorkerId worker) {
  const auto seat = static_cast<int32_t>(std::distance(placement.begin(), placement.find(worker)));
  Routing routing{.seating = {seat, static_cast<int32_t>(placement.size())},
                  .held = std::vector<int32_t>(grid.size()),
                  .split = TokenSplit(grid, placement, rule)};
  for (int expert = 0; expert < grid.size(); ++expert) {
    routing.homes.push_back(routing.split.replicas()[routing.split.first_replica()[expert]].seat);
  }
  for (const ExpertId expert : placement.at(worker)) routing.held[static_cast<int>(expert)] = 1;
  return routing;
}

Company Routing::company() const {
  if (seating.members == 1) return Company::kAlone;
  return split.has_choices() ? Company::kPeersWithReplicas : Company::kPeers;
}

absl::StatusOr<std::unique_ptr<Model>> Model::Create(Backend& backend, ModelSpec spec,
                                                     const StepLimits& limits) {
  ABSL_ASSIGN_OR_RETURN(const Arena dense, Arena::Create(backend));
  ABSL_ASSIGN_OR_RETURN(const Arena workspace, Arena::Create(backend));
  auto model = absl::WrapUnique(new Model(backend, std::move(spec), limits, dense, workspace));
  ABSL_RETURN_IF_ERROR(model->Build());
  return model;
}

absl::Status Model::Build() {
  std::vector<WeightFormat> formats;  // By layer of experts.
  for (const BlockSpec& block : spec_.blocks) {
    if (const auto* moe = std::get_if<MoeSpec>(&block))
      formats.push_back(spec_.published_format(FirstExpertTensor(*moe)));
  }
  if (std::ranges::count(formats, formats.at(0)) != std::ssize(formats)) {
    return absl::UnimplementedError(
        "config.json: the quantization_config must treat the experts of all layers alike");
  }
  ABSL_ASSIGN_OR_RETURN(
      experts_, ExpertStore::Create(backend_, {static_cast<int>(formats.size()), spec_.experts},
                                    {.hidden_size = spec_.hidden_size,
                                     .intermediate_size = spec_.expert_size,
                                     .format = IsCoded(formats[0]) ? formats[0] : spec_.format,
                                     .biased = spec_.expert_biases,
                                     .activation = spec_.activation}));
  ModelBuilder builder(spec_, limits_, backend_, dense_, workspace_, *experts_);
  buffers_.emplace(builder.buffers);
  embeddings_ = builder.AddVocabularyMatrix("model.embed_tokens.weight");
  for (const BlockSpec& block : spec_.blocks) {
    blocks_.push_back(
        std::visit([&](const auto& kind) { return BuildBlock(kind, builder); }, block));
  }
  head_.emplace(embeddings_, builder);
  page_bytes_ = builder.page_bytes();
  cell_bytes_ = builder.cell_bytes();
  limits_.state_pages = builder.state_pages();
  limits_.attention_depth = builder.attention_depth();
  ABSL_ASSIGN_OR_RETURN(table_, builder.TakeTable());
  return absl::OkStatus();
}

Footprint Model::footprint() const {
  return {dense_.taken().size() + workspace_.taken().size(), experts_->blob_bytes(), page_bytes_,
          limits_.running_state_pages()};
}

size_t Model::max_message_bytes() const {
  return std::max(buffers_->exchange.outbox.values.size(), spec_.experts * sizeof(int32_t));
}

absl::Status Model::Allocate() {
  ABSL_RETURN_IF_ERROR(dense_.Back());
  ABSL_RETURN_IF_ERROR(workspace_.Back());
  backend_.Upload(buffers_->rotary.frequencies, spec_.rotary.frequencies);
  backend_.Upload(buffers_->local_rotary.frequencies, spec_.local_rotary.frequencies);
  return backend_.Finish();
}

absl::Status Model::LoadDense(const WeightSource& source) {
  return LoadWeights(table_, 0, table_.dense_count, source, backend_);
}

absl::Status Model::LoadExpert(ExpertId expert, const WeightSource& source) {
  const int first = table_.dense_count + static_cast<int>(expert) * table_.per_expert;
  ABSL_RETURN_IF_ERROR(LoadWeights(table_, first, table_.per_expert, source, backend_));
  experts_->MarkFilled({expert});
  return absl::OkStatus();
}

absl::Status Model::SetRouting(const Routing& routing) {
  backend_.Upload(buffers_->exchange.seating, absl::MakeSpan(&routing.seating, 1));
  backend_.Upload(buffers_->homes, routing.homes);
  backend_.Upload(buffers_->held, routing.held);
  const ReplicaBuffers& replicas = buffers_->replicas;
  backend_.Upload(replicas.first, routing.split.first_replica());
  backend_.Upload(replicas.all, routing.split.replicas());
  backend_.Upload(replicas.slowness, routing.split.slowness());
  backend_.Upload(replicas.settings, absl::MakeSpan(&routing.split.settings(), 1));
  return backend_.Finish();
}

absl::Status Model::Rehearse(Pass pass) {
  pass.rounds = 1;
  for (const Company company : {Company::kAlone, Company::kPeers, Company::kPeersWithReplicas}) {
    pass.company = company;
    if (CanBeRecorded(pass))
      backend_.Rehearse(static_cast<int>(company), [&] { EnqueueBlocks(pass); });
  }
  return backend_.Finish();
}

void Model::EnqueueBlocks(Pass pass) {
  const StepBuffers& buffers = *buffers_;
  pass.sequences = {buffers.chunk_count, buffers.chunks,  buffers.page_table,
                    pass.cache,          pass.page_bytes, cell_bytes_};
  backend_.Enqueue(Embed{buffers.count, buffers.tokens, embeddings_, spec_.embedding_scale,
                         buffers.residual, head_->results()});
  for (const auto& [rotary, scale] : {std::pair(buffers.rotary, spec_.rotary.scale),
                                      {buffers.local_rotary, spec_.local_rotary.scale}}) {
    if (rotary.frequencies.empty()) continue;
    backend_.Enqueue(
        RotaryTable{buffers.count, buffers.positions, rotary.frequencies, scale, rotary.table});
  }
  for (const std::unique_ptr<Block>& block : blocks_) block->Enqueue(pass);
}

void Model::Enqueue(const Batch& batch, absl::Span<const Extent> credits, const Pass& pass,
                    Work& work) {
  const StepBuffers& buffers = *buffers_;
  work = {static_cast<int32_t>(batch.tokens.size()),
          static_cast<int32_t>(batch.chunks.size()),
          {credits.begin(), credits.end()},
          {std::vector<int32_t>(buffers.tally.size())}};
  const auto nanoseconds = absl::MakeSpan(&work.experts.nanoseconds, 1);
  backend_.Upload(buffers.count, absl::MakeSpan(&work.count, 1));
  backend_.Upload(buffers.tokens, batch.tokens);
  backend_.Upload(buffers.positions, batch.positions);
  backend_.Upload(buffers.cache_slots, batch.cache_slots);
  backend_.Upload(buffers.chunk_count, absl::MakeSpan(&work.chunk_count, 1));
  backend_.Upload(buffers.chunks, batch.chunks);
  backend_.Upload(buffers.page_table, batch.page_table);
  backend_.Upload(buffers.exchange.credits, work.credits);
  backend_.Upload(buffers.tally, work.experts.tally);
  backend_.Upload(buffers.expert_nanoseconds, nanoseconds);

  int round_tokens = 0;
  for (const Extent& credit : credits) round_tokens += std::max(credit.rows, 0);
  backend_.ExpectRows(work.count, round_tokens * spec_.top_k / spec_.experts);
  if (CanBeRecorded(pass)) {
    backend_.Repeat(static_cast<int>(pass.company), [&] { EnqueueBlocks(pass); });
  } else {
    EnqueueBlocks(pass);
  }
  head_->Enqueue(backend_, batch.samples, work.head);
  backend_.Download(absl::MakeSpan(work.experts.tally), buffers.tally);
  backend_.Download(nanoseconds, buffers.expert_nanoseconds);
}

}  // namespace shoal
