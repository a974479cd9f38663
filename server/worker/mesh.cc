#include "server/worker/mesh.h"

#include <algorithm>

#include "absl/status/status_macros.h"
#include "absl/strings/str_cat.h"
#include "server/worker/copy_pace.h"
#include "server/worker/host.h"

namespace shoal {

Mesh::Mesh(LinkFactory& factory, BlobStore& store, Hooks hooks)
    : factory_(factory), hooks_(std::move(hooks)), exchange_(store), thread_([this] { Run(); }) {}

Mesh::~Mesh() {
  mailbox_.Post([this] { stopping_ = true; });
}

void Mesh::Meet(PeerId peer, bool near) {
  {
    const absl::MutexLock lock(mutex_);
    states_[peer] = std::nullopt;
  }
  mailbox_.Post([=, this] {
    if (const absl::Status status = Open(peer, near); !status.ok()) Settle(peer, status);
  });
}

void Mesh::Connect(PeerId peer, LinkAddresses addresses) {
  mailbox_.Post([this, peer, addresses = std::move(addresses)] {
    if (const absl::Status status = Dial(peer, addresses); !status.ok()) Settle(peer, status);
  });
}

void Mesh::Forget(PeerId peer) {
  {
    const absl::MutexLock lock(mutex_);
    states_.erase(peer);
  }
  mailbox_.Post([=, this] {
    meetings_.erase(peer);
    exchange_.DropLink(peer);
  });
}

void Mesh::Discard(std::unique_ptr<Link> link) {
  mailbox_.Post([link = std::move(link)] {});
}

bool Mesh::Knows(PeerId peer) const {
  const absl::MutexLock lock(mutex_);
  return states_.contains(peer);
}

std::optional<absl::Status> Mesh::StateOf(PeerId peer) const {
  const absl::MutexLock lock(mutex_);
  const auto state = states_.find(peer);
  if (state != states_.end()) return state->second;
  return absl::UnavailableError(absl::StrCat("worker ", static_cast<int>(peer), " has gone"));
}

BlobExchange::JobId Mesh::Copy(std::vector<BlobCopy> copies, bool urgent, BlobExchange::Done done) {
  const BlobExchange::JobId job{++jobs_};
  mailbox_.Post([this, job, urgent, copies = std::move(copies), done = std::move(done)]() mutable {
    exchange_.Start(job, copies, urgent, std::move(done));
  });
  return job;
}

void Mesh::CancelCopy(BlobExchange::JobId job) {
  mailbox_.Call([&] { exchange_.Cancel(job); });
}

void Mesh::Run() {
  pthread_setname_np(pthread_self(), "shoal-mesh");
  constexpr absl::Duration kRest = absl::Milliseconds(2);
  CopyPace asking(0.05);
  // A peer asks this fast only while it is short of work, which the copies are to put right.
  CopyPace answering(0.25);
  for (mailbox_.RunTasks(); !stopping_; mailbox_.RunTasks()) {
    const absl::Time now = SteadyNow();
    const absl::Duration spent = ThreadCpuTime();
    const bool free = hooks_.core_is_free();
    const BlobExchange::Rest rest{!asking.Allows(now, spent, free),
                                  !answering.Allows(now, spent, free)};
    std::vector<Link*> links;
    bool moved = PollMeetings(links);
    moved |= exchange_.Poll(now, rest);
    if (moved) continue;
    std::ranges::copy(exchange_.links(), std::back_inserter(links));
    doorbell_.Sleep(links, !exchange_.busy()  ? absl::InfiniteDuration()
                           : rest.from_asking ? kRest
                                              : absl::Seconds(1));
  }
}

absl::Status Mesh::Open(PeerId peer, bool near) {
  Meeting meeting;
  ABSL_ASSIGN_OR_RETURN(meeting.tokens, factory_.Open(near));
  ABSL_ASSIGN_OR_RETURN(meeting.tokens, hooks_.fit_for_tokens(std::move(meeting.tokens), near));
  ABSL_ASSIGN_OR_RETURN(meeting.blobs, factory_.Open(near));
  ABSL_ASSIGN_OR_RETURN(meeting.blobs, hooks_.fit_for_blobs(std::move(meeting.blobs), near));
  hooks_.opened(peer, {meeting.tokens->address(), meeting.blobs->address()});
  meetings_[peer] = std::move(meeting);
  return absl::OkStatus();
}

absl::Status Mesh::Dial(PeerId peer, const LinkAddresses& addresses) {
  const auto found = meetings_.find(peer);
  if (found == meetings_.end() || found->second.blobs == nullptr) return absl::OkStatus();
  Meeting& meeting = found->second;
  ABSL_RETURN_IF_ERROR(meeting.tokens->Connect(addresses.tokens));
  ABSL_RETURN_IF_ERROR(meeting.blobs->Connect(addresses.blobs));
  exchange_.AddLink(peer, std::move(meeting.blobs));
  // A first message completes the connection, which no step should have to wait for. It also shows
  // that the network can reach the device's memory, while a failure can still be given up.
  meeting.tokens->staging() ? meeting.tokens->SendStaged({}, /*bytes=*/1)
                            : meeting.tokens->Send({}, {});
  return absl::OkStatus();
}

bool Mesh::PollMeetings(std::vector<Link*>& polled) {
  bool moved = false;
  for (auto next = meetings_.begin(); next != meetings_.end();) {
    const auto entry = next++;
    Meeting& meeting = entry->second;
    if (meeting.blobs != nullptr) continue;
    moved |= meeting.tokens->Poll([&](const Fragment&) { meeting.greeted = true; });
    if (!meeting.greeted || meeting.tokens->sending()) {
      polled.push_back(meeting.tokens.get());
      continue;
    }
    hooks_.connected(entry->first, std::move(meeting.tokens));
    Settle(entry->first, absl::OkStatus());
    meetings_.erase(entry);
  }
  return moved;
}

void Mesh::Settle(PeerId peer, const absl::Status& state) {
  const absl::MutexLock lock(mutex_);
  if (states_.contains(peer)) states_[peer] = state;
}

}  // namespace shoal
