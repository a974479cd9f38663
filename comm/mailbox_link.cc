#include "comm/mailbox_link.h"

#include <atomic>
#include <utility>
#include <vector>

#include "absl/algorithm/container.h"
#include "absl/memory/memory.h"
#include "absl/status/status_macros.h"
#include "absl/strings/escaping.h"
#include "absl/strings/match.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "absl/strings/str_split.h"
#include "comm/inbound.h"

namespace shoal {
namespace {

constexpr char kWayRound[] = "--all2all-backend ucx shares no memory between GPUs";

}  // namespace

// Says that a word of the stand-in has changed. A label of this size is nothing else.
struct MailboxLink::Notice {
  enum class Word : uint32_t { kPosted, kTaken };

  uint64_t tag;
  Word word;
  uint32_t number;  // Of bytes that are posted, or of receipts so far.
};

absl::StatusOr<std::unique_ptr<Link>> MailboxLink::Open(std::unique_ptr<Link> link, cuda::Gpu& gpu,
                                                        size_t message_bytes, GpuAccess access) {
  static_assert(sizeof(Notice) != sizeof(MessageLabel));
  auto opened =
      absl::WrapUnique(new MailboxLink(std::move(link), gpu, message_bytes, access.gpudirect));
  if (access.mapping) {
    ABSL_ASSIGN_OR_RETURN(const cuda::Gpu::Shareable shared,
                          gpu.AllocateShareable(opened->slot_bytes()), _ << kWayRound);
    opened->own_ = SlotIn(shared.memory);
    opened->handle_ = absl::Base64Escape(shared.handle);
  }
  return opened;
}

MailboxLink::Slot MailboxLink::SlotIn(const cuda::Gpu::Memory& memory) {
  return {memory, {memory, memory.get() + sizeof(cuda::Mailbox)}};
}

cuda::Correspondent MailboxLink::correspondent() const {
  return {&own_.mailbox(), &theirs_.mailbox(), own_.message.get(), theirs_.message.get()};
}

std::string MailboxLink::address() const {
  return absl::StrCat(handle_, " ", gpu_.facts().id, " ",
                      absl::StrJoin(gpu_.facts().reachable, ","), " ", link_->address());
}

absl::Status MailboxLink::Connect(std::string_view address) {
  const std::vector<std::string_view> words = absl::StrSplit(address, absl::MaxSplits(' ', 3));
  std::string handle;
  if (words.size() != 4 || !absl::Base64Unescape(words[0], &handle)) {
    return absl::InvalidArgumentError("a peer's address is malformed");
  }
  // Both ends come to the same answer.
  relayed_ = handle_.empty() || handle.empty() ||
             !absl::c_linear_search(gpu_.facts().reachable, words[1]) ||
             !absl::StrContains(words[2], gpu_.facts().id);
  if (relayed_) {
    ABSL_RETURN_IF_ERROR(StartRelay());
  } else {
    ABSL_ASSIGN_OR_RETURN(const cuda::Gpu::Memory mapped, gpu_.OpenShared(handle, slot_bytes()),
                          _ << kWayRound);
    theirs_ = SlotIn(mapped);
  }
  return link_->Connect(words[3]);
}

absl::StatusOr<MailboxLink::Slot> MailboxLink::AllocateForRelay() const {
  ABSL_ASSIGN_OR_RETURN(const cuda::Gpu::Memory on_host,
                        gpu_.AllocateOnHost(gpudirect_ ? sizeof(cuda::Mailbox) : slot_bytes()));
  if (!gpudirect_) return SlotIn(on_host);
  ABSL_ASSIGN_OR_RETURN(const cuda::Gpu::Shareable on_gpu, gpu_.AllocateShareable(message_bytes_),
                        _ << "--gpudirect keeps two buffers of " << (message_bytes_ >> 20)
                          << " MiB for each peer, so lower --gpu-memory-utilization");
  return Slot{on_host, on_gpu.memory};
}

absl::Status MailboxLink::StartRelay() {
  if (gpudirect_ && !gpu_.facts().takes_network_writes)
    return absl::FailedPreconditionError("--gpudirect needs a GPU that has GPUDirect RDMA");
  ABSL_ASSIGN_OR_RETURN(own_, AllocateForRelay());
  ABSL_ASSIGN_OR_RETURN(theirs_, AllocateForRelay());
  return link_->Stage(messages(), gpudirect_ && !gpu_.facts().memory_is_hosts ? MemoryKind::kGpu
                                                                              : MemoryKind::kHost);
}

std::string MailboxLink::medium() const {
  return relayed_ ? link_->medium() + (gpudirect_ ? "+gpudirect" : "") : "cuda_ipc";
}

Staging MailboxLink::messages() const {
  return {{own_.message.get(), message_bytes_}, {theirs_.message.get(), message_bytes_}};
}

std::optional<Staging> MailboxLink::staging() const {
  if (relayed_ && !gpudirect_) return std::nullopt;
  return messages();
}

void MailboxLink::SendStaged(Bytes label, size_t bytes) {
  relayed_ ? link_->SendStaged(label, bytes) : link_->Send(label, {});
}

bool MailboxLink::sending() const {
  return link_->sending() ||
         (relayed_ && (std::atomic_ref(theirs_.mailbox().posted) != told_posted_ ||
                       std::atomic_ref(theirs_.mailbox().taken) != told_taken_));
}

bool MailboxLink::Poll(absl::FunctionRef<void(const Fragment&)> receive) {
  if (!relayed_) return link_->Poll(receive);
  const bool moved = link_->Poll([&](const Fragment& fragment) {
    const std::optional<Notice> notice = FromBytes<Notice>(fragment.label);
    notice ? Take(*notice) : receive(fragment);
  });
  return SendNotices() || moved;
}

bool MailboxLink::SendNotices() {
  cuda::Mailbox& stand_in = theirs_.mailbox();
  const uint64_t posted = std::atomic_ref(stand_in.posted);
  // What an abandoned step has left on its way must land before the next message.
  const bool posts = posted != told_posted_ && !link_->sending();
  if (posts) {
    told_posted_ = posted;
    const auto bytes = static_cast<uint32_t>(std::atomic_ref(stand_in.bytes));
    link_->SendStaged(BytesOf(Notice{posted, Notice::Word::kPosted, bytes}), bytes);
  }
  const uint64_t taken = std::atomic_ref(stand_in.taken);
  if (std::exchange(told_taken_, taken) == taken) return posts;
  link_->Send(BytesOf(Notice{taken, Notice::Word::kTaken, ++receipts_sent_}), {});
  return true;
}

void MailboxLink::Take(const Notice& notice) {
  cuda::Mailbox& mailbox = own_.mailbox();
  if (notice.word == Notice::Word::kPosted) {
    if (gpudirect_) gpu_.FlushNetworkWrites();
    std::atomic_ref(mailbox.bytes) = notice.number;
    std::atomic_ref(mailbox.posted) = notice.tag;
  } else if (static_cast<int32_t>(notice.number - last_receipt_) > 0) {  // Else it was overtaken.
    last_receipt_ = notice.number;
    std::atomic_ref(mailbox.taken) = notice.tag;
  }
}

}  // namespace shoal
