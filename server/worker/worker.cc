#include "server/worker/worker.h"

#include <unistd.h>

#include <array>
#include <cstring>
#include <thread>

#include "absl/cleanup/cleanup.h"
#include "absl/log/log.h"
#include "absl/status/status_macros.h"
#include "absl/strings/str_cat.h"
#include "comm/nccl_transport.h"
#include "comm/ucx_factory.h"
#include "engine/self_check.h"
#include "engine/weights/sources.h"
#include "kernels/cpu/cpu_backend.h"
#include "proto/worker.grpc.pb.h"
#include "server/worker/channel.h"
#include "server/worker/host.h"
#include "server/worker/outbox.h"
#include "server/worker/stay.h"

namespace shoal {
namespace {

constexpr absl::Duration kRejoinDelay = absl::Milliseconds(500);

// The coordinator's checkpoint.
class RemoteWeights final : public WeightSource {
 public:
  RemoteWeights(wire::Group::Stub& group, const AdminAddress& address)
      : group_(group), address_(address) {}

  absl::Status Read(int weight, size_t offset, absl::Span<std::byte> out) const override {
    wire::WeightRange range;
    range.set_weight(weight);
    range.set_offset(offset);
    range.set_bytes(out.size());
    wire::WeightData reply;
    ABSL_RETURN_IF_ERROR(FromRpc(group_.ReadWeight(NewCall(address_).get(), range, &reply)));
    if (reply.data().size() != out.size()) return absl::DataLossError("a weight came short");
    std::memcpy(out.data(), reply.data().data(), out.size());
    return absl::OkStatus();
  }

 private:
  wire::Group::Stub& group_;
  const AdminAddress& address_;
};

// Whether trying again would only give the same answer.
bool IsRefusal(const absl::Status& status) {
  return absl::IsUnauthenticated(status) || absl::IsFailedPrecondition(status) ||
         absl::IsResourceExhausted(status) || absl::IsInvalidArgument(status) ||
         absl::IsUnimplemented(status) || absl::IsNotFound(status) || absl::IsOutOfRange(status);
}

class GroupWorker final : public Worker {
 public:
  explicit GroupWorker(WorkerOptions options) : options_(std::move(options)) {
    if (options_.threads == 0) options_.threads = UsableCores();
  }

  absl::Status Run() override {
    ABSL_RETURN_IF_ERROR(SurveyDevices());
    for (bool told = false;;) {
      welcomed_ = false;
      const absl::Status ended = JoinOnce();
      const absl::MutexLock lock(mutex_);
      if (ended.ok() || leaving_) return absl::OkStatus();
      const std::string problem =
          absl::StrCat(welcomed_ ? "lost the group at " : "cannot join the group at ",
                       options_.coordinator.target, ": ", ended.message());
      // A full group may still be counting this worker's former stay.
      const bool refused = IsRefusal(ended) && !(device_ && absl::IsResourceExhausted(ended));
      if (options_.launched_as || refused || broken_) return {ended.code(), problem};
      if (welcomed_ || !std::exchange(told, true)) LOG(WARNING) << problem << "; trying again";
      if (mutex_.AwaitWithTimeout(absl::Condition(&leaving_), kRejoinDelay))
        return absl::OkStatus();
    }
  }

  void Leave() override {
    const absl::MutexLock lock(mutex_);
    leaving_ = true;
  }

 private:
  using Stream = grpc::ClientReaderWriter<wire::FromWorker, wire::ToWorker>;

  absl::Status SurveyDevices() {
    const size_t asked = options_.memory_bytes;
    offer_.set_memory_bytes(asked > 0 ? asked : UsableMemory());
    for (const std::string& target : CpuTargets()) {
      if (options_.device != Device::kCuda) offer_.add_kernel_targets(target);
    }
    if (options_.device == Device::kCpu) return absl::OkStatus();
    const absl::StatusOr<std::vector<Accelerator>> gpus = FindAccelerators();
    if (!gpus.ok() && options_.device == Device::kAuto) WarnIfPassedOver(gpus.status());
    if (!gpus.ok()) return options_.device == Device::kAuto ? absl::OkStatus() : gpus.status();
    if (options_.gpu >= std::ssize(*gpus)) {
      return absl::NotFoundError(
          absl::StrCat("there is no --gpu ", options_.gpu, " among the ", gpus->size(), " here"));
    }
    const Accelerator& gpu = (*gpus)[options_.gpu];
    offer_.add_kernel_targets(gpu.target);
    offer_.set_gpu_memory_bytes(asked > 0
                                    ? asked
                                    : static_cast<size_t>(options_.gpu_memory_utilization *
                                                          static_cast<double>(gpu.memory_bytes)));
    return absl::OkStatus();
  }

  // Succeeds if the worker is dismissed.
  absl::Status JoinOnce() {
    ABSL_ASSIGN_OR_RETURN(const auto channel,
                          OpenChannel(options_.coordinator, /*probe=*/!options_.launched_as));
    wire::Group::Stub group(channel);
    const std::unique_ptr<grpc::ClientContext> call = NewCall(options_.coordinator);
    const std::unique_ptr<Stream> stream = group.Join(call.get());
    absl::Status status;
    wire::ToWorker first;
    if (stream->Write(Hello()) && stream->Read(&first)) {
      welcomed_ = true;
      status = Serve(first.welcome(), group, *call, *stream);
    }
    const absl::Status closed = FromRpc(stream->Finish());
    if (dismissed_) return absl::OkStatus();
    status.Update(closed);
    status.Update(absl::UnavailableError("the coordinator closed the connection"));
    return status;
  }

  wire::FromWorker Hello() const {
    wire::FromWorker message;
    wire::Hello& hello = *message.mutable_hello() = offer_;
    hello.set_build(kBuild);
    if (options_.launched_as) hello.set_launched_as(*options_.launched_as);
    hello.set_pid(getpid());
    std::array<char, 256> host{};
    gethostname(host.data(), host.size() - 1);
    hello.set_host(host.data());
    hello.set_locality(UcxLocality());

    hello.set_threads(options_.threads);
    hello.set_epoch(epoch_);
    if (device_ != nullptr) {
      *hello.mutable_recipe() = recipe_;
      AddIds(device_->model().experts().held(), *hello.mutable_experts());
    }
    return message;
  }

  absl::Status Serve(const wire::Welcome& welcome, wire::Group::Stub& group,
                     grpc::ClientContext& call, Stream& stream) {
    Outbox<wire::FromWorker> outbox(
        [&](const wire::FromWorker& message) { stream.Write(message); });
    const Reporter report = [&](wire::FromWorker message) { outbox.Send(std::move(message)); };
    std::unique_ptr<WeightSource> checkpoint;
    std::unique_ptr<Stay> stay;
    std::atomic<const Stay*> started = nullptr;
    std::jthread heart([&](const std::stop_token& stop) { Beat(stop, started, report); });
    const absl::Cleanup hang_up = [&] { call.TryCancel(); };

    SetResting(false);
    absl::Status status = Equip(welcome);
    if (status.ok() && static_cast<All2All>(welcome.all2all()) == All2All::kNccl) {
      status =
          StartNccl(device_->model().backend(), {welcome.loopback_only(), welcome.shares_gpu()});
    }
    if (!status.ok()) {
      // The coordinator's log is where an operator looks, and it would only see the worker go.
      wire::FromWorker failed;
      Encode(status, *failed.mutable_warmed());
      for (wire::ToWorker message; stream.Read(&message);) {
        if (message.has_warm()) report(failed);
      }
      return status;
    }
    const WeightTable& table = device_->model().weights();
    if (recipe_.dummy_weights()) {
      checkpoint = CreateDummyWeights(table);
    } else if (welcome.checkpoint().empty()) {
      checkpoint = std::make_unique<RemoteWeights>(group, options_.coordinator);
    } else {
      ABSL_ASSIGN_OR_RETURN(checkpoint, OpenCheckpointWeights(welcome.checkpoint(), table));
      if (checkpoint->identity() != recipe_.checkpoint_identity()) {
        // The files have been replaced. The coordinator still has the old ones open.
        checkpoint = std::make_unique<RemoteWeights>(group, options_.coordinator);
      }
    }
    stay = std::make_unique<Stay>(
        welcome, *device_, *checkpoint, report, [&](const absl::Status& why) {
          LOG(ERROR) << "worker " << welcome.id() << " cannot go on: " << why.message();
          // After an error of the device itself, only a new process can use it again.
          broken_ = absl::IsInternal(why);
          call.TryCancel();
        });
    started = stay.get();
    if (!options_.launched_as) LOG(INFO) << "connected as worker " << welcome.id();

    for (wire::ToWorker message; !dismissed_ && stream.Read(&message);) {
      dismissed_ = message.has_dismiss();
      epoch_ = std::max(epoch_, message.prepare().epoch());
      if (message.has_resting()) SetResting(message.resting());
      stay->Obey(message);
    }
    return absl::OkStatus();
  }

  // Keeps what is on the device if it is what the group uses.
  absl::Status Equip(const wire::Welcome& welcome) {
    if (device_ != nullptr && recipe_.SerializeAsString() == welcome.recipe().SerializeAsString()) {
      return absl::OkStatus();
    }
    device_.reset();
    recipe_ = welcome.recipe();
    const std::string& target = recipe_.kernel_target();
    if (NeedsAccelerator(target)) {
      ABSL_ASSIGN_OR_RETURN(const std::unique_ptr<Backend> tried,
                            CreateBackend(target, options_.gpu));
      ABSL_ASSIGN_OR_RETURN(const ModelSpec spec, SpecOf(recipe_));
      ABSL_RETURN_IF_ERROR(CheckAgainstCpu(*tried, spec));
    }
    ABSL_ASSIGN_OR_RETURN(std::unique_ptr<Backend> backend, CreateBackend(target, options_.gpu));
    ABSL_ASSIGN_OR_RETURN(std::unique_ptr<Model> model, CreateModel(recipe_, *backend));
    auto device = std::make_unique<DeviceState>(std::move(backend), std::move(model));
    ABSL_RETURN_IF_ERROR(device->Allocate(welcome.memory_bytes()));
    device_ = std::move(device);
    return absl::OkStatus();
  }

  void SetResting(bool resting) {
    const absl::MutexLock lock(mutex_);
    resting_ = resting;
  }

  void Beat(const std::stop_token& stop, const std::atomic<const Stay*>& stay,
            const Reporter& report) {
    const std::stop_callback wake(stop, [&] { const absl::MutexLock lock(mutex_); });
    bool asked = false;
    bool rested = false;
    const auto due = [&]() ABSL_NO_THREAD_SAFETY_ANALYSIS {
      return stop.stop_requested() || leaving_ != asked || resting_ != rested;
    };
    const absl::MutexLock lock(mutex_);
    while (!stop.stop_requested()) {
      wire::FromWorker message;
      if (std::exchange(asked, leaving_) != leaving_) {
        message.mutable_leave();
      } else if (stay != nullptr) {
        message = stay.load()->Heartbeat();
      } else {
        message.mutable_pulse();
      }
      report(std::move(message));
      rested = resting_;
      mutex_.AwaitWithTimeout(absl::Condition(&due),
                              rested ? kRestingPulseInterval : kPulseInterval);
    }
  }

  WorkerOptions options_;
  wire::Hello offer_;  // Its devices.
  std::atomic<bool> broken_ = false;
  wire::Recipe recipe_;
  std::unique_ptr<DeviceState> device_;
  Epoch epoch_ = 0;  // The highest that it has heard of.
  bool welcomed_ = false;
  bool dismissed_ = false;
  absl::Mutex mutex_;
  bool leaving_ ABSL_GUARDED_BY(mutex_) = false;
  bool resting_ ABSL_GUARDED_BY(mutex_) = false;
};

}  // namespace

std::unique_ptr<Worker> Worker::Create(WorkerOptions options) {
  return std::make_unique<GroupWorker>(std::move(options));
}

}  // namespace shoal
