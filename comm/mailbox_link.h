#pragma once

#include <memory>
#include <string>

#include "comm/link.h"
#include "kernels/cuda/gpu.h"

namespace shoal {

// What a link may do with a GPU's memory.
struct GpuAccess {
  bool mapping = false;    // Let the peer map it, if the peer can.
  bool gpudirect = false;  // If not, let the network read and write it.
};

// A link with a pair of mailboxes for a GPU's kernels. If the two GPUs can map each other's memory,
// each writes straight into the other's. If not, it writes into a stand-in on its own host, which
// Poll() relays. The kernels cannot tell the difference.
class MailboxLink final : public Link {
 public:
  // A message has at most `message_bytes`.
  static absl::StatusOr<std::unique_ptr<Link>> Open(std::unique_ptr<Link> link, cuda::Gpu& gpu,
                                                    size_t message_bytes, GpuAccess access);

  // Once it is connected.
  bool relayed() const { return relayed_; }
  cuda::Correspondent correspondent() const;

  std::string address() const override;
  absl::Status Connect(std::string_view address) override;
  std::string medium() const override;
  void Send(Bytes label, Bytes payload) override { link_->Send(label, payload); }
  bool sending() const override;
  std::optional<Staging> staging() const override;
  void SendStaged(Bytes label, size_t bytes) override;
  bool Poll(absl::FunctionRef<void(const Fragment&)> receive) override;
  std::optional<int> Arm() override { return link_->Arm(); }

 private:
  struct Notice;
  // A mailbox and its message, which may be in memories of their own.
  struct Slot {
    cuda::Gpu::Memory words;
    cuda::Gpu::Memory message;

    cuda::Mailbox& mailbox() const { return *reinterpret_cast<cuda::Mailbox*>(words.get()); }
  };

  MailboxLink(std::unique_ptr<Link> link, cuda::Gpu& gpu, size_t message_bytes, bool gpudirect)
      : gpu_(gpu), message_bytes_(message_bytes), gpudirect_(gpudirect), link_(std::move(link)) {}

  static Slot SlotIn(const cuda::Gpu::Memory& memory);
  size_t slot_bytes() const { return sizeof(cuda::Mailbox) + message_bytes_; }
  Staging messages() const;
  absl::StatusOr<Slot> AllocateForRelay() const;
  absl::Status StartRelay();
  bool SendNotices();
  void Take(const Notice& notice);

  cuda::Gpu& gpu_;
  const size_t message_bytes_;
  const bool gpudirect_;
  std::string handle_;  // Empty if it offers no mapping.
  bool relayed_ = false;
  Slot own_;
  Slot theirs_;

  // What the peer has been told.
  uint64_t told_posted_ = 0;
  uint64_t told_taken_ = 0;
  uint32_t receipts_sent_ = 0;
  uint32_t last_receipt_ = 0;  // Of the peer's.

  const std::unique_ptr<Link> link_;  // Last, since it may be sending from a mailbox.
};

}  // namespace shoal
