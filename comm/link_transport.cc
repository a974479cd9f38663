#include "comm/link_transport.h"

#include <algorithm>
#include <chrono>

#include "absl/status/status_macros.h"
#include "kernels/spin.h"

namespace shoal {
namespace {

// Covers the usual difference between two workers' time for one layer.
constexpr std::chrono::microseconds kSpin(2000);
// A peer that has no use for this worker can send a message for every round of a step before any is
// read. Those are empty; at most a dispatch and a combine have rows.
constexpr size_t kEmptyMessagesBytes = size_t{64} << 20;

}  // namespace

absl::Span<std::byte> LinkTransport::RowsOf(const DeviceRows<std::byte>& rows,
                                            const Extent& extent) {
  const DeviceBytes part = rows.values.Slice(static_cast<size_t>(extent.first) * rows.width,
                                             static_cast<size_t>(extent.rows) * rows.width);
  return {part.address(), part.size()};
}

LinkTransport::LinkTransport(Backend& backend, size_t max_message_bytes)
    : backend_(backend), max_message_bytes_(max_message_bytes) {}

std::shared_ptr<LinkTransport::Connection> LinkTransport::ConnectionTo(PeerId peer) {
  std::shared_ptr<Connection>& connection = connections_[peer];
  if (connection == nullptr) {
    connection = std::make_shared<Connection>(
        Connection{nullptr, Inbound(2 * max_message_bytes_ + kEmptyMessagesBytes)});
  }
  return connection;
}

void LinkTransport::AddLink(PeerId peer, std::unique_ptr<Link> link) {
  ConnectionTo(peer)->link = std::move(link);
}

std::unique_ptr<Link> LinkTransport::TakeLink(PeerId peer) {
  const auto taken = connections_.extract(peer);
  return taken ? std::move(taken.mapped()->link) : nullptr;
}

bool LinkTransport::Idle(std::optional<uint64_t> step) {
  if (!step || abandoned()) {
    while (!doorbell_.Answer()) doorbell_.Sleep({});
    return false;
  }
  bool opened = false;
  WaitUntil([&] {
    opened = std::ranges::any_of(peers_, [&](const Member& peer) {
      return peer.connection->inbound.Holds({epoch_, {*step}});
    });
    return opened || doorbell_.Answer();
  });
  return opened;
}

void LinkTransport::AbandonEpochsBefore(uint64_t epoch) {
  first_live_epoch_ = epoch;
  Wake();
}

WaitReport LinkTransport::report() const { return {progress_, exchanges_, awaited_}; }

void LinkTransport::Begin(uint64_t epoch, absl::Span<const PeerId> members, int own_seat) {
  epoch_ = epoch;
  own_seat_ = own_seat;
  exchanges_ = 0;
  peers_.clear();
  for (int seat = 0; seat < std::ssize(members); ++seat) {
    if (seat == own_seat) continue;
    peers_.push_back({members[seat], seat, ConnectionTo(members[seat])});
    peers_.back().connection->inbound.SkipTo({epoch});
  }
}

absl::Status LinkTransport::ExchangeHeaders(uint64_t step, absl::Span<std::byte> headers) {
  return ShareWithAll({step}, headers);
}

absl::Status LinkTransport::ShareWithAll(const Stamp& stamp, absl::Span<std::byte> parts) {
  const size_t size = parts.size() / (peers_.size() + 1);
  const absl::Span<std::byte> own = parts.subspan(own_seat_ * size, size);
  std::vector<std::byte>& kept = own_headers_[size];
  kept.assign(own.begin(), own.end());
  for (const Member& peer : peers_) {
    SendTo(peer, stamp, kept);
    peer.connection->inbound.Expect({epoch_, stamp}, parts.subspan(peer.seat * size, size));
  }
  ABSL_RETURN_IF_ERROR(CompleteExchange());
  for (const Member& peer : peers_) {
    if (peer.connection->inbound.size() != size) {
      return absl::DataLossError("a peer sent a short step header");
    }
  }
  return absl::OkStatus();
}

void LinkTransport::Send(const Stamp& stamp, DeviceRows<std::byte> rows, DeviceSpan<Extent> parts) {
  backend_.EnqueueHostCall([=, this] {
    for (const Member& peer : peers_) {
      const Extent& part = parts.address()[peer.seat];
      if (part.rows != Extent::kNoMessage) SendTo(peer, stamp, RowsOf(rows, part));
    }
    return absl::OkStatus();
  });
}

void LinkTransport::Receive(const Stamp& stamp, DeviceRows<std::byte> rows, DeviceSpan<Extent> room,
                            DeviceSpan<Extent> received) {
  backend_.EnqueueHostCall(
      [=, this] { return ReceiveNow(stamp, rows, room.address(), received.address()); });
}

void LinkTransport::SendTo(const Member& peer, const Stamp& stamp, Bytes payload) {
  if (Link* link = peer.connection->link.get()) {
    link->Send(BytesOf(MessageLabel{epoch_, stamp}), payload);
  }
}

absl::Status LinkTransport::ReceiveNow(const Stamp& stamp, DeviceRows<std::byte> rows,
                                       const Extent* room, Extent* received) {
  for (const Member& peer : peers_) {
    if (room[peer.seat].rows == Extent::kNoMessage) continue;
    peer.connection->inbound.Expect({epoch_, stamp}, RowsOf(rows, room[peer.seat]));
  }
  ABSL_RETURN_IF_ERROR(CompleteExchange());
  for (const Member& peer : peers_) {
    Extent filled = room[peer.seat];
    if (filled.rows != Extent::kNoMessage) {
      const size_t size = peer.connection->inbound.size();
      if (received != nullptr) filled.rows = static_cast<int32_t>(size / rows.width);
      if (size != RowsOf(rows, filled).size()) {
        return absl::DataLossError("a peer sent a message of the wrong size");
      }
    }
    if (received != nullptr) received[peer.seat] = filled;
  }
  return absl::OkStatus();
}

absl::Status LinkTransport::CheckLive() const {
  return abandoned() ? absl::AbortedError("the epoch was abandoned") : absl::OkStatus();
}

absl::Status LinkTransport::CompleteExchange() {
  absl::Status status;
  WaitUntil([&] {
    status.Update(CheckLive());
    std::optional<PeerId> awaited;
    for (const Member& peer : peers_) {
      const auto& [link, inbound] = *peer.connection;
      status.Update(inbound.status());
      if (inbound.incomplete() || (!awaited && link != nullptr && link->sending())) {
        awaited = peer.id;
      }
    }
    awaited_.store(awaited, std::memory_order_relaxed);
    return !awaited || !status.ok();
  });
  awaited_.store(std::nullopt, std::memory_order_relaxed);

  if (!status.ok()) {
    // The rest of this epoch's messages must not land in buffers that the caller takes back.
    for (const Member& peer : peers_) peer.connection->inbound.SkipTo({epoch_ + 1});
    return status;
  }
  ++exchanges_;
  ++progress_;
  return absl::OkStatus();
}

bool LinkTransport::Poll(const Member& peer) {
  auto& [link, inbound] = *peer.connection;
  const bool moved =
      link != nullptr && link->Poll([&](const Fragment& fragment) { inbound.Add(fragment); });
  if (moved) progress_.fetch_add(1, std::memory_order_relaxed);
  return moved;
}

void LinkTransport::WaitUntil(absl::FunctionRef<bool()> done) {
  bool finished = done();
  const auto poll = [&] {
    bool moved = false;
    for (const Member& peer : peers_) moved |= Poll(peer);
    finished = done();
    return finished || moved;
  };
  while (!finished) {
    if (SpinUntil(kSpin, poll)) continue;
    std::vector<Link*> links;
    for (const Member& peer : peers_) {
      if (peer.connection->link != nullptr) links.push_back(peer.connection->link.get());
    }
    do {
      doorbell_.Sleep(links);
    } while (!poll());
  }
}

}  // namespace shoal
