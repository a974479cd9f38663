// The operators of a Mixture-of-Experts layer. One round of it is
//
//   PackDispatch -> dispatch -> GroupByExpert -> RunExperts -> combine -> Combine
//
// where the two lower-case phases belong to the transport. All counts stay in device memory.
#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>

#include "kernels/arithmetic.h"
#include "kernels/ops.h"
#include "kernels/replica_split.h"

namespace shoal {

// The rows of a buffer that make up the message to or from one seat.
struct Extent {
  static constexpr int32_t kNoMessage = -1;

  int32_t first = 0;
  int32_t rows = kNoMessage;
};

// The members of an epoch sit in seats 0 to `members` - 1.
struct Seating {
  int32_t own = 0;
  int32_t members = 1;
};

// The rows that go through one expert.
struct ExpertGroup {
  int32_t first;
  int32_t rows;
  int32_t serves_peers;
};

// A record carries one token to one seat: its hidden state, then its top-k experts, with kElsewhere
// for those that another seat computes.
inline constexpr int16_t kElsewhere = -1;

constexpr int RecordBytes(int hidden_size, int top_k) {
  return RoundUp<int>(hidden_size * sizeof(Bf16) + top_k * sizeof(int16_t), 64);
}

// The buffers of one round. Arrays of extents are indexed by seat. With C the capacity of a round
// in tokens, no buffer has more than 2 * C * top_k rows, however many workers there are.
struct ExchangeBuffers {
  int top_k = 0;

  // Written by the host for each step.
  DeviceSpan<Seating> seating;  // One element.
  DeviceSpan<Extent> credits;   // The part of every member's inbox that a seat may fill.

  DeviceRows<std::byte> outbox;
  DeviceSpan<Extent> dispatched;
  DeviceRows<std::byte> inbox;
  DeviceSpan<Extent> received;

  // One row for each (token, expert). The first half is for this worker's tokens, wherever they
  // are computed, and the second for those of its peers.
  DeviceRows<Bf16> results;
  DeviceSpan<Extent> awaited;
  DeviceSpan<Extent> owed;
  DeviceSpan<int32_t> own_result_rows;  // By (token of the round, k).

  // These are in the back end's own order.
  DeviceSpan<ExpertGroup> groups;  // By expert.
  DeviceSpan<int32_t> grouped_inbox_rows;
  DeviceSpan<int32_t> grouped_result_rows;
  DeviceRows<Bf16> grouped_activations;
  DeviceSpan<int32_t> scratch;  // The back end's own, from GroupByExpert to RunExperts.
};

constexpr size_t ScratchSize(size_t experts, size_t assignments) {
  return 3 * (1 + experts + assignments / 8);
}

// Which of this worker's `count` tokens belong to `round`. For operators, as it reads device
// memory.
constexpr Extent TokensOfRound(DeviceCount count, int round, const ExchangeBuffers& buffers) {
  const int credit = std::max(0, buffers.credits.address()[buffers.seating.address()->own].rows);
  const int first = round * credit;
  return {first, std::min(std::max(*count.address() - first, 0), +credit)};
}

// How a router's logits become choices and weights.
struct RouteRule {
  // Experts are weighed by the softmax and ranked by logit, or else each has a weight by itself and
  // is ranked by that plus a bias.
  enum class Scoring { kSoftmax, kSigmoid, kRootOfSoftplus };

  // Keeps renormalised weights finite when all that are chosen are zero.
  static constexpr float kLeastTotal = 1e-20F;

  constexpr bool softmax() const { return scoring == Scoring::kSoftmax; }

  Scoring scoring = Scoring::kSoftmax;
  bool renormalize = false;  // Whether the chosen weights are scaled to sum to 1.
  // The experts are in equal groups, and only those of the best groups can be chosen. A group ranks
  // as its best expert does, or with no softmax as the sum of its best two.
  int groups = 1;  // At most kMaxRouteGroups.
  int best_groups = 1;
};
inline constexpr int kMaxRouteGroups = 32;
inline constexpr int kMaxTopK = 64;

// Picks each token's top-k experts, highest first; a tie goes to the lower index.
struct Route {
  DeviceCount count;
  DeviceRows<float> logits;  // Overwritten.
  RouteRule rule;
  DeviceRows<int32_t> experts;
  DeviceRows<float> weights;
  DeviceSpan<float> bias;  // May be empty, and is with the softmax.
  // Unless empty, the experts for each token of the vocabulary, which only leaves the weights.
  DeviceRows<float> table;
  DeviceSpan<int32_t> tokens;

  constexpr int Listed(int row, int k) const {
    return static_cast<int>(table.row(tokens.address()[row])[k]);
  }
};

// Counts this worker's tokens for each expert into its own row of `counts`, and clears the others.
// The extents are for sending that row and receiving the rest, among the members that have tokens.
struct CountChoices {
  DeviceCount count;
  DeviceRows<int32_t> experts;
  DeviceSpan<Seating> seating;
  DeviceSpan<Extent> credits;
  DeviceRows<int32_t> counts;
  DeviceSpan<Extent> to_send;
  DeviceSpan<Extent> to_receive;
};

constexpr void SetCountMessages(const CountChoices& op, int seat) {
  const int own = op.seating.address()->own;
  const bool talks = std::min(op.credits.address()[seat].rows, op.credits.address()[own].rows) !=
                     Extent::kNoMessage;
  op.to_send.address()[seat] = talks ? Extent{own, 1} : Extent{};
  op.to_receive.address()[seat] = talks ? Extent{seat, 1} : Extent{};
}

// Sets the seat for each of `experts`, by a LayerSplit of all members' counts.
struct ChooseReplicas {
  DeviceCount count;
  DeviceRows<int32_t> experts;
  DeviceSpan<Seating> seating;
  DeviceRows<int32_t> counts;
  DeviceSpan<int32_t> first_replica;
  DeviceSpan<Replica> replicas;
  DeviceSpan<float> slowness;
  DeviceSpan<SplitSettings> settings;
  DeviceRows<int32_t> seats;
};

// A count from a peer is first brought within what a step can have.
constexpr int TotalOf(const ChooseReplicas& op, int expert) {
  const auto most = static_cast<int32_t>(op.seats.values.size() / op.seats.width);
  int total = 0;
  for (int seat = 0; seat < op.seating.address()->members; ++seat) {
    int32_t& count = op.counts.row(seat)[expert];
    total += count = std::min(std::max(+count, 0), +most);
  }
  return total;
}

// Writes the records for this round's share of the tokens: those for this worker into its inbox,
// and the others into the outbox. Sets `dispatched`, `awaited` and `own_result_rows`.
struct PackDispatch {
  DeviceCount count;
  int round = 0;
  DeviceRows<Bf16> in;
  DeviceRows<int32_t> experts;
  DeviceSpan<int32_t> homes;  // The seat that computes each expert for this worker.
  ExchangeBuffers buffers;
  DeviceRows<int32_t> seats;  // Unless empty, these overrule `homes` for each of `experts`.
};

constexpr int SeatOf(const PackDispatch& op, int token, int k) {
  return op.seats.values.empty() ? op.homes.address()[op.experts.row(token)[k]]
                                 : op.seats.row(token)[k];
}

// Sorts the inbox by expert, and sets `owed`. Fails if a record names an expert that is not held.
struct GroupByExpert {
  DeviceSpan<int32_t> held;  // By expert.
  ExchangeBuffers buffers;
  DeviceSpan<int32_t> tally;  // By expert. Its rows are added.
};

// Each expert of a layer has its own slot, backed only while the expert is held. The blob in it is
// the gate and up matrix, the down matrix, and perhaps the biases of all three as floats.
struct ExpertSlots {
  DeviceBytes blobs;
  size_t blob_bytes = 0;
  size_t down_offset = 0;
  size_t bias_offset = 0;
  int hidden_size = 0;
  int intermediate_size = 0;
  WeightFormat format = WeightFormat::kBf16;
  bool biased = false;
  Activation activation;

  constexpr int bias_count() const { return biased ? 2 * intermediate_size + hidden_size : 0; }
  constexpr MatrixShape gate_up() const {
    return {intermediate_size, hidden_size, /*gated=*/true, format};
  }
  constexpr MatrixShape down() const {
    return {hidden_size, intermediate_size, /*gated=*/false, format};
  }
};

// Runs either the experts that a peer waits for or the others. Each runs once, on all of its rows.
struct RunExperts {
  bool serving_peers = false;
  ExpertSlots slots;
  ExchangeBuffers buffers;
  DeviceSpan<uint64_t> nanoseconds;  // One element. The time that it takes is added.
};

// These four in turn, on a worker that is alone and so has one round. Only Combine may follow.
struct RouteAndRunAlone {
  Route route;
  PackDispatch pack;
  GroupByExpert group;
  RunExperts run;
};

// out[t] += scale * sum of weights[t][k] * result(t, k), in top-k order, for this round's tokens.
struct Combine {
  DeviceCount count;
  int round = 0;
  DeviceRows<float> weights;
  float scale = 1;
  ExchangeBuffers buffers;
  DeviceRows<float> out;
};

}  // namespace shoal
