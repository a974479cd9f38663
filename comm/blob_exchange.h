#pragma once

#include <cstddef>
#include <cstdint>
#include <deque>
#include <map>
#include <memory>
#include <vector>

#include "absl/functional/any_invocable.h"
#include "absl/status/status.h"
#include "absl/time/time.h"
#include "comm/link.h"

namespace shoal {

// Its meaning is the store's.
struct BlobName {
  uint32_t kind = 0;
  uint32_t index = 0;
};

class BlobStore {
 public:
  virtual ~BlobStore() = default;

  // `out` and `data` are in device memory if they are a link's staging.
  //
  // A peer chooses the arguments, so this must check them.
  virtual absl::Status Read(BlobName blob, size_t offset, absl::Span<std::byte> out) = 0;
  virtual void Write(BlobName blob, size_t offset, Bytes data) = 0;
};

struct BlobCopy {
  PeerId peer;
  BlobName from;
  BlobName to;
  size_t offset = 0;
  size_t bytes = 0;
};

// Copies weights and KV pages between workers, in checksummed pieces and on links that no step
// uses. The receiver asks for each piece, and either end can slow it. Used by one thread.
//
// On a link with staging, the piece goes through that, and the receiver copies it into place.
// The host never sees it, so it has no checksum.
class BlobExchange {
 public:
  enum class JobId : uint64_t {};
  using Done = absl::AnyInvocable<void(absl::Status)>;

  // Enough for a copy between GPUs to outlast its request.
  static constexpr size_t kStagingBytes = size_t{4} << 20;

  // What is put off, unless it is urgent.
  struct Rest {
    bool from_asking = false;
    bool from_answering = false;
  };

  explicit BlobExchange(BlobStore& store) : store_(store) {}

  void AddLink(PeerId peer, std::unique_ptr<Link> link);
  // Fails the jobs that need the peer.
  void DropLink(PeerId peer);
  std::vector<Link*> links() const;

  // Jobs go in the order of their ids, `urgent` ones first. Nothing is written after `done` runs.
  void Start(JobId id, const std::vector<BlobCopy>& copies, bool urgent, Done done);
  void Cancel(JobId id);
  bool busy() const;

  // Serves peers and advances jobs. Returns whether anything moved.
  bool Poll(absl::Time now, Rest rest);

 private:
  struct Label;
  struct Piece {
    JobId job;
    BlobCopy copy;
    absl::Time asked;
    std::vector<std::byte> data;
    size_t filled = 0;
  };
  struct Job {
    std::map<PeerId, std::deque<BlobCopy>> left;
    int pieces_in_flight = 0;
    bool urgent = false;
    Done done;
  };
  // Each side has one request out at a time, which bounds the memory on both.
  struct Peer {
    std::vector<std::byte> reply;  // Declared before the link, which may be sending it.
    std::unique_ptr<Link> link;
    std::vector<std::byte> request;  // The label of one that waits for an answer.
    uint64_t ticket = 0;
    uint64_t staged_ticket = 0;  // That of the last request which was answered through staging.
    std::optional<Piece> piece;
  };

  bool Ask(PeerId id, Peer& peer, absl::Time now, bool only_urgent);
  bool Answer(Peer& peer, bool only_urgent);
  void Receive(Peer& peer, const Fragment& fragment);
  void Deliver(Peer& peer, Bytes data);
  void Finish(JobId id, absl::Status status);

  BlobStore& store_;
  std::map<PeerId, Peer> peers_;
  std::map<JobId, Job> jobs_;
};

}  // namespace shoal
