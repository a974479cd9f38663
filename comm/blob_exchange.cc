#include "comm/blob_exchange.h"

#include <algorithm>
#include <string_view>

#include "absl/strings/str_cat.h"

#define XXH_INLINE_ALL
#include "xxhash.h"

namespace shoal {
namespace {

// Small enough to stay in cache between its copies, and large enough to hide a round trip.
constexpr size_t kPieceBytes = size_t{512} << 10;
constexpr absl::Duration kPieceTimeout = absl::Seconds(10);

uint32_t Checksum(Bytes data) {
  return static_cast<uint32_t>(XXH3_64bits(data.data(), data.size()));
}

absl::Status PeerError(PeerId peer, std::string_view what) {
  return absl::UnavailableError(absl::StrCat("worker ", static_cast<int>(peer), " ", what));
}

}  // namespace

struct BlobExchange::Label {
  enum class Kind : uint32_t { kRequest, kUrgentRequest, kReply, kRefusal };

  Kind kind;
  uint32_t checksum;
  uint64_t ticket;
  BlobName blob;
  uint64_t offset;
  uint64_t bytes;
};

void BlobExchange::AddLink(PeerId peer, std::unique_ptr<Link> link) {
  peers_[peer].link = std::move(link);
}

void BlobExchange::DropLink(PeerId peer) {
  std::vector<JobId> failed;
  for (const auto& [id, job] : jobs_) {
    if (job.left.contains(peer)) failed.push_back(id);
  }
  if (const auto dropped = peers_.extract(peer); dropped && dropped.mapped().piece) {
    failed.push_back(dropped.mapped().piece->job);
  }
  for (const JobId id : failed) Finish(id, PeerError(peer, "has gone"));
}

std::vector<Link*> BlobExchange::links() const {
  std::vector<Link*> links;
  links.reserve(peers_.size());
  for (const auto& [id, peer] : peers_) links.push_back(peer.link.get());
  return links;
}

void BlobExchange::Start(JobId id, const std::vector<BlobCopy>& copies, bool urgent, Done done) {
  Job job{.urgent = urgent, .done = std::move(done)};
  for (const BlobCopy& copy : copies) {
    if (!peers_.contains(copy.peer)) return job.done(PeerError(copy.peer, "is not connected"));
    if (copy.bytes > 0) job.left[copy.peer].push_back(copy);
  }
  if (job.left.empty()) return job.done(absl::OkStatus());
  jobs_[id] = std::move(job);
}

bool BlobExchange::busy() const {
  return !jobs_.empty() || std::ranges::any_of(peers_, [](const auto& entry) {
    return !entry.second.request.empty();
  });
}

void BlobExchange::Cancel(JobId id) { Finish(id, absl::CancelledError("the copy was cancelled")); }

bool BlobExchange::Poll(absl::Time now, Rest rest) {
  bool moved = false;
  for (auto& [id, peer] : peers_) {
    moved |= peer.link->Poll([&](const Fragment& fragment) { Receive(peer, fragment); });
    moved |= Answer(peer, rest.from_answering);
    if (peer.piece && now - peer.piece->asked > kPieceTimeout) {
      Finish(peer.piece->job, PeerError(id, "does not answer"));
    }
    moved |= Ask(id, peer, now, rest.from_asking);
  }
  return moved;
}

bool BlobExchange::Ask(PeerId id, Peer& peer, absl::Time now, bool only_urgent) {
  if (peer.piece) return false;
  auto chosen = jobs_.end();
  for (auto it = jobs_.begin(); it != jobs_.end(); ++it) {
    if (!it->second.left.contains(id)) continue;
    if (it->second.urgent || (chosen == jobs_.end() && !only_urgent)) chosen = it;
    if (it->second.urgent) break;
  }
  if (chosen == jobs_.end()) return false;

  Job& job = chosen->second;
  std::deque<BlobCopy>& left = job.left[id];
  BlobCopy part = left.front();
  const std::optional<Staging> staging = peer.link->staging();
  part.bytes = std::min(part.bytes, staging ? staging->own.size() : kPieceBytes);
  left.front().offset += part.bytes;
  left.front().bytes -= part.bytes;
  if (left.front().bytes == 0) left.pop_front();
  if (left.empty()) job.left.erase(id);

  ++job.pieces_in_flight;
  peer.piece = Piece{chosen->first, part, now, std::vector<std::byte>(staging ? 0 : part.bytes)};
  peer.link->Send(BytesOf(Label{job.urgent ? Label::Kind::kUrgentRequest : Label::Kind::kRequest, 0,
                                ++peer.ticket, part.from, part.offset, part.bytes}),
                  {});
  return true;
}

bool BlobExchange::Answer(Peer& peer, bool only_urgent) {
  if (peer.link->sending()) return false;
  peer.reply = std::vector<std::byte>();
  std::optional<Label> label = FromBytes<Label>(peer.request);
  if (!label || (only_urgent && label->kind != Label::Kind::kUrgentRequest)) return false;
  peer.request.clear();
  absl::Span<std::byte> out;
  const std::optional<Staging> staging = peer.link->staging();
  if (staging) {
    // A request that was overtaken must not overwrite the piece that the peer is taking.
    if (label->ticket <= peer.staged_ticket) return true;
    peer.staged_ticket = label->ticket;
    out = staging->theirs.subspan(0, label->bytes);
  } else {
    peer.reply.resize(std::min<uint64_t>(label->bytes, kPieceBytes));
    out = absl::MakeSpan(peer.reply);
  }
  const bool found =
      out.size() == label->bytes && store_.Read(label->blob, label->offset, out).ok();
  if (!found) peer.reply.clear();
  label->kind = found ? Label::Kind::kReply : Label::Kind::kRefusal;
  label->checksum = Checksum(peer.reply);
  if (staging && found) {
    peer.link->SendStaged(BytesOf(*label), out.size());
  } else {
    peer.link->Send(BytesOf(*label), peer.reply);
  }
  return true;
}

void BlobExchange::Receive(Peer& peer, const Fragment& fragment) {
  const std::optional<Label> label = FromBytes<Label>(fragment.label);
  if (!label) return;
  if (label->kind == Label::Kind::kRequest || label->kind == Label::Kind::kUrgentRequest) {
    // A later request means that the peer has given up on the earlier one.
    const std::optional<Label> waiting = FromBytes<Label>(peer.request);
    if (waiting && waiting->ticket > label->ticket) return;
    peer.request.assign(fragment.label.begin(), fragment.label.end());
    return;
  }
  if (!peer.piece || label->ticket != peer.ticket) return;
  Piece& piece = *peer.piece;
  const JobId id = piece.job;
  if (label->kind != Label::Kind::kReply || fragment.total != piece.data.size()) {
    return Finish(id, PeerError(piece.copy.peer, "no longer has what it was asked for"));
  }
  if (const std::optional<Staging> staging = peer.link->staging()) {
    return Deliver(peer, staging->own.first(piece.copy.bytes));
  }
  std::ranges::copy(fragment.data, piece.data.begin() + fragment.offset);
  piece.filled += fragment.data.size();
  if (piece.filled < piece.data.size()) return;
  if (Checksum(piece.data) != label->checksum) {
    return Finish(id, PeerError(piece.copy.peer, "sent data that fails its checksum"));
  }
  Deliver(peer, piece.data);
}

void BlobExchange::Deliver(Peer& peer, Bytes data) {
  const JobId id = peer.piece->job;
  store_.Write(peer.piece->copy.to, peer.piece->copy.offset, data);
  peer.piece.reset();
  Job& job = jobs_.at(id);
  if (--job.pieces_in_flight == 0 && job.left.empty()) Finish(id, absl::OkStatus());
}

void BlobExchange::Finish(JobId id, absl::Status status) {
  auto finished = jobs_.extract(id);
  if (!finished) return;
  for (auto& [peer_id, peer] : peers_) {
    if (peer.piece && peer.piece->job == id) peer.piece.reset();
  }
  finished.mapped().done(std::move(status));
}

}  // namespace shoal
