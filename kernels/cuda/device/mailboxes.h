// Messages between workers. Every block copies a share of each, and the last to finish tells the
// peers. No kernel starts early behind these, where it could keep a peer off a GPU that they share.
#pragma once

#include "kernels/cuda/device/cooperation.h"

namespace shoal::cuda {

SHOAL_DEVICE bool HasFailed(const Exchange& exchange) {
  return LoadAcquire(reinterpret_cast<const uint64_t*>(exchange.fault)) != 0;
}

SHOAL_DEVICE void Fail(const Exchange& exchange, Fault fault) {
  if (!HasFailed(exchange))
    StoreRelease(reinterpret_cast<uint64_t*>(exchange.fault), static_cast<uint64_t>(fault));
}

// Fails the queue if the epoch is abandoned first.
SHOAL_DEVICE void AwaitTag(const Exchange& exchange, int seat, const uint64_t* word, uint64_t tag) {
  // The host's memory is far away, so a short wait does not look at it.
  constexpr unsigned kPollsPerLook = 64;
  for (unsigned polls = 1; LoadAcquire(word) != tag && !HasFailed(exchange); ++polls) {
    Relax();
    if (polls % kPollsPerLook != 0) continue;
    if (BlockIndex() == 0) StoreRelease(&exchange.board->awaited_seat, seat + 1);
    if (LoadAcquire(&exchange.board->first_live_epoch) > exchange.card->epoch)
      Fail(exchange, Fault::kAbandoned);
  }
}

// Calls visit(seat) for each peer that has a message, on one thread each or else on all.
template <typename Visit>
SHOAL_DEVICE void ForEachPeer(const Exchange& exchange, bool together, Visit visit) {
  const Seating seating = exchange.card->seating;
  for (int seat = together ? 0 : ThreadIndex(); seat < seating.members;
       seat += together ? 1 : BlockThreads()) {
    if (seat != seating.own && exchange.parts[seat].rows != Extent::kNoMessage) visit(seat);
  }
}

SHOAL_DEVICE void CopyByGrid(void* to, const void* from, size_t bytes) {
  CopyTogether(to, from, bytes, BlockIndex() * BlockThreads() + ThreadIndex(),
               GridBlocks() * BlockThreads());
}

SHOAL_DEVICE size_t BytesOfPart(const Exchange& exchange, int seat) {
  return static_cast<size_t>(exchange.parts[seat].rows) * exchange.rows.width;
}

SHOAL_DEVICE void Run(const PostMessages& kernel) {
  const Exchange& exchange = kernel.exchange;
  AwaitEarlierKernels();
  ForEachPeer(exchange, /*together=*/false, [&](int seat) {
    const Correspondent& peer = exchange.seats[seat];
    if (peer.last_posted != 0) AwaitTag(exchange, seat, &peer.own->taken, peer.last_posted);
  });
  SyncBlock();
  // After a failure the rows mean nothing, and a peer must not finish its step with them.
  if (!HasFailed(exchange)) {
    ForEachPeer(exchange, /*together=*/true, [&](int seat) {
      CopyByGrid(exchange.seats[seat].their_message, exchange.rows.row(exchange.parts[seat].first),
                 BytesOfPart(exchange, seat));
    });
  }
  Fence();
  if (!IsLastBlock(&exchange.card->ticket, GridBlocks()) || HasFailed(exchange)) return;
  ForEachPeer(exchange, /*together=*/false, [&](int seat) {
    Correspondent& peer = exchange.seats[seat];
    peer.last_posted = exchange.card->tag | exchange.tag;
    peer.theirs->bytes = BytesOfPart(exchange, seat);
    StoreRelease(&peer.theirs->posted, peer.last_posted);
  });
  if (ThreadIndex() == 0) StoreRelease(&exchange.board->awaited_seat, 0);
}

SHOAL_DEVICE void Run(const CollectMessages& kernel) {
  const Exchange& exchange = kernel.exchange;
  AwaitEarlierKernels();
  const uint64_t tag = exchange.card->tag | exchange.tag;
  uint64_t* const sizes = Shared<uint64_t>();  // Read once, since the peer could change them.
  ForEachPeer(exchange, /*together=*/false, [&](int seat) {
    const Correspondent& peer = exchange.seats[seat];
    AwaitTag(exchange, seat, &peer.own->posted, tag);
    const uint64_t bytes = sizes[seat] = LoadAcquire(&peer.own->bytes);
    const uint64_t room = BytesOfPart(exchange, seat);
    const bool fits = exchange.received != nullptr
                          ? bytes <= room && bytes % exchange.rows.width == 0
                          : bytes == room;
    if (!fits) Fail(exchange, Fault::kBadMessage);
  });
  SyncBlock();
  if (!HasFailed(exchange)) {
    ForEachPeer(exchange, /*together=*/true, [&](int seat) {
      CopyByGrid(exchange.rows.row(exchange.parts[seat].first), exchange.seats[seat].own_message,
                 sizes[seat]);
    });
  }
  if (!IsLastBlock(&exchange.card->ticket, GridBlocks())) return;

  const bool failed = HasFailed(exchange);
  const Seating seating = exchange.card->seating;
  for (int seat = ThreadIndex(); seat < seating.members; seat += BlockThreads()) {
    if (seat == seating.own) continue;
    Extent filled = exchange.parts[seat];
    if (filled.rows != Extent::kNoMessage) {
      filled.rows = failed ? 0 : static_cast<int32_t>(sizes[seat] / exchange.rows.width);
      if (!failed) StoreRelease(&exchange.seats[seat].theirs->taken, tag);
    }
    if (exchange.received != nullptr) exchange.received[seat] = filled;
  }
  if (ThreadIndex() != 0 || failed) return;
  exchange.board->awaited_seat = 0;
  exchange.board->position = exchange.card->step << 32 | exchange.tag;
}

}  // namespace shoal::cuda
