// What the kernels that send and receive share with a peer's, or with the host.
#pragma once

#include <cstddef>
#include <cstdint>

#include "kernels/expert_ops.h"

namespace shoal::cuda {

enum class Fault : uint64_t;

// Holds one message at a time. Only the other end of one link writes to it, so giving up the
// mailbox fences that end. A message is known by its tag, which is never 0.
struct alignas(256) Mailbox {
  uint64_t posted;  // The tag of the message that is here.
  uint64_t bytes;
  uint64_t taken;  // That of the last message which the other end has read from its own mailbox.
};

// The other end is the peer's GPU, or else a thread of this host that stands in for it.
struct Correspondent {
  Mailbox* own = nullptr;
  Mailbox* theirs = nullptr;
  const std::byte* own_message = nullptr;
  std::byte* their_message = nullptr;
  uint64_t last_posted = 0;  // In this epoch.
};

// In device memory, and written by the host for each step.
struct StepCard {
  uint64_t epoch = 0;
  uint64_t step = 0;
  uint64_t tag = 0;  // Its low half is 0.
  Seating seating;
  int32_t ticket = 0;
};

// In host memory, so that either side sees the other's writes while a kernel runs.
struct Noticeboard {
  uint64_t first_live_epoch;
  uint64_t position;      // The step, and then the tag, of the last exchange that is complete.
  uint64_t awaited_seat;  // Plus 1, or 0 for none.
};

// One Send() or Receive() of a transport.
struct Exchange {
  uint32_t tag;  // It rises through a step.

  DeviceRows<std::byte> rows;
  const Extent* parts;
  Extent* received;
  StepCard* card;
  Correspondent* seats;
  Noticeboard* board;
  Fault* fault;
};

}  // namespace shoal::cuda
