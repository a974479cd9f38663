#pragma once

#include <cstddef>
#include <cstdint>
#include <cstring>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <type_traits>

#include "absl/functional/function_ref.h"
#include "absl/status/statusor.h"
#include "absl/types/span.h"

namespace shoal {

enum class PeerId : int32_t {};

using Bytes = absl::Span<const std::byte>;

template <typename T>
Bytes BytesOf(const T& value) {
  static_assert(std::has_unique_object_representations_v<T>, "Padding would leak to the peer.");
  return {reinterpret_cast<const std::byte*>(&value), sizeof(T)};
}

template <typename T>
std::optional<T> FromBytes(Bytes bytes) {
  if (bytes.size() != sizeof(T)) return std::nullopt;
  T value;
  std::memcpy(&value, bytes.data(), sizeof(T));
  return value;
}

// Part of a message, which lies within `total`. An empty message has one empty fragment.
struct Fragment {
  Bytes label;
  size_t offset = 0;
  size_t total = 0;
  Bytes data;
};

// Two equal buffers, one at each end of a link. Each is written by the other end.
struct Staging {
  absl::Span<std::byte> own;
  absl::Span<std::byte> theirs;  // The other end's own, or what SendStaged() copies there.
};

enum class MemoryKind { kHost, kGpu };

// One end of a connection between two workers. Used by one thread at a time.
//
// Fragments arrive at most once, in any order, and only inside Poll(). A peer never touches this
// process's memory outside the link, so dropping a link fences it. A broken link just falls silent:
// the coordinator finds failures sooner than a network does.
class Link {
 public:
  static constexpr size_t kMaxLabelBytes = 48;

  // Does not wait for the peer.
  virtual ~Link() = default;

  // What the other end passes to Connect().
  virtual std::string address() const = 0;
  virtual absl::Status Connect(std::string_view address) = 0;
  // Names what carries the data, such as "tcp".
  virtual std::string medium() const = 0;

  // `payload` must stay readable while sending().
  virtual void Send(Bytes label, Bytes payload) = 0;
  virtual bool sending() const = 0;

  // Gives it buffers to copy between, which must outlive it, before its first Poll().
  virtual absl::Status Stage(const Staging& /*buffers*/, MemoryKind /*kind*/) {
    return absl::UnimplementedError("this link takes no buffers");
  }
  // Buffers in device memory that it offers its user, once it is connected. Both ends have them or
  // neither has.
  virtual std::optional<Staging> staging() const { return std::nullopt; }
  // Sends an empty message, which arrives once the first `bytes` of `theirs` are in the other end's
  // `own`. The link must not be sending(). One that a later one overtakes may be lost. This
  // default suits a link whose `theirs` is the other end's memory.
  virtual void SendStaged(Bytes label, size_t /*bytes*/) { Send(label, {}); }

  // Moves data both ways, and returns whether there was any to move.
  virtual bool Poll(absl::FunctionRef<void(const Fragment&)> receive) = 0;
  // Returns a descriptor that turns readable when Poll() has work, or none if it must be polled.
  virtual std::optional<int> Arm() = 0;
};

// Used by one thread at a time. It must outlive its links.
class LinkFactory {
 public:
  virtual ~LinkFactory() = default;

  // `near` says that the two ends can share memory.
  virtual absl::StatusOr<std::unique_ptr<Link>> Open(bool near) = 0;
};

}  // namespace shoal
