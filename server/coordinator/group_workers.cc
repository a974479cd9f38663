// The group's dealings with its workers.
#include <algorithm>

#include "absl/algorithm/container.h"
#include "absl/hash/hash.h"
#include "absl/status/status_macros.h"
#include "absl/strings/str_cat.h"
#include "absl/time/clock.h"
#include "kernels/arithmetic.h"
#include "server/coordinator/group.h"
#include "server/worker/host.h"
#include "server/worker/wire.h"

namespace shoal {

absl::StatusOr<WorkerId> Group::Connect(wire::Hello hello, WorkerLine line) {
  std::optional<WorkerId> launched_as;
  if (hello.has_launched_as()) {
    launched_as = WorkerId{hello.launched_as()};
    hello.set_memory_bytes(budget_.local_memory());
    hello.set_threads(1);
  } else if (NeedsAccelerator(options_.kernel_target)) {
    hello.set_memory_bytes(hello.gpu_memory_bytes());
  }
  ABSL_ASSIGN_OR_RETURN(Candidate experts, Admit(hello));

  const absl::MutexLock lock(mutex_);
  if (stopping_ || !health_changed_)
    return absl::UnavailableError("the server is starting or stopping");
  const absl::StatusOr<WorkerId> joined =
      controller_.Join(launched_as, std::move(experts), hello.epoch(), SteadyNow());
  // A pod is replaced while it still hands over, so its successor must wait for the place.
  if (absl::IsResourceExhausted(joined.status()) && !options_.kubernetes_deployment.empty()) {
    return absl::UnavailableError(joined.status().message());
  }
  ABSL_ASSIGN_OR_RETURN(const WorkerId id, joined);
  wire::ToWorker message;
  wire::Welcome& welcome = *message.mutable_welcome();
  welcome.set_id(static_cast<int32_t>(id));
  *welcome.mutable_recipe() = checkpoint_.recipe();
  if (launched_as) welcome.set_checkpoint(options_.checkpoint.string());
  welcome.set_loopback_only(options_.admin.loopback);
  welcome.set_memory_bytes(hello.memory_bytes());
  welcome.set_all2all(static_cast<int32_t>(options_.all2all));
  welcome.set_gpudirect(options_.gpudirect);
  for (const auto& [other, connection] : connections_.all()) {
    if (gpus_.contains(id) && gpus_.contains(other) && gpus_[id] == gpus_[other]) {
      welcome.set_shares_gpu(true);
    }
  }
  welcome.set_spare_slots(budget_.spare_slots());
  welcome.set_least_kv_pages(budget_.least_kv_pages());
  welcome.mutable_share()->set_threads(hello.threads());
  welcome.mutable_share()->set_most_kv_pages(budget_.MostKvPages(/*local_workers=*/0));
  welcome.mutable_share()->set_most_idle_kv_pages(budget_.MostIdleKvPages(/*local_workers=*/0));
  line.send(message);
  connections_.Add(id, {std::move(line), std::move(hello), welcome.share()});
  ShareOutHost();
  Advance();
  return id;
}

absl::StatusOr<Candidate> Group::Admit(const wire::Hello& hello) const {
  const wire::Recipe& recipe = checkpoint_.recipe();
  if (hello.build() != kBuild) {
    return absl::FailedPreconditionError(
        absl::StrCat("the group runs Shoal ", kBuild, ", and this worker another version"));
  }
  if (!absl::c_linear_search(hello.kernel_targets(), recipe.kernel_target())) {
    return absl::FailedPreconditionError(
        absl::StrCat("this worker cannot run the group's kernel target, ", recipe.kernel_target(),
                     "; start the server with a --kernel-target that all workers have"));
  }
  Candidate experts{.spare_slots = budget_.spare_slots(),
                    .host = static_cast<int>(absl::HashOf(hello.host()))};
  ABSL_ASSIGN_OR_RETURN(experts.capacity, budget_.ExpertCapacity(hello.memory_bytes()));
  // Kubernetes shrinks to the lower bound without asking, so a bound that is too low must show now.
  const int needed = CeilDiv(options_.group.grid.size(), std::max(experts.capacity, 1));
  if (!options_.kubernetes_deployment.empty() && options_.group.min_workers < needed) {
    return absl::FailedPreconditionError(absl::StrCat(
        "the model needs ", needed, " workers with this much memory, but the replicas may fall to ",
        options_.group.min_workers));
  }
  if (hello.recipe().SerializeAsString() == recipe.SerializeAsString()) {
    experts.held = IdsFrom<ExpertId>(hello.experts());
  }
  const Holdings& held = experts.held;
  const ExpertId end{checkpoint_.model().experts().grid().size()};
  if (hello.epoch() > Epoch{1} << 62 ||
      std::ranges::adjacent_find(held, std::greater_equal()) != held.end() ||
      (!held.empty() && (held.front() < ExpertId{0} || held.back() >= end))) {
    return absl::InvalidArgumentError("the worker's account of its experts is malformed");
  }
  experts.held.resize(std::min<size_t>(held.size(), experts.capacity));
  return experts;
}

void Group::Receive(WorkerId from, wire::FromWorker message) {
  const absl::MutexLock lock(mutex_);
  if (connections_.Find(from) == nullptr) return;
  const absl::Time now = SteadyNow();
  if (const absl::Status status = Handle(from, message, now); !status.ok()) {
    controller_.Lose(from, Controller::Loss::kStopped, status.message(), now);
  }
  if (!message.has_pulse()) Advance();
}

absl::Status Group::Handle(WorkerId from, wire::FromWorker& message, absl::Time now) {
  Connections::Connection& connection = *connections_.Find(from);
  // A heartbeat's load may have been read before that of an update which was sent first.
  if (message.has_load() && message.load().version() > connection.load.version()) {
    const wire::Load before = std::exchange(connection.load, message.load());
    totals_.set_graph_captures(totals_.graph_captures() + connection.load.captures() -
                               before.captures());
    totals_.set_preemptions(totals_.preemptions() + connection.load.preemptions() -
                            before.preemptions());
  }
  if (message.has_step()) {
    ABSL_ASSIGN_OR_RETURN(const SharedStep step, steps_.Add(from, message.step(), now));
    if (step != nullptr) {
      controller_.Stepped(step, now);
      balance_log_.Record(step, controller_.balancer());
      step_log_.Record(*step);
    }
  }

  Ledger& ledger = controller_.ledger();
  switch (message.report_case()) {
    case wire::FromWorker::kPulse:
      connection.last_pulse = now;
      controller_.Hear(from, Decode(message.pulse()), now);
      break;
    case wire::FromWorker::kAddresses:
      connections_.PassOn(from, message.addresses());
      break;
    case wire::FromWorker::kInvitation:
      connections_.PassOn(message.invitation());
      break;
    case wire::FromWorker::kMedium:
      connection.media.insert(message.medium().substr(0, 32));
      break;
    case wire::FromWorker::kWarmed:
      controller_.Warmed(from, Decode(message.warmed()), now);
      break;
    case wire::FromWorker::kPrepared:
      controller_.Prepared(from, message.prepared().epoch(), Decode(message.prepared()), now);
      break;
    case wire::FromWorker::kSwitched:
      connection.commit_cpu_nanoseconds = message.switched().cpu_nanoseconds();
      controller_.Switched(from, message.switched().epoch());
      break;
    case wire::FromWorker::kLeave:
      controller_.AskToLeave(from, now);
      break;
    case wire::FromWorker::kUpdates:
      for (const absl::Time time = absl::Now();
           const wire::Update& update : message.updates().updates()) {
        ABSL_RETURN_IF_ERROR(log_.Append(from, Decode(update), time));
      }
      break;
    case wire::FromWorker::kExported:
      if (const auto to = ledger.Exported(from, Lease{message.exported().lease()})) {
        wire::ToWorker import;
        *import.mutable_import_kv() = message.exported();
        import.mutable_import_kv()->set_lease(static_cast<uint64_t>(to->lease));
        import.mutable_import_kv()->set_worker(static_cast<int32_t>(from));
        connections_.Send(to->worker, std::move(import));
      }
      break;
    case wire::FromWorker::kImported:
      ledger.Imported(from, Lease{message.imported().lease()}, message.imported().copied());
      break;
    case wire::FromWorker::kHello:
    case wire::FromWorker::REPORT_NOT_SET:
      return absl::DataLossError("it broke the protocol");
  }
  return absl::OkStatus();
}

void Group::Disconnect(WorkerId id) {
  const absl::MutexLock lock(mutex_);
  Connections::Connection* connection = connections_.Find(id);
  if (connection == nullptr) return;
  connection->line = {[](const wire::ToWorker&) {}, [] {}};
  if (connection->hello.has_launched_as()) {
    // Its exit follows at once, and says whether it crashed.
    launcher_.Kill(id);
    return;
  }
  controller_.Lose(id, Controller::Loss::kCrashed, "its connection closed", SteadyNow());
  Advance();
}

void Group::Exited(WorkerId id, bool crashed, const std::string& how) {
  const absl::MutexLock lock(mutex_);
  controller_.Lose(id, crashed ? Controller::Loss::kCrashed : Controller::Loss::kStopped, how,
                   SteadyNow());
  Advance();
}

}  // namespace shoal
