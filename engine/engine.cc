#include "engine/engine.h"

#include <algorithm>
#include <chrono>

#include "absl/cleanup/cleanup.h"
#include "absl/status/status_macros.h"

namespace shoal {
namespace {

struct StepHeader {
  Demand demand;
  uint64_t next_epoch = 0;
};

}  // namespace

Roster Roster::For(uint64_t epoch, const ExpertGrid& grid, const Placement& placement,
                   const SplitRule& rule, WorkerId worker) {
  Roster roster{.epoch = epoch, .routing = Routing::For(grid, placement, rule, worker)};
  for (const auto& [member, holdings] : placement) {
    roster.members.push_back(static_cast<PeerId>(member));
  }
  return roster;
}

Engine::Engine(Model& model, PagePool& pool, Transport& transport, Emit emit)
    : model_(model),
      pool_(pool),
      transport_(transport),
      emit_(std::move(emit)),
      scheduler_(pool, model.limits(), model.spec().vocab_size) {}

absl::Status Engine::WarmUp() {
  Batch batch{.tokens = {0},
              .positions = {0},
              .chunks = {{.rows = 1, .state_before = 1, .state_after = 1}},
              .samples = {{.spec = {.given_token = -1}}}};
  if (!pool_.Grow(batch.page_table, 1 + model_.limits().state_pages))
    return absl::ResourceExhaustedError("no memory for KV");
  const absl::Cleanup free_page = [&] { pool_.Free(batch.page_table); };
  batch.cache_slots = {batch.page_table[0] * kPageTokens};
  ABSL_RETURN_IF_ERROR(model_.Rehearse(PassOf({})));
  Model::Work work;
  model_.Enqueue(batch, {}, PassOf({}), work);
  return model_.backend().Finish();
}

absl::Status Engine::Begin(const Roster& roster) {
  seating_ = roster.routing.seating;
  company_ = roster.routing.company();
  epoch_ = roster.epoch;
  step_ = 0;
  transport_.Begin(roster.epoch, roster.members, seating_.own);
  return model_.SetRouting(roster.routing);
}

absl::StatusOr<uint64_t> Engine::Step(uint64_t next_epoch) {
  std::optional<Batch> ahead = flying_ ? scheduler_.ScheduleAfter(flying_->batch) : std::nullopt;
  if (!ahead) {
    ABSL_RETURN_IF_ERROR(Land());
    emit_(scheduler_.Admit(), nullptr);
  }
  const Demand demand =
      ahead ? Demand{static_cast<int32_t>(ahead->tokens.size())} : scheduler_.demand();
  const absl::StatusOr<Agreement> agreed = Agree(demand, next_epoch);
  std::unique_ptr<Flight> next;
  if (agreed.ok() && agreed->plan.rounds > 0) {
    next =
        Launch(ahead ? *std::move(ahead) : scheduler_.Schedule(agreed->plan.prefill[seating_.own]),
               agreed->plan);
  }
  ABSL_RETURN_IF_ERROR(LandBefore(std::move(next)));
  ABSL_RETURN_IF_ERROR(agreed.status());
  if (agreed->next_epoch != 0 || !transport_.runs_ahead()) {
    ABSL_RETURN_IF_ERROR(Land());
  }
  ++step_;
  return agreed->next_epoch;
}

absl::StatusOr<Engine::Agreement> Engine::Agree(const Demand& demand, uint64_t next_epoch) {
  std::vector<StepHeader> headers(seating_.members);
  headers[seating_.own] = {demand, next_epoch};
  ABSL_RETURN_IF_ERROR(transport_.ExchangeHeaders(
      step_, {reinterpret_cast<std::byte*>(headers.data()), headers.size() * sizeof(StepHeader)}));

  std::vector<Demand> demands;
  for (const auto& [asked, epoch] : headers) {
    if (asked.decode < 0 || asked.mixed_prefill < 0 || asked.prefill < asked.mixed_prefill ||
        asked.prefill > model_.limits().max_tokens - asked.decode) {
      return absl::DataLossError("a peer asked for more tokens than a step has");
    }
    demands.push_back(asked);
    next_epoch = std::max(next_epoch, epoch);
  }
  return Agreement{PlanStep(demands, model_.limits()), next_epoch};
}

Pass Engine::PassOf(const StepPlan& plan) {
  return {model_.backend(),
          transport_,
          step_,
          plan.rounds,
          pool_.memory(),
          pool_.page_bytes(),
          plan.rounds > 0 ? company_ : Company::kAlone};
}

std::unique_ptr<Engine::Flight> Engine::Launch(Batch batch, const StepPlan& plan) {
  auto flight = std::make_unique<Flight>(Flight{std::move(batch)});
  flight->record = {epoch_, step_, seating_.members, static_cast<int>(flight->batch.tokens.size()),
                    plan.prefill[seating_.own]};
  transport_.OpenPass(step_);
  model_.Enqueue(flight->batch, plan.credits, PassOf(plan), flight->work);
  return flight;
}

// Ends the step that is running, if one is, and leaves `next` running in its place.
absl::Status Engine::LandBefore(std::unique_ptr<Flight> next) {
  Backend& backend = model_.backend();
  if (const std::unique_ptr<Flight> flight = std::move(flying_)) {
    const std::vector<SampleResult>& results = flight->work.head.results;
    absl::Status status = next ? backend.FinishToMark() : backend.Finish();
    // A sequence that stops gives up its pages, to which the next step is still writing.
    if (status.ok() && next && scheduler_.Stops(flight->batch, results)) status = backend.Finish();
    ABSL_RETURN_IF_ERROR(transport_.ClosePass(status));

    const auto now = std::chrono::steady_clock::now();
    if (next) next->start = now;
    flight->record.seconds = std::chrono::duration<double>(now - flight->start).count();
    flight->record.experts = std::move(flight->work.experts);
    emit_(scheduler_.Advance(flight->batch, results), &flight->record);
  }
  if (next) backend.Mark();
  flying_ = std::move(next);
  return absl::OkStatus();
}

}  // namespace shoal
