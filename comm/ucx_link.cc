#include "comm/ucx_link.h"

#include <algorithm>
#include <cstring>
#include <vector>

#include "absl/status/status_macros.h"
#include "absl/strings/str_cat.h"
#include "comm/fragment_header.h"

namespace shoal {
namespace {

constexpr size_t kHeadersBytes = 256;  // UCX's and ours, in a segment.

enum MessageId : uint8_t { kFragment, kStaged };

// Each link has a ucp_worker of its own. On shared memory all senders to a worker share one queue,
// and one that died while writing to it would block the rest.
class UcxLink final : public Link {
 public:
  static absl::StatusOr<std::unique_ptr<Link>> Open(ucp_context_h context) {
    auto link = std::make_unique<UcxLink>();
    link->context_ = context;
    const ucp_worker_params_t params{.field_mask = UCP_WORKER_PARAM_FIELD_THREAD_MODE,
                                     .thread_mode = UCS_THREAD_MODE_SERIALIZED};
    ABSL_RETURN_IF_ERROR(
        CheckUcx(ucp_worker_create(context, &params, &link->worker_), "make a link"));
    ABSL_RETURN_IF_ERROR(link->Handle<&UcxLink::OnFragment>(kFragment));
    ABSL_RETURN_IF_ERROR(link->Handle<&UcxLink::OnStaged>(kStaged));
    ABSL_RETURN_IF_ERROR(CheckUcx(ucp_worker_get_efd(link->worker_, &link->descriptor_), "sleep"));
    ucp_worker_attr_t attributes{.field_mask = UCP_WORKER_ATTR_FIELD_ADDRESS};
    ABSL_RETURN_IF_ERROR(
        CheckUcx(ucp_worker_query(link->worker_, &attributes), "find its address"));
    link->address_.assign(reinterpret_cast<char*>(attributes.address), attributes.address_length);
    ucp_worker_release_address(link->worker_, attributes.address);
    return link;
  }

  ~UcxLink() override {
    if (endpoint_ != nullptr) {
      const ucp_request_param_t params{.op_attr_mask = UCP_OP_ATTR_FIELD_FLAGS,
                                       .flags = UCP_EP_CLOSE_FLAG_FORCE};
      void* request = ucp_ep_close_nbx(endpoint_, &params);
      if (UCS_PTR_IS_PTR(request)) {
        while (ucp_request_check_status(request) == UCS_INPROGRESS) ucp_worker_progress(worker_);
        ucp_request_free(request);
      }
    }
    if (worker_ != nullptr) ucp_worker_destroy(worker_);
    for (const Registered& buffer : {own_, theirs_}) {
      if (buffer.handle != nullptr) ucp_mem_unmap(context_, buffer.handle);
    }
  }

  std::string address() const override { return address_; }

  absl::Status Connect(std::string_view address) override {
    const ucp_ep_params_t params{
        .field_mask = UCP_EP_PARAM_FIELD_REMOTE_ADDRESS | UCP_EP_PARAM_FIELD_ERR_HANDLING_MODE |
                      UCP_EP_PARAM_FIELD_ERR_HANDLER,
        .address = reinterpret_cast<const ucp_address_t*>(address.data()),
        .err_mode = UCP_ERR_HANDLING_MODE_PEER,
        .err_handler = {
            [](void* link, ucp_ep_h, ucs_status_t) { static_cast<UcxLink*>(link)->broken_ = true; },
            this}};
    ABSL_RETURN_IF_ERROR(CheckUcx(ucp_ep_create(worker_, &params, &endpoint_), "reach a peer"));
    fragment_bytes_ = (medium() == "tcp" ? kTcpSegmentBytes : kSharedSegmentBytes) - kHeadersBytes;
    return absl::OkStatus();
  }

  std::string medium() const override {
    ucp_transport_entry_t first{};
    ucp_ep_attr_t attributes{.field_mask = UCP_EP_ATTR_FIELD_TRANSPORTS};
    attributes.transports = {&first, 1, sizeof(first)};
    if (endpoint_ == nullptr || ucp_ep_query(endpoint_, &attributes) != UCS_OK) return "";
    return first.transport_name == nullptr ? "" : first.transport_name;
  }

  void Send(Bytes label, Bytes payload) override {
    size_t offset = 0;
    do {
      const Bytes data = payload.subspan(offset, fragment_bytes_);
      Post(kFragment, {offset, payload.size()}, label, data,
           {.op_attr_mask = UCP_OP_ATTR_FIELD_MEMORY_TYPE,
            .flags = UCP_AM_SEND_FLAG_EAGER,
            .memory_type = UCS_MEMORY_TYPE_HOST});
      offset += data.size();
    } while (offset < payload.size());
  }

  bool sending() const override { return unsent_ > 0; }

  absl::Status Stage(const Staging& buffers, MemoryKind kind) override {
    memory_type_ = kind == MemoryKind::kGpu ? UCS_MEMORY_TYPE_CUDA : UCS_MEMORY_TYPE_HOST;
    ucp_context_attr_t known{.field_mask = UCP_ATTR_FIELD_MEMORY_TYPES};
    ABSL_RETURN_IF_ERROR(CheckUcx(ucp_context_query(context_, &known), "describe itself"));
    if ((known.memory_types >> memory_type_ & 1) == 0) {
      return absl::FailedPreconditionError(
          "UCX cannot use a GPU's memory: UCX_TLS leaves out cuda_copy, or libuct_cuda.so does "
          "not load");
    }
    ABSL_RETURN_IF_ERROR(Register(buffers.own, own_));
    return Register(buffers.theirs, theirs_);
  }

  // UCX knows from what size a rendezvous pays, in which a network may copy from buffer to buffer.
  // Without one the receiver copies, which it cannot do into a GPU.
  void SendStaged(Bytes label, size_t bytes) override {
    ++staged_sent_;
    ucp_request_param_t params = ParamsOf(theirs_);
    if (memory_type_ != UCS_MEMORY_TYPE_HOST && bytes > 0) params.flags = UCP_AM_SEND_FLAG_RNDV;
    Post(kStaged, {staged_sent_, staged_sent_}, label, theirs_.bytes.first(bytes), params);
  }

  bool Poll(absl::FunctionRef<void(const Fragment&)> receive) override {
    receive_ = &receive;
    const bool moved = ucp_worker_progress(worker_) > 0;
    receive_ = nullptr;
    return moved;
  }

  std::optional<int> Arm() override {
    if (ucp_worker_arm(worker_) != UCS_OK) return std::nullopt;
    return descriptor_;
  }

 private:
  struct Registered {
    absl::Span<std::byte> bytes;
    ucp_mem_h handle = nullptr;
  };
  struct Arrival {
    Bytes header;
    void* data;  // Or what stands for it in a rendezvous.
    size_t size;
    bool rendezvous;
  };

  template <void (UcxLink::*kHandler)(const Arrival&)>
  absl::Status Handle(MessageId id) {
    const ucp_am_handler_param_t handler{
        .field_mask = UCP_AM_HANDLER_PARAM_FIELD_ID | UCP_AM_HANDLER_PARAM_FIELD_CB |
                      UCP_AM_HANDLER_PARAM_FIELD_ARG,
        .id = id,
        .cb =
            [](void* own, const void* header, size_t header_size, void* data, size_t size,
               const ucp_am_recv_param_t* params) {
              auto* const link = static_cast<UcxLink*>(own);
              if (link->receive_ == nullptr) return UCS_OK;
              (link->*kHandler)({{static_cast<const std::byte*>(header), header_size},
                                 data,
                                 size,
                                 (params->recv_attr & UCP_AM_RECV_ATTR_FLAG_RNDV) != 0});
              return UCS_OK;
            },
        .arg = this};
    return CheckUcx(ucp_worker_set_am_recv_handler(worker_, &handler), "receive");
  }

  absl::Status Register(absl::Span<std::byte> bytes, Registered& buffer) const {
    const ucp_mem_map_params_t params{.field_mask = UCP_MEM_MAP_PARAM_FIELD_ADDRESS |
                                                    UCP_MEM_MAP_PARAM_FIELD_LENGTH |
                                                    UCP_MEM_MAP_PARAM_FIELD_MEMORY_TYPE,
                                      .address = bytes.data(),
                                      .length = bytes.size(),
                                      .memory_type = memory_type_};
    buffer.bytes = bytes;
    return CheckUcx(ucp_mem_map(context_, &params, &buffer.handle), "register a buffer");
  }

  ucp_request_param_t ParamsOf(const Registered& buffer) const {
    return {.op_attr_mask = UCP_OP_ATTR_FIELD_MEMORY_TYPE | UCP_OP_ATTR_FIELD_MEMH,
            .memory_type = memory_type_,
            .memh = buffer.handle};
  }

  void Post(MessageId id, FragmentHeader header, Bytes label, Bytes data,
            ucp_request_param_t params) {
    if (broken_) return;
    std::ranges::copy(label, header.label.begin());
    params.op_attr_mask |=
        UCP_OP_ATTR_FIELD_FLAGS | UCP_OP_ATTR_FIELD_CALLBACK | UCP_OP_ATTR_FIELD_USER_DATA;
    params.flags |= UCP_AM_SEND_FLAG_COPY_HEADER;
    params.user_data = this;
    params.cb.send = [](void* request, ucs_status_t /*status*/, void* link) {
      --static_cast<UcxLink*>(link)->unsent_;
      ucp_request_free(request);
    };
    void* request = ucp_am_send_nbx(endpoint_, id, &header, kLabelOffset + label.size(),
                                    data.data(), data.size(), &params);
    if (UCS_PTR_IS_ERR(request)) broken_ = true;
    if (UCS_PTR_IS_PTR(request)) ++unsent_;
  }

  void OnFragment(const Arrival& arrival) {
    if (arrival.rendezvous) return;
    const std::optional<Fragment> fragment =
        ParseFragment(arrival.header, {static_cast<const std::byte*>(arrival.data), arrival.size});
    if (fragment) (*receive_)(*fragment);
  }

  // Its header has a serial number for an offset.
  void OnStaged(const Arrival& arrival) {
    const std::optional<Fragment> header = ParseFragment(arrival.header, {});
    if (!header || header->offset <= staged_received_ || arrival.size > own_.bytes.size()) return;
    staged_received_ = header->offset;
    staged_label_.assign(header->label.begin(), header->label.end());
    ++unfetched_;
    if (arrival.size == 0) return OnFetched(UCS_OK);
    if (!arrival.rendezvous) {
      if (memory_type_ != UCS_MEMORY_TYPE_HOST) return OnFetched(UCS_ERR_INVALID_PARAM);
      std::memcpy(own_.bytes.data(), arrival.data, arrival.size);
      return OnFetched(UCS_OK);
    }
    ucp_request_param_t params = ParamsOf(own_);
    params.op_attr_mask |= UCP_OP_ATTR_FIELD_CALLBACK | UCP_OP_ATTR_FIELD_USER_DATA;
    params.user_data = this;
    params.cb.recv_am = [](void* request, ucs_status_t status, size_t /*size*/, void* link) {
      static_cast<UcxLink*>(link)->OnFetched(status);
      ucp_request_free(request);
    };
    void* request =
        ucp_am_recv_data_nbx(worker_, arrival.data, own_.bytes.data(), arrival.size, &params);
    if (!UCS_PTR_IS_PTR(request)) OnFetched(UCS_PTR_STATUS(request));
  }

  void OnFetched(ucs_status_t status) {
    broken_ |= status != UCS_OK;
    if (--unfetched_ == 0 && !broken_ && receive_ != nullptr) (*receive_)({.label = staged_label_});
  }

  ucp_context_h context_ = nullptr;
  ucp_worker_h worker_ = nullptr;
  ucp_ep_h endpoint_ = nullptr;
  int descriptor_ = -1;
  std::string address_;
  size_t fragment_bytes_ = 0;
  int unsent_ = 0;
  bool broken_ = false;
  const absl::FunctionRef<void(const Fragment&)>* receive_ = nullptr;

  ucs_memory_type_t memory_type_ = UCS_MEMORY_TYPE_HOST;
  Registered own_;
  Registered theirs_;
  uint64_t staged_sent_ = 0;
  uint64_t staged_received_ = 0;
  std::vector<std::byte> staged_label_;
  int unfetched_ = 0;
};

}  // namespace

absl::Status CheckUcx(ucs_status_t status, std::string_view doing) {
  if (status == UCS_OK) return absl::OkStatus();
  return absl::UnavailableError(
      absl::StrCat("UCX cannot ", doing, ": ", ucs_status_string(status)));
}

absl::StatusOr<std::unique_ptr<Link>> OpenUcxLink(ucp_context_h context) {
  return UcxLink::Open(context);
}

}  // namespace shoal
