#include "server/worker/wire.h"

#include "absl/status/status_macros.h"
#include "engine/models/architectures.h"

namespace shoal {
namespace {

void EncodeValue(Token token, float value, wire::TokenValue& out) {
  out.set_token(token);
  out.set_value(value);
}

}  // namespace

absl::StatusOr<ModelSpec> SpecOf(const wire::Recipe& recipe) {
  ABSL_ASSIGN_OR_RETURN(ModelSpec spec, DescribeModel(recipe.config()));
  spec.format = static_cast<WeightFormat>(recipe.weight_format());
  return spec;
}

absl::StatusOr<std::unique_ptr<Model>> CreateModel(const wire::Recipe& recipe, Backend& backend) {
  ABSL_ASSIGN_OR_RETURN(ModelSpec spec, SpecOf(recipe));
  return Model::Create(backend, std::move(spec),
                       {.max_tokens = recipe.max_tokens(),
                        .max_sequences = recipe.max_sequences(),
                        .max_members = recipe.max_members(),
                        .mixed_prefill_tokens = recipe.mixed_prefill_tokens()});
}

void Encode(const command::Prepare& prepare, wire::Prepare& out) {
  out.set_epoch(prepare.layout.epoch);
  out.set_entry(static_cast<int32_t>(prepare.entry));
  out.set_pause(prepare.pause);
  const SplitRule& split = prepare.layout.split;
  out.set_split_evenly(split.evenly);
  out.set_touch(split.cost.touch);
  for (const auto& [id, holdings] : prepare.layout.placement) {
    wire::Prepare::Member& member = *out.add_members();
    member.set_id(static_cast<int32_t>(id));
    AddIds(holdings, *member.mutable_experts());
    if (split.repeats.contains(id)) AddIds(split.repeats.at(id), *member.mutable_repeats());
    if (split.cost.slowness.contains(id)) member.set_slowness(split.cost.slowness.at(id));
  }
  for (const auto& [expert, source] : prepare.fetches) {
    wire::Prepare::Fetch& fetch = *out.add_fetches();
    fetch.set_expert(static_cast<int32_t>(expert));
    fetch.set_source(static_cast<int32_t>(source));
  }
}

command::Prepare Decode(const wire::Prepare& prepare) {
  command::Prepare out{{prepare.epoch()}, static_cast<Entry>(prepare.entry())};
  out.pause = prepare.pause();
  SplitRule& split =
      out.layout.split = {.evenly = prepare.split_evenly(), .cost = {prepare.touch()}};
  for (const wire::Prepare::Member& member : prepare.members()) {
    const WorkerId id{member.id()};
    out.layout.placement[id] = IdsFrom<ExpertId>(member.experts());
    if (member.repeats_size() > 0) split.repeats[id] = IdsFrom<ExpertId>(member.repeats());
    if (member.has_slowness()) split.cost.slowness[id] = member.slowness();
  }
  for (const wire::Prepare::Fetch& fetch : prepare.fetches()) {
    out.fetches.push_back({ExpertId{fetch.expert()}, WorkerId{fetch.source()}});
  }
  return out;
}

void Encode(const Request& request, wire::Start& out) {
  const SamplingParams& params = request.sampling;
  out.set_lease(static_cast<uint64_t>(request.id));
  AddIds(request.tokens, *out.mutable_tokens());
  out.set_prompt_size(request.prompt_size);
  out.set_priority(request.priority);
  out.set_on_trial(request.on_trial);
  if (request.cache_salt) out.set_cache_salt(*request.cache_salt);
  out.set_temperature(params.temperature);
  out.set_top_k(params.top_k);
  out.set_top_p(params.top_p);
  out.set_min_p(params.min_p);
  out.set_seed(params.seed);
  out.set_choice(params.choice);
  out.set_repetition_penalty(params.repetition_penalty);
  out.set_presence_penalty(params.presence_penalty);
  out.set_frequency_penalty(params.frequency_penalty);
  for (const auto& [token, bias] : params.logit_bias)
    EncodeValue(token, bias, *out.add_logit_bias());
  out.set_max_tokens(params.max_tokens);
  out.set_min_tokens(params.min_tokens);
  AddIds(params.stop_tokens, *out.mutable_stop_tokens());
  if (params.top_logprobs) out.set_top_logprobs(*params.top_logprobs);
  out.set_score_prompt(params.score_prompt);
}

Request Decode(const wire::Start& start) {
  Request request{.id = SequenceId{start.lease()},
                  .tokens = IdsFrom<Token>(start.tokens()),
                  .prompt_size = start.prompt_size(),
                  .priority = start.priority(),
                  .sampling = {.temperature = start.temperature(),
                               .top_k = start.top_k(),
                               .top_p = start.top_p(),
                               .min_p = start.min_p(),
                               .seed = start.seed(),
                               .choice = start.choice(),
                               .repetition_penalty = start.repetition_penalty(),
                               .presence_penalty = start.presence_penalty(),
                               .frequency_penalty = start.frequency_penalty(),
                               .max_tokens = start.max_tokens(),
                               .min_tokens = start.min_tokens(),
                               .stop_tokens = IdsFrom<Token>(start.stop_tokens()),
                               .score_prompt = start.score_prompt()},
                  .on_trial = start.on_trial()};
  if (start.has_cache_salt()) request.cache_salt = start.cache_salt();
  for (const wire::TokenValue& bias : start.logit_bias()) {
    request.sampling.logit_bias.emplace_back(bias.token(), bias.value());
  }
  if (start.has_top_logprobs()) request.sampling.top_logprobs = start.top_logprobs();
  return request;
}

void Encode(const SequenceUpdate& update, wire::Update& out) {
  out.set_lease(static_cast<uint64_t>(update.id));
  out.set_finish(static_cast<int32_t>(update.finish));
  out.set_cached_tokens(update.cached_tokens);
  for (const OutputToken& token : update.tokens) {
    wire::Output& output = *out.add_tokens();
    output.set_position(token.position);
    output.set_token(token.token);
    output.set_logprob(token.logprob);
    for (const auto& [other, logprob] : token.top) EncodeValue(other, logprob, *output.add_top());
  }
}

SequenceUpdate Decode(const wire::Update& update) {
  SequenceUpdate out{.id = SequenceId{update.lease()},
                     .finish = static_cast<FinishReason>(update.finish()),
                     .cached_tokens = update.cached_tokens()};
  for (const wire::Output& output : update.tokens()) {
    out.tokens.push_back({output.position(), output.token(), output.logprob()});
    for (const wire::TokenValue& other : output.top()) {
      out.tokens.back().top.push_back({other.token(), other.value()});
    }
  }
  return out;
}

void Encode(const StepRecord& record, wire::Step& out) {
  out.set_epoch(record.epoch);
  out.set_step(record.step);
  out.set_members(record.members);
  out.set_tokens(record.tokens);
  out.set_prefill_tokens(record.prefill_tokens);
  out.set_seconds(static_cast<float>(record.seconds));
  out.set_expert_seconds(1e-9F * static_cast<float>(record.experts.nanoseconds));
  for (int expert = 0; expert < std::ssize(record.experts.tally); ++expert) {
    if (record.experts.tally[expert] == 0) continue;
    out.add_experts(expert);
    out.add_rows(record.experts.tally[expert]);
  }
}

void Encode(const Pulse& pulse, wire::Pulse& out) {
  out.set_progress(pulse.progress);
  out.set_busy(pulse.busy);
  if (pulse.awaited) out.set_awaited(static_cast<int32_t>(*pulse.awaited));
  out.set_exchanges(pulse.exchanges);
}

Pulse Decode(const wire::Pulse& pulse) {
  Pulse out{.progress = pulse.progress(), .busy = pulse.busy(), .exchanges = pulse.exchanges()};
  if (pulse.has_awaited()) out.awaited = WorkerId{pulse.awaited()};
  return out;
}

void Encode(const absl::Status& status, wire::Result& out) {
  out.set_code(status.raw_code());
  out.set_message(status.message());
}

absl::Status Decode(const wire::Result& result) {
  return {static_cast<absl::StatusCode>(result.code()), result.message()};
}

}  // namespace shoal
