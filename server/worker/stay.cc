#include "server/worker/stay.h"

#include <algorithm>
#include <limits>

#include "comm/device_transport.h"
#include "comm/ucx_factory.h"
#include "server/worker/memory_split.h"
#include "server/worker/numa.h"

namespace shoal {

Stay::Stay(const wire::Welcome& welcome, DeviceState& device, const WeightSource& checkpoint,
           Reporter report, std::function<void(absl::Status)> fail)
    : welcome_(welcome),
      all2all_(static_cast<All2All>(welcome.all2all())),
      device_(device),
      report_(std::move(report)),
      expert_bytes_(device.model().experts().backed_bytes()),
      link_factory_(CreateUcxLinkFactory({welcome.loopback_only(), welcome.gpudirect()})),
      stepper_(device, all2all_, report_, std::move(fail)),
      mesh_(*link_factory_, device, MeshHooks()) {
  const auto resized = [this](size_t bytes, bool settled) {
    const size_t with_spares =
        WithSpareSlots(bytes, welcome_.spare_slots(), device_.model().experts());
    OnStepThread([=, this] {
      expert_bytes_ = settled ? with_spares : std::max(expert_bytes_, bytes);
      LimitKv();
    });
  };
  preparer_.emplace(Preparer::Parts{WorkerId{welcome.id()}, device, checkpoint, mesh_, stepper_,
                                    report_, resized});
  OnStepThread([this] { ApplyShare(welcome_.share()); });
}

Stay::~Stay() {
  stepper_.Halt(std::numeric_limits<Epoch>::max());
  preparer_.reset();
  stepper_.Stop();
}

GpuAccess Stay::AccessFor(bool near) const {
  return {near && all2all_ == All2All::kAuto, welcome_.gpudirect()};
}

Mesh::Hooks Stay::MeshHooks() {
  const auto for_tokens = [this](std::unique_ptr<Link> link,
                                 bool near) -> absl::StatusOr<std::unique_ptr<Link>> {
    if (all2all_ == All2All::kNccl) return link;
    const Model& model = device_.model();
    return FitLink(std::move(link), model.backend(), model.max_message_bytes(), AccessFor(near));
  };
  const auto for_blobs = [this](std::unique_ptr<Link> link,
                                bool near) -> absl::StatusOr<std::unique_ptr<Link>> {
    const GpuAccess access = AccessFor(near);
    if (!access.mapping && !access.gpudirect) return link;
    return FitLink(std::move(link), device_.model().backend(), BlobExchange::kStagingBytes, access);
  };
  const auto opened = [this](PeerId peer, const LinkAddresses& addresses) {
    wire::FromWorker message;
    message.mutable_addresses()->set_peer(static_cast<int32_t>(peer));
    message.mutable_addresses()->set_tokens(addresses.tokens);
    message.mutable_addresses()->set_blobs(addresses.blobs);
    report_(std::move(message));
  };
  const auto connected = [this](PeerId peer, std::unique_ptr<Link> link) {
    wire::FromWorker message;
    message.set_medium(all2all_ == All2All::kNccl ? "nccl" : link->medium());
    report_(std::move(message));
    OnStepThread([this, peer, link = std::move(link)]() mutable {
      if (mesh_.Knows(peer)) stepper_.transport().AddLink(peer, std::move(link));
    });
  };
  return {for_tokens, for_blobs, opened, connected, [this] { return stepper_.core_is_free(); }};
}

void Stay::Obey(const wire::ToWorker& message) {
  switch (message.command_case()) {
    case wire::ToWorker::kShare:
      return OnStepThread([this, share = message.share()] { ApplyShare(share); });
    case wire::ToWorker::kMeet:
      return mesh_.Meet(PeerId{message.meet().peer()}, message.meet().near());
    case wire::ToWorker::kAddresses:
      return mesh_.Connect(PeerId{message.addresses().peer()},
                           {message.addresses().tokens(), message.addresses().blobs()});
    case wire::ToWorker::kForget:
      mesh_.Forget(PeerId{message.forget()});
      return OnStepThread([this, peer = PeerId{message.forget()}] {
        mesh_.Discard(stepper_.transport().TakeLink(peer));
      });
    case wire::ToWorker::kWarm:
      return preparer_->Warm(IdsFrom<WorkerId>(message.warm().sources()));
    case wire::ToWorker::kPrepare:
      return preparer_->Prepare(Decode(message.prepare()));
    case wire::ToWorker::kInvitation:
      return stepper_.transport().TakeInvitation(message.invitation().epoch(),
                                                 message.invitation().content());
    case wire::ToWorker::kCommit:
      return OnStepThread([this, epoch = message.commit()] { stepper_.Commit(epoch); });
    case wire::ToWorker::kKeep:
      return preparer_->Keep(IdsFrom<ExpertId>(message.keep().experts()));
    case wire::ToWorker::kHalt:
      preparer_->Interrupt();
      return stepper_.Halt(message.halt());
    case wire::ToWorker::kStart:
      return Start(message.start());
    case wire::ToWorker::kVocabulary:
      return grammars_.SetVocabulary(message.vocabulary());
    case wire::ToWorker::kGrammar:
      return grammars_.Add(message.grammar());
    case wire::ToWorker::kCancel:
      return OnStepThread([this, id = SequenceId{message.cancel()}] { Cancel(id); });
    case wire::ToWorker::kExportKv:
      return OnStepThread([this, id = SequenceId{message.export_kv()}] { Export(id); });
    case wire::ToWorker::kImportKv:
      return OnStepThread([this, kv = message.import_kv()] { Import(kv); });
    case wire::ToWorker::kWelcome:
    case wire::ToWorker::kResting:
    case wire::ToWorker::kDismiss:
    case wire::ToWorker::COMMAND_NOT_SET:
      return;
  }
}

void Stay::Start(const wire::Start& start) {
  if (!start.has_grammar()) {
    return OnStepThread([this, request = Decode(start)]() mutable {
      stepper_.engine().scheduler().Add(std::move(request));
    });
  }
  OnStepThread([this, id = SequenceId{start.lease()}] { awaiting_grammar_.insert(id); });
  grammars_.Attach(start.grammar(), Decode(start), [this](Request request) {
    OnStepThread([this, request = std::move(request)]() mutable {
      if (awaiting_grammar_.erase(request.id) == 0) return;
      stepper_.engine().scheduler().Add(std::move(request));
    });
  });
}

void Stay::ApplyShare(const wire::Share& share) {
  if (!std::ranges::equal(share.cpus(), share_.cpus())) RunOnlyOn(share.cpus());
  device_.model().backend().SetThreads(share.threads());
  share_ = share;
  LimitKv();
}

void Stay::LimitKv() {
  const int pages =
      KvPagesBeside(expert_bytes_, device_.model().footprint(), welcome_.memory_bytes(),
                    welcome_.least_kv_pages(), share_.most_kv_pages());
  stepper_.engine().scheduler().LimitPages(pages, share_.most_idle_kv_pages());
}

void Stay::Cancel(SequenceId id) {
  awaiting_grammar_.erase(id);
  // Its pages may be reused only once nothing writes to them.
  if (const auto import = imports_.extract(id)) mesh_.CancelCopy(import.mapped());
  stepper_.engine().scheduler().Cancel(id);
}

void Stay::Export(SequenceId id) {
  const CachedPrefix prefix = stepper_.engine().scheduler().Export(id);
  wire::FromWorker message;
  message.mutable_exported()->set_lease(static_cast<uint64_t>(id));
  message.mutable_exported()->set_tokens(prefix.tokens);
  AddIds(prefix.pages, *message.mutable_exported()->mutable_pages());
  report_(std::move(message));
}

void Stay::Import(const wire::Kv& kv) {
  const SequenceId id{kv.lease()};
  const bool well_formed =
      kv.tokens() >= 0 && kv.tokens() <= device_.model().spec().max_positions &&
      kv.pages_size() == stepper_.engine().scheduler().PagesOfExport(kv.tokens());
  const std::optional<std::vector<PageId>> pages =
      well_formed ? stepper_.engine().scheduler().Import(id, kv.tokens()) : std::nullopt;
  if (!pages) return EndImport(id, /*copied=*/false);
  std::vector<BlobCopy> copies;
  copies.reserve(pages->size());
  for (int index = 0; index < kv.pages_size(); ++index) {
    copies.push_back({PeerId{kv.worker()}, NameOf(BlobKind::kPage, kv.pages(index)),
                      NameOf(BlobKind::kPage, (*pages)[index]), 0, device_.pages().page_bytes()});
  }
  imports_[id] =
      mesh_.Copy(std::move(copies), /*urgent=*/true, [=, this](const absl::Status& status) {
        OnStepThread([this, id, copied = status.ok()] { EndImport(id, copied); });
      });
}

void Stay::EndImport(SequenceId id, bool copied) {
  imports_.erase(id);
  if (!copied) stepper_.engine().scheduler().Cancel(id);
  wire::FromWorker message;
  message.mutable_imported()->set_lease(static_cast<uint64_t>(id));
  message.mutable_imported()->set_copied(copied);
  report_(std::move(message));
}

}  // namespace shoal
