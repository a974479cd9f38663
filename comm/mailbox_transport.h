#pragma once

#include <atomic>
#include <thread>
#include <vector>

#include "comm/link_transport.h"
#include "comm/mailbox_link.h"
#include "kernels/cuda/queue.h"

namespace shoal {

// A transport for a GPU, over MailboxLinks. Kernels send and receive, so a whole step can be a
// graph; they find the epoch, the step and the peers in device memory. Step headers go by the
// links.
//
// The links to peers whose memory cannot be mapped must be polled while kernels run. A relay thread
// has them to itself from OpenPass() to ClosePass().
class MailboxTransport final : public LinkTransport {
 public:
  MailboxTransport(Backend& backend, size_t max_message_bytes);
  ~MailboxTransport() override;

  void AbandonEpochsBefore(uint64_t epoch) override;
  WaitReport report() const override;
  bool core_is_free() const override { return true; }

  void Begin(uint64_t epoch, absl::Span<const PeerId> members, int own_seat) override;
  bool runs_ahead() const override { return relayed_.empty(); }
  void OpenPass(uint64_t step) override;
  absl::Status ClosePass(absl::Status finished) override;
  void Send(const Stamp& stamp, DeviceRows<std::byte> rows, DeviceSpan<Extent> parts) override;
  void Receive(const Stamp& stamp, DeviceRows<std::byte> rows, DeviceSpan<Extent> room,
               DeviceSpan<Extent> received) override;

 private:
  enum class Duty { kResting, kRelaying, kEnding, kGone };

  cuda::Exchange ExchangeOf(const Stamp& stamp, DeviceRows<std::byte> rows,
                            DeviceSpan<Extent> parts) const;
  int Blocks() const;
  void SeatPeers();
  void RunRelay();

  cuda::Queue& queue_;
  cuda::Noticeboard& board_;
  std::atomic<PeerId> by_seat_[cuda::kMostSeats] = {};

  bool seated_ = false;
  std::vector<const Member*> relayed_;
  std::atomic<Duty> duty_ = Duty::kResting;
  std::jthread relay_{[this] { RunRelay(); }};
};

}  // namespace shoal
