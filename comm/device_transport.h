// The transport and the links that suit a back end.
#pragma once

#include <memory>

#include "comm/link_transport.h"
#include "comm/mailbox_link.h"

namespace shoal {

// How GPUs send tokens: through each other's memory where they can, only over links, or by NCCL.
enum class All2All { kAuto, kUcx, kNccl };

// Fails if it needs a library that is not on this host.
absl::Status CheckAvailable(All2All all2all);

// For All2All::kNccl, StartNccl() must have succeeded.
std::unique_ptr<LinkTransport> CreateTransport(Backend& backend, size_t max_message_bytes,
                                               All2All all2all = All2All::kAuto);

// Makes a link that is not yet connected fit for that transport, unless it is NCCL's.
absl::StatusOr<std::unique_ptr<Link>> FitLink(std::unique_ptr<Link> link, Backend& backend,
                                              size_t max_message_bytes, GpuAccess access);

}  // namespace shoal
