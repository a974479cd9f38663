#pragma once

#include <atomic>
#include <functional>
#include <map>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "absl/functional/function_ref.h"

#include "comm/doorbell.h"
#include "comm/inbound.h"
#include "comm/transport.h"
#include "kernels/backend.h"

namespace shoal {

// What a transport is doing, for finding out who holds up a step.
struct WaitReport {
  uint64_t progress = 0;   // Rises whenever a link moves data, and with every exchange.
  uint64_t exchanges = 0;  // Completed in this epoch.
  std::optional<PeerId> awaited;
};

// The members of an epoch that is being prepared, as one of them sees them.
struct Gathering {
  uint64_t epoch = 0;
  std::vector<PeerId> members;  // In the order of their seats.
  int own_seat = 0;
  bool stepping = false;  // Whether this worker is in an epoch that goes on until then.
  // Has every other member's TakeInvitation() called.
  std::function<void(const std::string&)> invite;
  // Fails once the prepare has been given up.
  std::function<absl::Status()> go_on;
};

// A transport over one link to each peer, for a back end whose memory the host can address.
// What an abandoned step left unsent is read during later waits, outside the back end's queue.
class LinkTransport : public Transport {
 public:
  LinkTransport(Backend& backend, size_t max_message_bytes);

  // A member without a link is silent.
  void AddLink(PeerId peer, std::unique_ptr<Link> link);
  std::unique_ptr<Link> TakeLink(PeerId peer);

  // Waits until Wake() is called, and returns false; or until a member opens `step`, if one is
  // given.
  bool Idle(std::optional<uint64_t> step);

  // For a transport that needs more than links. One thread calls these two while the steps go on.
  // Prepare() comes before Begin() and may wait for the other members. Tidy() gives up what former
  // epochs had, and what was prepared for one that has not begun.
  virtual absl::Status Prepare(const Gathering& /*gathering*/) { return absl::OkStatus(); }
  virtual void Tidy() {}

  // Any thread may call these five.
  virtual void TakeInvitation(uint64_t /*epoch*/, const std::string& /*invitation*/) {}
  void Wake() { doorbell_.Ring(); }
  virtual void AbandonEpochsBefore(uint64_t epoch);
  virtual WaitReport report() const;
  // Whether the step's thread has no use for its core just now.
  virtual bool core_is_free() const { return awaited_.load().has_value(); }

  void Begin(uint64_t epoch, absl::Span<const PeerId> members, int own_seat) override;
  absl::Status ExchangeHeaders(uint64_t step, absl::Span<std::byte> headers) override;
  void Send(const Stamp& stamp, DeviceRows<std::byte> rows, DeviceSpan<Extent> parts) override;
  void Receive(const Stamp& stamp, DeviceRows<std::byte> rows, DeviceSpan<Extent> room,
               DeviceSpan<Extent> received) override;

 protected:
  struct Connection {
    std::unique_ptr<Link> link;
    Inbound inbound;
  };
  struct Member {
    PeerId id;
    int seat;
    std::shared_ptr<Connection> connection;
  };

  static absl::Span<std::byte> RowsOf(const DeviceRows<std::byte>& rows, const Extent& extent);

  Backend& backend() const { return backend_; }
  uint64_t epoch() const { return epoch_; }
  int own_seat() const { return own_seat_; }
  const std::vector<Member>& peers() const { return peers_; }
  void SendTo(const Member& peer, const Stamp& stamp, Bytes payload);
  // Returns whether anything moved.
  bool Poll(const Member& peer);
  // ExchangeHeaders() for any stamp.
  absl::Status ShareWithAll(const Stamp& stamp, absl::Span<std::byte> parts);
  // Fails once the epoch is abandoned.
  absl::Status CheckLive() const;
  // Waits until all that is expected has come, and all that was sent has gone.
  absl::Status CompleteExchange();

 private:
  std::shared_ptr<Connection> ConnectionTo(PeerId peer);
  absl::Status ReceiveNow(const Stamp& stamp, DeviceRows<std::byte> rows, const Extent* room,
                          Extent* received);
  void WaitUntil(absl::FunctionRef<bool()> done);
  bool abandoned() const { return epoch_ < first_live_epoch_; }

  Backend& backend_;
  const size_t max_message_bytes_;
  // A send can outlast an abandoned step, and so the caller's copy of its header. By size, so
  // that none ever moves. Declared before the links, which may be sending one.
  std::map<size_t, std::vector<std::byte>> own_headers_;
  std::map<PeerId, std::shared_ptr<Connection>> connections_;
  uint64_t epoch_ = 0;
  int own_seat_ = 0;
  std::vector<Member> peers_;  // The other members.

  Doorbell doorbell_;
  std::atomic<uint64_t> first_live_epoch_ = 0;
  std::atomic<uint64_t> progress_ = 0;
  std::atomic<uint64_t> exchanges_ = 0;

  std::atomic<std::optional<PeerId>> awaited_{};
};

}  // namespace shoal
