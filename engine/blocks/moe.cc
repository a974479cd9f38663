#include "engine/blocks/block.h"
#include "engine/blocks/expert_tensors.h"
#include "engine/blocks/mlp.h"

namespace shoal {
namespace {

class MoeBlock final : public Block {
 public:
  MoeBlock(const MoeSpec& spec, ModelBuilder& model)
      : layer_(model.AddExpertLayer()),
        buffers_(model.buffers),
        slots_(model.experts.SlotsOf(layer_)),
        scale_(model.spec.residual_scale * spec.scale),
        norm_(model.AddNorm(spec.norm)) {
    const int experts = model.spec.experts;
    const int hidden = model.spec.hidden_size;
    std::vector<Spelling> router;
    router.reserve(spec.router.size());
    for (const std::string& name : spec.router) router.push_back({{name, {experts, hidden}}});
    score_ = {.count = buffers_.count,
              .in = buffers_.normalized,
              .weights = model.AddExactMatrix({experts, hidden}, std::move(router)),
              .out = model.Scratch<float>("router logits", experts)};
    route_ = {.count = buffers_.count,
              .logits = score_.out,
              .rule = spec.rule,
              .experts = model.Scratch<int32_t>("chosen experts", model.spec.top_k),
              .weights = model.Scratch<float>("expert weights", model.spec.top_k)};
    if (!spec.router_bias.empty()) score_.bias = model.AddVector({{spec.router_bias, {experts}}});
    if (!spec.ranking_bias.empty()) route_.bias = model.AddVector({{spec.ranking_bias, {experts}}});
    if (!spec.table.empty()) {
      const int top_k = model.spec.top_k;
      const TensorPart table{
          .name = spec.table, .shape = {model.spec.vocab_size, top_k}, .index_limit = experts};
      route_.table = {model.AddVector({table}), top_k};
      route_.tokens = buffers_.tokens;
    }
    if (spec.shared) shared_.emplace(*spec.shared, model);
    AddExperts(spec, layer_, model);
  }

  void Enqueue(const Pass& pass) const override {
    pass.backend.Enqueue(norm_);
    pass.backend.Enqueue(score_);
    if (pass.rounds == 0) return;
    if (pass.company == Company::kAlone) {
      if (shared_) shared_->Enqueue(pass.backend);
      pass.backend.Enqueue(
          RouteAndRunAlone{route_, PackOf(pass, 0), Grouping(), Experts(/*serving_peers=*/false)});
      return pass.backend.Enqueue(CombineOf(0));
    }
    pass.backend.Enqueue(route_);
    if (pass.company == Company::kPeersWithReplicas) EnqueueReplicaChoice(pass);
    for (int round = 0; round < pass.rounds; ++round) EnqueueRound(pass, round);
  }

 private:
  template <typename T>
  DeviceSpan<T> OfLayer(DeviceSpan<T> by_expert, size_t more = 0) const {
    const size_t experts = buffers_.exchange.groups.size();
    return by_expert.Slice(layer_ * experts, experts + more);
  }

  PackDispatch PackOf(const Pass& pass, int round) const {
    return {buffers_.count,
            round,
            buffers_.normalized,
            route_.experts,
            OfLayer(buffers_.homes),
            buffers_.exchange,
            pass.company == Company::kPeersWithReplicas ? buffers_.replicas.seats
                                                        : DeviceRows<int32_t>()};
  }
  GroupByExpert Grouping() const {
    return {OfLayer(buffers_.held), buffers_.exchange, OfLayer(buffers_.tally)};
  }
  RunExperts Experts(bool serving_peers) const {
    return {serving_peers, slots_, buffers_.exchange, buffers_.expert_nanoseconds};
  }
  Combine CombineOf(int round) const {
    return {buffers_.count, round, route_.weights, scale_, buffers_.exchange, buffers_.residual};
  }

  // Members tell each other how many tokens each expert gets, so as to finish together.
  void EnqueueReplicaChoice(const Pass& pass) const {
    const ReplicaBuffers& replicas = buffers_.replicas;
    const ExchangeBuffers& exchange = buffers_.exchange;
    const Stamp stamp{pass.step, layer_, 0, Lane::kCounts};
    pass.backend.Enqueue(CountChoices{buffers_.count, route_.experts, exchange.seating,
                                      exchange.credits, replicas.counts, replicas.to_send,
                                      replicas.to_receive});
    pass.transport.Send(stamp, replicas.counts.bytes(), replicas.to_send);
    pass.transport.Receive(stamp, replicas.counts.bytes(), replicas.to_receive, {});
    pass.backend.Enqueue(ChooseReplicas{buffers_.count, route_.experts, exchange.seating,
                                        replicas.counts, OfLayer(replicas.first, /*more=*/1),
                                        replicas.all, replicas.slowness, replicas.settings,
                                        replicas.seats});
  }

  void EnqueueRound(const Pass& pass, int round) const {
    Backend& backend = pass.backend;
    const ExchangeBuffers& exchange = buffers_.exchange;
    const Stamp dispatch{pass.step, layer_, static_cast<int16_t>(round), Lane::kDispatch};
    const Stamp combine{pass.step, layer_, static_cast<int16_t>(round), Lane::kCombine};

    backend.Enqueue(PackOf(pass, round));
    pass.transport.Send(dispatch, exchange.outbox, exchange.dispatched);
    pass.transport.Receive(dispatch, exchange.inbox, exchange.credits, exchange.received);
    backend.Enqueue(Grouping());
    backend.Enqueue(Experts(/*serving_peers=*/true));
    pass.transport.Send(combine, exchange.results.bytes(), exchange.owed);
    backend.Enqueue(Experts(/*serving_peers=*/false));
    // While results travel. Every token gets its shared part before its routed one.
    if (shared_ && round == 0) shared_->Enqueue(backend);
    pass.transport.Receive(combine, exchange.results.bytes(), exchange.awaited, {});
    backend.Enqueue(CombineOf(round));
  }

  const int layer_;
  const StepBuffers buffers_;
  const ExpertSlots slots_;
  const float scale_;
  const RmsNorm norm_;
  MatMul score_;
  Route route_;
  std::optional<Mlp> shared_;
};

}  // namespace

std::unique_ptr<Block> BuildBlock(const MoeSpec& spec, ModelBuilder& model) {
  return std::make_unique<MoeBlock>(spec, model);
}

}  // namespace shoal
