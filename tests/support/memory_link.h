#pragma once

#include <sys/eventfd.h>
#include <unistd.h>

#include <array>
#include <atomic>
#include <functional>
#include <memory>
#include <mutex>
#include <utility>
#include <vector>

#include "absl/log/check.h"
#include "comm/link.h"
#include "tests/support/dice.h"

namespace shoal {

// A fragment that owns its bytes.
struct Packet {
  std::vector<std::byte> label;
  size_t offset = 0;
  size_t total = 0;
  std::vector<std::byte> data;
  uint64_t staged = 0;  // Its serial number, if its data is for the buffer.

  Fragment view() const { return {label, offset, total, data}; }
};

// Joins two links in one process, and takes every liberty that Link allows: a payload is read as
// late as possible, and fragments arrive a few at a time in random order. Thread-safe, and must
// outlive its ends.
class Wire {
 public:
  explicit Wire(uint64_t seed, size_t fragment_bytes = 1000)
      : fragment_bytes_(fragment_bytes), dice_(seed) {}

  // `side` is 0 or 1.
  std::unique_ptr<Link> End(int side) { return std::make_unique<MemoryLink>(*this, side); }

  // From now on its ends have staging: in each other's memory, or else with a stand-in for that.
  void AddStaging(size_t bytes, bool shared) {
    for (Side& side : sides_) side.memory.resize(2 * bytes);
    for (const int side : {0, 1}) {
      const auto half = [&](int of, int which) {
        return absl::MakeSpan(sides_[of].memory).subspan(which * bytes, bytes);
      };
      sides_[side].buffers = {half(side, 0), shared ? half(1 - side, 0) : half(side, 1)};
    }
    shared_ = shared;
  }

  // While it is set, a staged message stays on its way.
  std::atomic<bool> holds_staged = false;

  // Puts on the wire what an end is sending. Only the thread that uses that end may call it.
  void Flush(int side) {
    if (sides_[side].unsent_staged && !holds_staged) {
      const auto staged = std::exchange(sides_[side].unsent_staged, {});
      const auto& [label, data] = *staged;
      Deliver(1 - side, {label, 0, 0, {data.begin(), data.end()}, ++sides_[side].staged_sent});
    }
    for (const auto& [label, payload] : std::exchange(sides_[side].unsent, {})) {
      size_t offset = 0;
      do {
        const Bytes data = payload.subspan(offset, fragment_bytes_);
        Deliver(1 - side, {label, offset, payload.size(), {data.begin(), data.end()}});
        offset += data.size();
      } while (offset < payload.size());
    }
  }

  // From now on `tamper` sees each packet that is sent, and returns whether it arrives.
  void Tamper(std::function<bool(Packet&)> tamper) {
    const std::scoped_lock lock(mutex_);
    tamper_ = std::move(tamper);
  }
  void GoSilent() {
    Tamper([](Packet&) { return false; });
  }

 private:
  struct Side {
    ~Side() { close(descriptor); }

    const int descriptor = eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK);
    std::vector<std::pair<std::vector<std::byte>, Bytes>> unsent;  // Labels and payloads.
    std::vector<Packet> arrived;
    std::vector<std::byte> memory;  // For AddStaging().
    Staging buffers;
    std::optional<std::pair<std::vector<std::byte>, Bytes>> unsent_staged;
    uint64_t staged_sent = 0;
    uint64_t staged_received = 0;
  };

  class MemoryLink final : public Link {
   public:
    MemoryLink(Wire& wire, int side) : wire_(wire), side_(side) {}
    // A real link may also read what it is sending until it has closed.
    ~MemoryLink() override { wire_.Flush(side_); }

    std::string address() const override { return ""; }
    absl::Status Connect(std::string_view /*address*/) override { return absl::OkStatus(); }
    std::string medium() const override { return "memory"; }
    std::optional<Staging> staging() const override {
      return own().memory.empty() ? std::nullopt : std::optional(own().buffers);
    }

    void Send(Bytes label, Bytes payload) override {
      own().unsent.push_back({{label.begin(), label.end()}, payload});
    }
    bool sending() const override { return !own().unsent.empty() || own().unsent_staged; }

    absl::Status Stage(const Staging& buffers, MemoryKind /*kind*/) override {
      own().buffers = buffers;
      return absl::OkStatus();
    }
    void SendStaged(Bytes label, size_t bytes) override {
      CHECK(!sending());
      if (wire_.shared_) return Send(label, {});
      own().unsent_staged = {{label.begin(), label.end()}, own().buffers.theirs.first(bytes)};
    }

    bool Poll(absl::FunctionRef<void(const Fragment&)> receive) override {
      const bool sent = sending();
      wire_.Flush(side_);
      std::vector<Packet> packets = wire_.TakeSome(side_);
      for (Packet& packet : packets) {
        if (packet.staged > 0) {
          if (packet.staged < own().staged_received) continue;
          own().staged_received = packet.staged;
          std::ranges::copy(std::exchange(packet.data, {}), own().buffers.own.begin());
        }
        receive(packet.view());
      }
      return sent || !packets.empty();
    }

    std::optional<int> Arm() override { return sending() ? std::nullopt : wire_.Arm(side_); }

   private:
    Side& own() const { return wire_.sides_[side_]; }

    Wire& wire_;
    const int side_;
  };

  void Deliver(int side, Packet packet) {
    const std::scoped_lock lock(mutex_);
    if (tamper_ && !tamper_(packet)) return;
    sides_[side].arrived.push_back(std::move(packet));
    eventfd_write(sides_[side].descriptor, 1);
  }

  std::vector<Packet> TakeSome(int side) {
    const std::scoped_lock lock(mutex_);
    std::vector<Packet>& arrived = sides_[side].arrived;
    std::vector<Packet> taken;
    while (!arrived.empty() && (taken.empty() || !dice_.OneIn(3))) {
      std::swap(arrived[dice_.Below(arrived.size())], arrived.back());
      taken.push_back(std::move(arrived.back()));
      arrived.pop_back();
    }
    return taken;
  }

  std::optional<int> Arm(int side) {
    const std::scoped_lock lock(mutex_);
    if (!sides_[side].arrived.empty()) return std::nullopt;
    eventfd_t count = 0;
    eventfd_read(sides_[side].descriptor, &count);
    return sides_[side].descriptor;
  }

  const size_t fragment_bytes_;
  bool shared_ = false;
  std::mutex mutex_;  // Guards the rest, except what is unsent.
  Dice dice_;
  std::function<bool(Packet&)> tamper_;
  std::array<Side, 2> sides_;
};

}  // namespace shoal
