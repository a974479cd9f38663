#pragma once

#include <cstddef>
#include <type_traits>

#include "absl/log/check.h"

namespace shoal {

// A view of device memory. Only an enqueued operation may read or write through it.
template <typename T>
class DeviceSpan {
 public:
  constexpr DeviceSpan() = default;
  DeviceSpan(T* address, size_t size) : address_(address), size_(size) {}

  constexpr T* address() const { return address_; }
  constexpr size_t size() const { return size_; }
  constexpr bool empty() const { return size_ == 0; }

  DeviceSpan Slice(size_t first, size_t size) const {
    CHECK_LE(first + size, size_);
    return {address_ + first, size};
  }

  template <typename U>
  DeviceSpan<U> As() const {
    static_assert(std::is_trivially_copyable_v<U>);
    return {reinterpret_cast<U*>(address_), size_ * sizeof(T) / sizeof(U)};
  }

  DeviceSpan<std::byte> bytes() const { return As<std::byte>(); }

 private:
  T* address_ = nullptr;
  size_t size_ = 0;
};

using DeviceBytes = DeviceSpan<std::byte>;

// A row-major activation buffer. Its height is a capacity: how many rows are live is in device
// memory, so that an operation's arguments do not change from step to step.
template <typename T>
struct DeviceRows {
  DeviceSpan<T> values;
  int width = 0;

  constexpr T* row(size_t index) const { return values.address() + index * width; }
  // The same rows, each from `column` on.
  DeviceRows From(int column) const {
    return {values.Slice(column, values.size() - column), width};
  }
  DeviceRows<std::byte> bytes() const {
    return {values.bytes(), width * static_cast<int>(sizeof(T))};
  }
};

}  // namespace shoal
