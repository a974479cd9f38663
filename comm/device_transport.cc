#include "comm/device_transport.h"

#include "comm/mailbox_transport.h"
#include "comm/nccl_transport.h"
#include "kernels/cuda/communicator.h"

namespace shoal {

absl::Status CheckAvailable(All2All all2all) {
  return all2all == All2All::kNccl ? cuda::FindNccl() : absl::OkStatus();
}

std::unique_ptr<LinkTransport> CreateTransport(Backend& backend, size_t max_message_bytes,
                                               All2All all2all) {
  if (backend.cuda_queue() == nullptr)
    return std::make_unique<LinkTransport>(backend, max_message_bytes);
  if (all2all == All2All::kNccl) return std::make_unique<NcclTransport>(backend, max_message_bytes);
  return std::make_unique<MailboxTransport>(backend, max_message_bytes);
}

absl::StatusOr<std::unique_ptr<Link>> FitLink(std::unique_ptr<Link> link, Backend& backend,
                                              size_t max_message_bytes, GpuAccess access) {
  if (backend.cuda_queue() == nullptr) return link;
  return MailboxLink::Open(std::move(link), backend.cuda_queue()->gpu(), max_message_bytes, access);
}

}  // namespace shoal
