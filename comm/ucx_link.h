#pragma once

#include <ucp/api/ucp.h>

#include <memory>
#include <string_view>

#include "comm/link.h"

namespace shoal {

// What UCX must be set to send in one piece. Each fragment fits one, so that it never allocates to
// put a fragment together. Over TCP each costs a system call.
inline constexpr size_t kSharedSegmentBytes = 16640;
inline constexpr size_t kTcpSegmentBytes = 262400;

absl::Status CheckUcx(ucs_status_t status, std::string_view doing);

absl::StatusOr<std::unique_ptr<Link>> OpenUcxLink(ucp_context_h context);

}  // namespace shoal
