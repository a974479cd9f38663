#pragma once

#include <memory>
#include <string>

#include "comm/link.h"

namespace shoal {

// Equal for two processes exactly when their links can be near.
std::string UcxLocality();

struct UcxOptions {
  bool loopback_only = false;
  bool gpu_memory = false;  // Whether links can be given buffers there.
};

// UCX's own variables, such as UCX_TLS and UCX_NET_DEVICES, win over what is chosen here.
std::unique_ptr<LinkFactory> CreateUcxLinkFactory(UcxOptions options);

}  // namespace shoal
