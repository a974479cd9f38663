#include "comm/mailbox_transport.h"

#include <algorithm>
#include <chrono>

#include "kernels/spin.h"

namespace shoal {
namespace {

constexpr int kCopyingBlocks = 32;

// The lanes that kernels use are not 0, so neither is a tag.
uint32_t TagOf(const Stamp& stamp) {
  return stamp.layer << 20 | stamp.round << 4 | static_cast<int>(stamp.lane);
}

// For a word that a kernel uses at the same time.
std::atomic_ref<uint64_t> Word(uint64_t& word) { return std::atomic_ref(word); }

}  // namespace

MailboxTransport::MailboxTransport(Backend& backend, size_t max_message_bytes)
    : LinkTransport(backend, max_message_bytes),
      queue_(*backend.cuda_queue()),
      board_(queue_.on_host().board) {
  board_ = {};
}

MailboxTransport::~MailboxTransport() {
  duty_ = Duty::kGone;
  duty_.notify_one();
}

void MailboxTransport::AbandonEpochsBefore(uint64_t epoch) {
  LinkTransport::AbandonEpochsBefore(epoch);
  Word(board_.first_live_epoch) = epoch;
}

WaitReport MailboxTransport::report() const {
  WaitReport report = LinkTransport::report();
  report.exchanges = Word(board_.position);
  report.progress += report.exchanges;
  if (const uint64_t seat = Word(board_.awaited_seat); seat > 0)
    report.awaited = by_seat_[seat - 1];
  return report;
}

void MailboxTransport::Begin(uint64_t epoch, absl::Span<const PeerId> members, int own_seat) {
  LinkTransport::Begin(epoch, members, own_seat);
  Word(board_.position) = 0;
  relayed_.clear();
  seated_ = false;
}

// Every member has sent a header of this epoch, so it has a link and has left the epoch before.
void MailboxTransport::SeatPeers() {
  std::vector<cuda::Correspondent> seats(peers().size() + 1);
  for (const Member& peer : peers()) {
    const auto& link = dynamic_cast<const MailboxLink&>(*peer.connection->link);
    seats[peer.seat] = link.correspondent();
    by_seat_[peer.seat] = peer.id;
    if (link.relayed()) relayed_.push_back(&peer);
  }
  queue_.EnqueueCopy(queue_.on_device()->seats, seats.data(), seats.size() * sizeof(seats[0]));
}

void MailboxTransport::OpenPass(uint64_t step) {
  if (peers().empty()) return;
  if (!std::exchange(seated_, true)) SeatPeers();
  // What is left in a mailbox, of any epoch, must not look like a message of this step.
  const uint64_t tag = (RandomBits(0, epoch()) + step) << 32;
  const cuda::StepCard card{
      epoch(), step, tag, {own_seat(), static_cast<int32_t>(peers().size()) + 1}};
  queue_.EnqueueCopy(&queue_.on_device()->card, &card, sizeof(card));
  if (relayed_.empty()) return;
  duty_ = Duty::kRelaying;
  duty_.notify_one();
}

absl::Status MailboxTransport::ClosePass(absl::Status finished) {
  Word(board_.awaited_seat) = 0;
  if (relayed_.empty()) return finished;
  duty_ = Duty::kEnding;
  while (!SpinUntil(std::chrono::seconds(1), [&] { return duty_ == Duty::kResting; })) {
  }
  // No kernel waits for its last message to leave.
  return finished.ok() ? CompleteExchange() : finished;
}

cuda::Exchange MailboxTransport::ExchangeOf(const Stamp& stamp, DeviceRows<std::byte> rows,
                                            DeviceSpan<Extent> parts) const {
  cuda::Queue::OnDevice* const device = queue_.on_device();
  return {TagOf(stamp),  rows,          parts.address(), nullptr,
          &device->card, device->seats, &board_,         &device->fault};
}

int MailboxTransport::Blocks() const {
  return std::min(kCopyingBlocks, queue_.gpu().facts().processors);
}

void MailboxTransport::Send(const Stamp& stamp, DeviceRows<std::byte> rows,
                            DeviceSpan<Extent> parts) {
  queue_.Enqueue(cuda::LaunchOf(cuda::PostMessages{ExchangeOf(stamp, rows, parts)}, Blocks()));
}

void MailboxTransport::Receive(const Stamp& stamp, DeviceRows<std::byte> rows,
                               DeviceSpan<Extent> room, DeviceSpan<Extent> received) {
  cuda::CollectMessages kernel{ExchangeOf(stamp, rows, room)};
  kernel.exchange.received = received.address();
  queue_.Enqueue(cuda::LaunchOf(kernel, Blocks(), cuda::kMostSeats * sizeof(uint64_t)));
}

void MailboxTransport::RunRelay() {
  pthread_setname_np(pthread_self(), "shoal-relay");
  for (duty_.wait(Duty::kResting); duty_ != Duty::kGone; duty_.wait(Duty::kResting)) {
    while (duty_ == Duty::kRelaying) {
      SpinUntil(std::chrono::seconds(1), [&] {
        bool moved = false;
        for (const Member* peer : relayed_) moved |= Poll(*peer);
        return moved || duty_ != Duty::kRelaying;
      });
    }
    duty_ = Duty::kResting;
  }
}

}  // namespace shoal
