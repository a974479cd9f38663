// What the threads of a warp or a block do together. All of them must make each call.
#pragma once

#include <bit>
#include <cmath>

#include "kernels/cuda/device/primitives.h"
#include "kernels/cuda/launch.h"

namespace shoal::cuda {

inline constexpr float kLog2E = 1.44269504F;

SHOAL_DEVICE float Exp(float value) { return Exp2(value * kLog2E); }

SHOAL_DEVICE float Sigmoid(float value) { return Reciprocal(1 + Exp(-value)); }

// How most kernels begin.
SHOAL_DEVICE void TakeTurn() {
  AllowNextKernel();
  AwaitEarlierKernels();
}

SHOAL_DEVICE int Lane() { return ThreadIndex() % kWarpSize; }
SHOAL_DEVICE int Warp() { return ThreadIndex() / kWarpSize; }
SHOAL_DEVICE int BlockWarps() { return BlockThreads() / kWarpSize; }

// The kernel's own part of shared memory. The start is for the functions here.
template <typename T>
SHOAL_DEVICE T* Shared(size_t offset = 0) {
  return reinterpret_cast<T*>(SharedMemory() + kCooperationBytes + offset);
}

SHOAL_DEVICE std::byte* Panels() { return SharedMemory() + kPanelsOffset; }

// use(index, load(index)) for this thread's share, with several loads in flight at once.
template <int kBatch = 8, typename Load, typename Use>
SHOAL_DEVICE void ForEachLoaded(int first, int end, int stride, Load load, Use use) {
  SHOAL_ROLLED
  for (; first < end; first += kBatch * stride) {
    decltype(load(0)) values[kBatch];
    SHOAL_UNROLL
    for (int at = 0; at < kBatch; ++at)
      values[at] = load(first + at * stride < end ? first + at * stride : first);
    SHOAL_UNROLL
    for (int at = 0; at < kBatch; ++at) {
      if (first + at * stride < end) use(first + at * stride, values[at]);
    }
  }
}

// Calls visit(index, live) on every thread alike, so that it may use the whole block.
template <typename Visit>
SHOAL_DEVICE void ForEachTogether(int count, Visit visit) {
  for (int first = 0; first < count; first += BlockThreads()) {
    visit(first + ThreadIndex(), first + ThreadIndex() < count);
  }
}

template <typename T>
SHOAL_DEVICE void Clear(T* values, int count) {
  for (int index = ThreadIndex(); index < count; index += BlockThreads()) values[index] = 0;
}

// Two counts in one word, so that one atomic or one scan serves both.
SHOAL_DEVICE uint64_t PairOf(int high, int low) {
  return static_cast<uint64_t>(high) << 32 | static_cast<uint32_t>(low);
}
SHOAL_DEVICE int HighOf(uint64_t pair) { return static_cast<int>(pair >> 32); }
SHOAL_DEVICE int LowOf(uint64_t pair) { return static_cast<int>(static_cast<uint32_t>(pair)); }

template <typename T>
SHOAL_DEVICE T FromLane(T value, int lane) {
  if constexpr (sizeof(T) == sizeof(uint32_t)) {
    return std::bit_cast<T>(Shuffle(std::bit_cast<uint32_t>(value), lane));
  } else {
    const uint64_t high = Shuffle(static_cast<uint32_t>(value >> 32), lane);
    return high << 32 | Shuffle(static_cast<uint32_t>(value), lane);
  }
}

// Keeps a value that all lanes share in one register, with a word in each lane.
template <typename T>
class Parked {
 public:
  explicit SHOAL_DEVICE Parked(const T& value) {
    const auto words = std::bit_cast<Words>(value);
    SHOAL_UNROLL
    for (int at = 0; at < kWords; ++at) own_ = at == Lane() ? words.at[at] : own_;
    own_ = Shuffle(own_, Lane());  // Or the compiler could put all that off.
  }

  SHOAL_DEVICE T Get() const {
    Words words;
    SHOAL_UNROLL
    for (int at = 0; at < kWords; ++at) words.at[at] = Shuffle(own_, at);
    return std::bit_cast<T>(words);
  }

 private:
  static constexpr int kWords = sizeof(T) / sizeof(uint32_t);
  struct Words {
    uint32_t at[kWords];
  };

  uint32_t own_ = 0;
};

struct Sum {
  template <typename T>
  SHOAL_DEVICE T operator()(T a, T b) const {
    return a + b;
  }
};

struct Max {
  template <typename T>
  SHOAL_DEVICE T operator()(T a, T b) const {
    return a < b ? b : a;
  }
};

// Over each run of `lanes` lanes. All of them get the same bits.
template <typename T, typename Join>
SHOAL_DEVICE T WarpReduce(T value, Join join, int lanes = kWarpSize) {
  SHOAL_UNROLL
  for (int mask = 1; mask < lanes; mask *= 2) value = join(value, FromLane(value, Lane() ^ mask));
  return value;
}

SHOAL_DEVICE uint64_t WarpMax(uint64_t value) {
  const uint32_t high = WarpMax(static_cast<uint32_t>(value >> 32));
  return uint64_t{high} << 32 | WarpMax(value >> 32 == high ? static_cast<uint32_t>(value) : 0);
}

// Gives each thread a value from every warp's last lane, which stands until the next call.
template <typename T>
SHOAL_DEVICE const T* FromEachWarp(T value) {
  T* const values = reinterpret_cast<T*>(SharedMemory());
  SyncBlock();
  if (Lane() == kWarpSize - 1) values[Warp()] = value;
  SyncBlock();
  return values;
}

template <typename T, typename Join>
SHOAL_DEVICE T BlockReduce(T value, Join join) {
  const T* parts = FromEachWarp(WarpReduce(value, join));
  T all = parts[0];
  for (int warp = 1; warp < BlockWarps(); ++warp) all = join(all, parts[warp]);
  return all;
}

// Returns `total` plus the values of the threads before this one, and adds all values to `total`.
template <typename T>
SHOAL_DEVICE T BlockScan(T value, T& total) {
  T through = value;
  SHOAL_UNROLL
  for (int step = 1; step < kWarpSize; step *= 2) {
    const T lower = FromLane(through, (Lane() - step) & (kWarpSize - 1));
    if (Lane() >= step) through += lower;
  }
  const T* parts = FromEachWarp(through);
  T before = through - value;
  for (int warp = 0; warp < BlockWarps(); ++warp) {
    if (warp == Warp()) before += total;
    total += parts[warp];
  }
  return before;
}

// True in the last of `blocks` to get here, which then sees what the others wrote. `ticket` is 0
// before and after.
SHOAL_DEVICE bool IsLastBlock(int32_t* ticket, int blocks) {
  SyncBlock();
  bool last = false;
  if (ThreadIndex() == kWarpSize - 1) {
    FenceDevice();
    last = AtomicAdd(ticket, 1) == blocks - 1;
    if (last) *ticket = 0;
    FenceDevice();
  }
  return FromEachWarp<int32_t>(last ? 1 : 0)[0] != 0;
}

// Clamps, and turns NaN into zero.
SHOAL_DEVICE float Bounded(float value, float bound = kLargest) {
  return std::isnan(value) ? 0 : fminf(fmaxf(value, -bound), bound);
}

// Orders by value, and then puts lower indices higher. It is never 0.
SHOAL_DEVICE uint64_t RankOf(float value, int index) {
  const auto bits = std::bit_cast<uint32_t>(value + 0.0F);
  const uint64_t ordered = (bits >> 31) != 0 ? ~bits : bits | 0x80000000;
  return ordered << 32 | ~static_cast<uint32_t>(index);
}

SHOAL_DEVICE int IndexOf(uint64_t rank) { return static_cast<int>(~static_cast<uint32_t>(rank)); }

SHOAL_DEVICE float ValueOf(uint64_t rank) {
  const auto ordered = static_cast<uint32_t>(rank >> 32);
  return std::bit_cast<float>((ordered >> 31) != 0 ? ordered & 0x7fffffff : ~ordered);
}

// The highest rank under `limit` among this thread's share of the values, once they are bounded.
template <int kBatch>
SHOAL_DEVICE uint64_t BestRank(const float* values, int size, int first, int stride,
                               uint64_t limit) {
  uint64_t best = 0;
  ForEachLoaded<kBatch>(
      first, size, stride, [&](int index) { return values[index]; },
      [&](int index, float value) {
        const uint64_t rank = RankOf(Bounded(value), index);
        if (rank < limit && rank > best) best = rank;
      });
  return best;
}

// Eight BF16 values.
struct alignas(16) Octet {
  uint32_t pairs[4];
};

template <typename T, int kCount>
struct alignas(sizeof(T) * kCount < 16 ? sizeof(T) * kCount : 16) Vector {
  T at[kCount];
};

// Whether rows of `width` values can be fetched with no padding and in whole octets.
SHOAL_DEVICE bool HasWholeRuns(const void* first_row, int row_bytes, int width) {
  return width % kRun == 0 &&
         (reinterpret_cast<uintptr_t>(first_row) | row_bytes) % sizeof(Octet) == 0;
}

// Starts to copy the 8 values from `column` on, for sizes that few models have.
SHOAL_DEVICE void CopyRaggedOctetAsync(std::byte* to, const Bf16* row, int column, int width) {
  SHOAL_ROLLED
  for (int at = column; at < column + 8; at += 2, to += sizeof(uint32_t)) {
    CopyWordAsync(to, at < width ? row + at : row, /*zeros=*/at >= width);
  }
}

// A team starts to copy row_of(0), row_of(1) and so on into a panel of 64 rows.
template <typename RowOf>
SHOAL_DEVICE void CopyRowsAsync(std::byte* panel, int width, RowOf row_of, int rows = kTeamRows) {
  ForEachLoaded<4>(
      ThreadIndex() / 8, rows, kTeamThreads / 8, row_of, [&](int row, const Bf16* from) {
        const bool whole = HasWholeRuns(from, 0, width);
        SHOAL_ROLLED
        for (int column = ThreadIndex() % 8 * 8; column < RunCount(width) * kRun; column += kRun) {
          std::byte* const to = panel + PanelIndex(kTeamRows, row, column) * sizeof(Bf16);
          whole ? CopyAsync(to, from + column) : CopyRaggedOctetAsync(to, from, column, width);
        }
      });
}

// sums[r][c] = a[r] . b[c], for two such panels.
SHOAL_DEVICE void MultiplyPanels(float (&sums)[kTeamRows / 2], const std::byte* a,
                                 const std::byte* b, int width) {
  const auto multiply = [&](int run) {
    constexpr int kBytes = kTeamRows * kRunBytes;
    BeginProducts();
    MultiplyRuns(sums, kTeamRows, a + run * kBytes, b + run * kBytes, /*add=*/run > 0);
    EndProducts();
  };
  multiply(0);
  SHOAL_ROLLED
  for (int run = 1; run < RunCount(width); ++run) multiply(run);
  AwaitProducts(sums, kTeamRows / 2);
}

// Walks round a ring of stages in shared memory.
struct RingPlace {
  int stage = 0;
  int parity = 0;  // Of the number of laps.

  SHOAL_DEVICE int Before(int stages) const { return (stage > 0 ? stage : stages) - 1; }
  SHOAL_DEVICE void Advance(int stages) {
    if (++stage < stages) return;
    stage = 0;
    parity ^= 1;
  }
};

// By `threads` threads, of which this is the `thread`th. Addresses and size are multiples of 4.
SHOAL_DEVICE void CopyTogether(void* to, const void* from, size_t bytes, int thread, int threads) {
  const auto copy = [&]<typename T>(T* units) {
    ForEachLoaded<4>(
        thread, static_cast<int>(bytes / sizeof(T)), threads,
        [&](int at) { return static_cast<const T*>(from)[at]; },
        [&](int at, const T& unit) { units[at] = unit; });
  };
  const bool aligned =
      (reinterpret_cast<uintptr_t>(to) | reinterpret_cast<uintptr_t>(from) | bytes) %
          sizeof(Octet) ==
      0;
  aligned ? copy(static_cast<Octet*>(to)) : copy(static_cast<uint32_t*>(to));
}

}  // namespace shoal::cuda
