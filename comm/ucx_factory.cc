#include "comm/ucx_factory.h"

#include <ucs/debug/debug.h>
#include <unistd.h>

#include <csignal>
#include <cstdlib>
#include <filesystem>
#include <fstream>

#include "absl/cleanup/cleanup.h"
#include "absl/status/status_macros.h"
#include "absl/strings/str_cat.h"
#include "comm/ucx_link.h"

namespace shoal {
namespace {

// Loading UCX makes SIGHUP turn on its debug log, in place of what the signal should do.
[[gnu::constructor]] void RestoreHangup() { ucs_debug_disable_signal(SIGHUP); }

class UcxLinkFactory final : public LinkFactory {
 public:
  explicit UcxLinkFactory(UcxOptions options) : options_(options) {}

  absl::StatusOr<std::unique_ptr<Link>> Open(bool near) override {
    Context& context = near ? near_ : far_;
    if (context == nullptr) {
      ABSL_ASSIGN_OR_RETURN(context, CreateContext(near));
    }
    return OpenUcxLink(context.get());
  }

 private:
  using Context = std::unique_ptr<ucp_context, decltype([](ucp_context_h c) { ucp_cleanup(c); })>;

  absl::StatusOr<Context> CreateContext(bool near) const {
    ucp_config_t* config = nullptr;
    ABSL_RETURN_IF_ERROR(CheckUcx(ucp_config_read(nullptr, nullptr, &config), "read its settings"));
    const absl::Cleanup release = [&] { ucp_config_release(config); };
    absl::Status status;
    const auto prefer = [&](const char* name, const absl::AlphaNum& value) {
      if (std::getenv(absl::StrCat("UCX_", name).c_str()) != nullptr) return;
      status.Update(CheckUcx(ucp_config_modify(config, name, absl::StrCat(value).c_str()),
                             absl::StrCat("set ", name)));
    };
    if (options_.gpu_memory) {
      prefer("TLS", near ? "mm,cuda_copy" : "^sm,self,cuda_ipc");
      // Without its hooks in CUDA, UCX would keep the registration of memory that has been freed.
      prefer("RCACHE_ENABLE", "n");
    } else {
      prefer("TLS", near ? "mm" : "^sm,self,cuda");
    }
    if (near || options_.loopback_only) prefer("NET_DEVICES", "lo");
    // Without this, an endpoint that handles errors would quietly use TCP instead.
    prefer("MM_ERROR_HANDLING", "y");
    prefer("MM_SEG_SIZE", kSharedSegmentBytes);
    prefer("MM_FIFO_SIZE", "128");
    prefer("MM_RX_BUFS_GROW", "144");
    prefer("TCP_TX_SEG_SIZE", kTcpSegmentBytes);
    prefer("TCP_RX_SEG_SIZE", kTcpSegmentBytes);
    // A link has one socket, so it has no use for eight such buffers.
    prefer("TCP_TX_BUFS_GROW", "1");
    prefer("TCP_RX_BUFS_GROW", "1");
    // Its probes would wake an idle group, and a link need not notice that its peer has gone.
    prefer("KEEPALIVE_INTERVAL", "inf");
    // Settings for a medium that is not in use are no mistake.
    prefer("WARN_INVALID_CONFIG", "n");
    ABSL_RETURN_IF_ERROR(status);

    const ucp_params_t params{
        .field_mask = UCP_PARAM_FIELD_FEATURES | UCP_PARAM_FIELD_MT_WORKERS_SHARED,
        .features = UCP_FEATURE_AM | UCP_FEATURE_WAKEUP,
        .mt_workers_shared = 1};
    ucp_context_h context = nullptr;
    ABSL_RETURN_IF_ERROR(CheckUcx(ucp_init(&params, config, &context), "start"));
    return Context(context);
  }

  const UcxOptions options_;
  Context near_;
  Context far_;
};

}  // namespace

std::string UcxLocality() {
  std::string locality;
  std::ifstream("/proc/sys/kernel/random/boot_id") >> locality;
  // Shared memory wakes its reader through a socket, so the network namespace counts too.
  for (const char* space : {"ipc", "pid", "net", "user"}) {
    std::error_code error;
    locality += std::filesystem::read_symlink(absl::StrCat("/proc/self/ns/", space), error);
  }
  return absl::StrCat(locality, geteuid());
}

std::unique_ptr<LinkFactory> CreateUcxLinkFactory(UcxOptions options) {
  return std::make_unique<UcxLinkFactory>(options);
}

}  // namespace shoal
