#include "engine/blocks/step_buffers.h"

#include <algorithm>

#include "engine/page_pool.h"

namespace shoal {
namespace {

ExchangeBuffers TakeExchangeBuffers(const ModelSpec& spec, const StepLimits& limits, Arena& arena) {
  const size_t tokens = limits.round_tokens();
  const size_t assignments = tokens * spec.top_k;
  const int record_bytes = RecordBytes(spec.hidden_size, spec.top_k);
  const auto by_seat = [&] { return arena.Take<Extent>(limits.max_members); };
  return {.top_k = spec.top_k,
          .seating = arena.Take<Seating>(1),
          .credits = by_seat(),
          .outbox = arena.TakeRows<std::byte>(assignments, record_bytes),
          .dispatched = by_seat(),
          .inbox = arena.TakeRows<std::byte>(tokens, record_bytes),
          .received = by_seat(),
          .results = arena.TakeRows<Bf16>(2 * assignments, spec.hidden_size),
          .awaited = by_seat(),
          .owed = by_seat(),
          .own_result_rows = arena.Take<int32_t>(assignments),
          .groups = arena.Take<ExpertGroup>(spec.experts),
          .grouped_inbox_rows = arena.Take<int32_t>(assignments),
          .grouped_result_rows = arena.Take<int32_t>(assignments),
          .grouped_activations = arena.TakeRows<Bf16>(assignments, spec.expert_size),
          .scratch = arena.Take<int32_t>(ScratchSize(spec.experts, assignments))};
}

// Sequences may share their tokens' pages, and each lists them. None share those of a state.
size_t PageTableSize(const ModelSpec& spec, const StepLimits& limits) {
  return static_cast<size_t>(limits.max_sequences) * PagesFor(spec.max_positions) +
         (spec.has_state() ? kMaxPages : 0);
}

RotaryBuffers TakeRotaryBuffers(const RotarySpec& spec, const StepLimits& limits, Arena& arena) {
  const auto pairs = static_cast<int>(spec.frequencies.size());
  return {arena.Take<float>(pairs), arena.TakeRows<float>(limits.max_tokens, 2 * pairs)};
}

}  // namespace

StepBuffers::StepBuffers(const ModelSpec& spec, const ExpertGrid& grid, const StepLimits& limits,
                         Arena& arena)
    : count(arena.Take<int32_t>(1)),
      tokens(arena.Take<int32_t>(limits.max_tokens)),
      positions(arena.Take<int32_t>(limits.max_tokens)),
      cache_slots(arena.Take<int32_t>(limits.max_tokens)),
      chunk_count(arena.Take<int32_t>(1)),
      chunks(arena.Take<Chunk>(limits.max_tokens)),
      page_table(arena.Take<int32_t>(PageTableSize(spec, limits))),
      homes(arena.Take<int32_t>(grid.size())),
      held(arena.Take<int32_t>(grid.size())),
      tally(arena.Take<int32_t>(grid.size())),
      expert_nanoseconds(arena.Take<uint64_t>(1)),
      replicas{.first = arena.Take<int32_t>(grid.size() + 1),
               .all = arena.Take<Replica>(static_cast<size_t>(grid.size()) * limits.max_members),
               .slowness = arena.Take<float>(limits.max_members),
               .settings = arena.Take<SplitSettings>(1),
               .counts = arena.TakeRows<int32_t>(limits.max_members, grid.experts),
               .to_send = arena.Take<Extent>(limits.max_members),
               .to_receive = arena.Take<Extent>(limits.max_members),
               .seats = arena.TakeRows<int32_t>(limits.max_tokens, spec.top_k)},
      rotary(TakeRotaryBuffers(spec.rotary, limits, arena)),
      local_rotary(TakeRotaryBuffers(spec.local_rotary, limits, arena)),
      residual(arena.TakeRows<float>(limits.max_tokens, spec.hidden_size)),
      block_input(spec.streams.balancing_rounds > 0
                      ? arena.TakeRows<float>(limits.max_tokens, spec.hidden_size)
                      : residual),
      normalized(arena.TakeRows<Bf16>(limits.max_tokens, spec.hidden_size)),
      exchange(TakeExchangeBuffers(spec, limits, arena)) {}

}  // namespace shoal
