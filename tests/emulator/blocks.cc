#include "tests/emulator/blocks.h"

#include <sys/mman.h>
#include <ucontext.h>

#include <algorithm>
#include <array>
#include <atomic>
#include <chrono>
#include <csetjmp>
#include <cstdlib>
#include <cstring>

#include <map>
#include <memory>
#include <numeric>
#include <ranges>
#include <span>
#include <thread>
#include <vector>

#include "kernels/cuda/device/kernels.h"

namespace shoal::cuda {
namespace {

constexpr size_t kStackBytes = size_t{48} << 10;
constexpr int kMostThreads = 1024;

struct PendingCopy {
  void* to;
  const void* from;  // Null for zeros.
  size_t bytes;
};

struct PendingProduct {
  float* sums;
  int columns;
  const std::byte* a;  // Null if `weights` are set.
  const std::byte* b;
  bool add;
  int group;
  bool mixes;
  std::array<uint32_t, kRun> weights;  // Of the thread's two rows, by lane of the four.
};

struct Fiber {
  enum class State { kRunning, kAtWarp, kAtBlock, kAtPhase, kDone };

  std::jmp_buf place;
  State state = State::kDone;
  int meetings = 0;  // With its warp.
  std::vector<PendingCopy> copies;
  std::vector<PendingProduct> products;
  int product_groups = 0;
};

struct BarrierState {
  int arrivals = 0;
  int missing = 0;
  int parity = 0;
  std::vector<PendingCopy> coming;
  std::vector<PendingCopy> due;
};

// What the lanes of a warp bring to a meeting. There are two, since a lane may get to the next
// before another has read this one.
using Words = std::array<uint32_t, 16>;
using Meeting = std::array<Words, kWarpSize>;

class Block {
 public:
  Block()
      : stacks_(mmap(nullptr, kMostThreads * kStackBytes, PROT_READ | PROT_WRITE,
                     MAP_PRIVATE | MAP_ANONYMOUS, -1, 0)) {}
  ~Block() { munmap(stacks_, kMostThreads * kStackBytes); }

  void Run(const Launch& to_run, int block_index) {
    launch = &to_run;
    index = block_index;
    std::memset(shared, 0xff, launch->shared_bytes + kGuardBytes);
    for (; started_ < launch->threads; ++started_) Start(started_);
    for (int at = 0; at < launch->threads; ++at) {
      fibers_[at].state = Fiber::State::kRunning;
      fibers_[at].meetings = 0;
    }
    barriers.clear();
    awaited_earlier = false;
    const int warps = launch->threads / kWarpSize;
    while (Count(0, launch->threads, Fiber::State::kDone) < launch->threads) {
      const uint64_t before = events;
      reversed_ = ++turns_ % 3 == 0;
      for (int warp = 0; warp < warps; ++warp) RunWarp(reversed_ ? warps - 1 - warp : warp);
      ReleaseIfAll(0, launch->threads, Fiber::State::kAtBlock);
      CHECK_NE(events, before) << "threads wait for a barrier or a shuffle that others skip";
    }
    CHECK(awaited_earlier || index > 0) << "a kernel could end before those that come before it";
    const std::byte* const guard = shared + launch->shared_bytes;
    CHECK_EQ(std::count(guard, guard + kGuardBytes, std::byte{0xff}), kGuardBytes)
        << "a kernel overran its shared memory";
  }

  Fiber& fiber() { return fibers_[thread]; }

  void Pause(Fiber::State state) {
    fiber().state = state;
    if (state != Fiber::State::kAtPhase) ++events;
    if (_setjmp(fiber().place) == 0) _longjmp(scheduler_, 1);
  }

  const Meeting& Meet(std::span<const uint32_t> words) {
    Meeting& meeting = meetings_[thread / kWarpSize][fiber().meetings++ % 2];
    std::ranges::copy(words, meeting[thread % kWarpSize].begin());
    Pause(Fiber::State::kAtWarp);
    return meeting;
  }

  static constexpr int64_t kGuardBytes = 256;

  const Launch* launch = nullptr;
  int index = 0;
  int thread = 0;
  uint64_t events = 0;
  bool awaited_earlier = false;
  int range_bytes = 0;  // Since the last arrival.
  std::map<const Barrier*, BarrierState> barriers;
  alignas(1024) std::byte shared[kEmulatedSharedBytes + kGuardBytes];

 private:
  static void Live();

  // Only the first switch to a fiber goes through ucontext, which makes a system call.
  void Start(int fresh) {
    ucontext_t context;
    getcontext(&context);
    // Unequal sizes keep the tops of the stacks in different sets of the cache.
    context.uc_stack = {.ss_sp = static_cast<std::byte*>(stacks_) + fresh * kStackBytes,
                        .ss_size = kStackBytes - fresh % 32 * 384};
    makecontext(&context, Live, 0);
    thread = fresh;
    if (_setjmp(scheduler_) == 0) setcontext(&context);
  }

  void Resume(int next) {
    thread = next;
    const bool runs =
        fiber().state == Fiber::State::kRunning || fiber().state == Fiber::State::kAtPhase;
    if (runs && _setjmp(scheduler_) == 0) _longjmp(fiber().place, 1);
  }

  // Until its lanes wait for another warp or are done.
  void RunWarp(int warp) {
    const int first = warp * kWarpSize;
    do {
      for (int lane = 0; lane < kWarpSize; ++lane)
        Resume(first + (reversed_ ? kWarpSize - 1 - lane : lane));
    } while (ReleaseIfAll(first, kWarpSize, Fiber::State::kAtWarp));
  }

  int64_t Count(int first, int count, Fiber::State state) const {
    return std::ranges::count(std::span(&fibers_[first], count), state, &Fiber::state);
  }

  bool ReleaseIfAll(int first, int count, Fiber::State waiting) {
    if (Count(first, count, waiting) < count) return false;
    for (Fiber& one : std::span(&fibers_[first], count)) one.state = Fiber::State::kRunning;
    return true;
  }

  void* const stacks_;
  std::array<Fiber, kMostThreads> fibers_;
  Meeting meetings_[kMostThreads / kWarpSize][2];
  std::jmp_buf scheduler_;
  int started_ = 0;
  unsigned turns_ = 0;
  bool reversed_ = false;
};

thread_local Block* current = nullptr;

void Block::Live() {
  while (true) {
    current->Pause(Fiber::State::kDone);
    std::visit([](const auto& kernel) { cuda::Run(kernel); }, current->launch->kernel);
    CHECK(current->fiber().copies.empty()) << "a copy is never awaited";
    CHECK(current->fiber().products.empty()) << "a product is never awaited";
  }
}

template <typename T>
T* Aligned(void* address) {
  CHECK_EQ(reinterpret_cast<uintptr_t>(address) % alignof(T), 0U);
  return static_cast<T*>(address);
}

void Land(std::vector<PendingCopy>& copies) {
  for (const auto& [to, from, bytes] : copies) {
    from != nullptr ? std::memcpy(to, from, bytes) : std::memset(to, 0, bytes);
  }
  copies.clear();
}

void StartCopy(void* to, const void* from, size_t bytes) {
  CHECK_EQ((reinterpret_cast<uintptr_t>(to) | reinterpret_cast<uintptr_t>(from) | bytes) %
               std::min(bytes, sizeof(Octet)),
           0U);
  std::memset(to, 0xff, bytes);
  current->fiber().copies.push_back({to, from, bytes});
}

// From the PTX manual: the 128-byte swizzle adds bits 7 to 9 of an address into bits 4 to 6. The
// environment can make that wrong, as hardware that differs from the manual would be.
const Bf16* OctetAt(const std::byte* run, int row, int octet) {
  static const int mask = std::getenv("SHOAL_EMULATE_WRONG_MMA") != nullptr ? 3 : 7;
  const int64_t address = run - current->shared + row * 128 + octet * 16;
  CHECK_LT(address, static_cast<int64_t>(current->launch->shared_bytes));
  return reinterpret_cast<const Bf16*>(current->shared + (address ^ (address >> 7 & mask) << 4));
}

using RunValues = std::array<float, kRun>;

RunValues RowAt(const std::byte* run, int row) {
  RunValues values;
  for (int octet = 0; octet < 8; ++octet) {
    const Bf16* const from = OctetAt(run, row, octet);
    for (int at = 0; at < 8; ++at) values[8 * octet + at] = ToFloat(from[at]);
  }
  return values;
}

// In an order that the compiler can make vectors of.
float Dot(const RunValues& a, const RunValues& b) {
  std::array<float, 8> sums{};
  for (int at = 0; at < kRun; at += 8) {
    for (int lane = 0; lane < 8; ++lane) sums[lane] += a[at + lane] * b[at + lane];
  }
  return std::accumulate(sums.begin(), sums.end(), 0.0F);
}

void Compute(const PendingProduct& product) {
  const int row = Warp() % 4 * 16 + Lane() / 4;
  const bool mixes = product.mixes;
  const bool in_pairs = product.a == nullptr;
  RunValues left[2];
  for (int half = 0; half < 2; ++half) {
    if (!in_pairs) left[half] = RowAt(product.a, row + 8 * half);
    for (int k = 0; in_pairs && k < kRun; ++k) {
      const uint32_t pair = product.weights[k % 8 / 2 * 16 + k / 8 * 2 + half];
      left[half][k] = ToFloat({static_cast<uint16_t>(pair >> (k % 2 * 16))});
    }
  }
  for (int at = 0; at < product.columns / 4; ++at) {
    const int column = at / 2 * 8 + Lane() % 4 * 2 + at % 2;
    RunValues right;
    if (!mixes) right = RowAt(product.b, column);
    for (int k = 0; mixes && k < kRun; ++k)
      right[k] = ToFloat(OctetAt(product.b, k, column / 8)[column % 8]);
    for (int half = 0; half < 2; ++half) {
      float& sum = product.sums[at / 2 * 4 + 2 * half + at % 2];
      sum = (product.add ? sum : 0) + Dot(left[half], right);
    }
  }
}

void StartOnPairs(PendingProduct product, const uint32_t* pairs) {
  CHECK_EQ((product.b - current->shared) % 1024, 0);
  const Meeting& meeting = current->Meet({pairs, 16});
  for (int lane = 0; lane < 4; ++lane)
    std::ranges::copy(meeting[Lane() / 4 * 4 + lane], &product.weights[16 * lane]);
  product.group = current->fiber().product_groups;
  current->fiber().products.push_back(product);
}

void ComputeAllBut(int groups) {
  Fiber& fiber = current->fiber();
  std::erase_if(fiber.products, [&](const PendingProduct& product) {
    const bool due = product.group < fiber.product_groups - groups;
    if (due) Compute(product);
    return due;
  });
  current->Meet({});
}

}  // namespace

void Emulate(const Launch& launch) {
  CHECK(launch.blocks > 0 && launch.threads > 0 && launch.threads % kWarpSize == 0);
  std::visit([&]<typename K>(const K&) { CHECK_LE(launch.threads, kThreadsOf<K>); }, launch.kernel);
  thread_local const auto block = std::make_unique_for_overwrite<Block>();
  current = block.get();
  for (int index = 0; index < launch.blocks; ++index) block->Run(launch, index);
}

int ThreadIndex() { return current->thread; }
int BlockThreads() { return current->launch->threads; }
int BlockIndex() { return current->index; }
int GridBlocks() { return current->launch->blocks; }
void SyncBlock() { current->Pause(Fiber::State::kAtBlock); }
std::byte* SharedMemory() { return current->shared; }

uint32_t Shuffle(uint32_t value, int from_lane) {
  return current->Meet({&value, 1}).at(from_lane)[0];
}

uint32_t WarpMax(uint32_t value) {
  return std::ranges::max(current->Meet({&value, 1}) | std::views::elements<0>);
}

void GiveRegisters() {}
void TakeRegisters() {}
void AllowNextKernel() {}
void AwaitEarlierKernels() { current->awaited_earlier = true; }
void Prefetch(const void* /*line*/) {}
void PrefetchRange(const void* /*start*/, int /*bytes*/) {}

void InitBarrier(Barrier* barrier, int arrivals) {
  current->barriers[barrier] = {arrivals, arrivals};
}

void Arrive(Barrier* barrier) {
  BarrierState& state = current->barriers.at(barrier);
  ++current->events;
  if (--state.missing > 0) return;
  CHECK(state.due.empty()) << "a stage is filled again before it is awaited";
  state = {state.arrivals, state.arrivals, state.parity ^ 1, {}, std::move(state.coming)};
}

void AwaitPhase(Barrier* barrier, int parity) {
  BarrierState& state = current->barriers.at(barrier);
  while (state.parity == parity) current->Pause(Fiber::State::kAtPhase);
  Land(state.due);
}

void CopyAsync(void* to, const void* from) { StartCopy(to, from, sizeof(Octet)); }
void CopyWordAsync(void* to, const void* from, bool zeros) {
  StartCopy(to, zeros ? nullptr : from, sizeof(uint32_t));
}
void AwaitCopies() { Land(current->fiber().copies); }
void FenceCopies() {}

void ArriveAfterCopies(Barrier* barrier) {
  std::ranges::move(std::exchange(current->fiber().copies, {}),
                    std::back_inserter(current->barriers.at(barrier).coming));
  Arrive(barrier);
}

void CopyRangeAsync(std::byte* to, const std::byte* from, int bytes, Barrier* barrier) {
  if (Lane() != 0) return;
  StartCopy(to, from, bytes);
  current->barriers.at(barrier).coming.push_back(current->fiber().copies.back());
  current->fiber().copies.pop_back();
  current->range_bytes += bytes;
}

void ArriveAfterRanges(Barrier* barrier, int bytes) {
  if (Lane() == 0) CHECK_EQ(std::exchange(current->range_bytes, 0), bytes);
  Arrive(barrier);
}

void MultiplyRuns(float* sums, int columns, const std::byte* a, const std::byte* b, bool add) {
  CHECK_EQ(((a - current->shared) | (b - current->shared)) % 1024, 0);
  current->fiber().products.push_back({sums, columns, a, b, add, current->fiber().product_groups});
}

void MultiplyPairs(float* sums, int columns, const uint32_t* a, const std::byte* b) {
  StartOnPairs({sums, columns, nullptr, b, /*add=*/true}, a);
}

void MixRows(float* sums, const uint32_t* weights, const std::byte* b, bool add) {
  StartOnPairs({sums, kRun, nullptr, b, add, 0, /*mixes=*/true}, weights);
}

void MakeNow(uint32_t* /*pairs*/, int /*count*/) {}
void BeginProducts() {}
void EndProducts() { ++current->fiber().product_groups; }
void AwaitEarlierProducts() { ComputeAllBut(1); }
void AwaitProducts(float* /*sums*/, int /*count*/) { ComputeAllBut(0); }

int32_t AtomicAdd(int32_t* to, int32_t value) { return std::exchange(*to, *to + value); }
float AtomicAdd(float* to, float value) { return std::exchange(*to, *to + value); }
uint64_t AtomicAdd(uint64_t* to, uint64_t value) { return std::exchange(*to, *to + value); }

void StoreIf(bool wanted, void* to, uint16_t bits) {
  if (wanted) *Aligned<uint16_t>(to) = bits;
}
void StoreIf(bool wanted, void* to, uint32_t bits) {
  if (wanted) *Aligned<uint32_t>(to) = bits;
}
void StoreIf(bool wanted, float* to, float first, float second) {
  if (wanted) *Aligned<Vector<float, 2>>(to) = {first, second};
}
void AddIf(bool wanted, float* to, float value) {
  if (wanted) *to += value;
}
void AddIf(bool wanted, float* to, float first, float second) {
  if (wanted) StoreIf(true, to, to[0] + first, to[1] + second);
}

void FenceDevice() {}
void Fence() { std::atomic_thread_fence(std::memory_order_acq_rel); }
uint64_t LoadAcquire(const uint64_t* from) {
  return std::atomic_ref(*const_cast<uint64_t*>(from)).load();
}
void StoreRelease(uint64_t* to, uint64_t value) { std::atomic_ref(*to).store(value); }
// No thread waits for another of the same GPU, so it is another GPU or a relay that must run.
void Relax() { std::this_thread::sleep_for(std::chrono::microseconds(20)); }

uint64_t Nanoseconds() {
  return std::chrono::nanoseconds(std::chrono::steady_clock::now().time_since_epoch()).count();
}

float Exp2(float value) { return std::exp2(value); }
float Reciprocal(float value) { return 1 / value; }
uint32_t FmaPair(uint32_t a, uint32_t b, uint32_t c) {
  const auto half = [&](int shift) {
    const auto of = [&](uint32_t pair) { return ToFloat({static_cast<uint16_t>(pair >> shift)}); };
    return static_cast<float>(static_cast<double>(of(a)) * of(b) + of(c));
  };
  return RoundPair(half(0), half(16));
}
uint32_t RoundPair(float low, float high) {
  return ToBf16(low).bits | uint32_t{ToBf16(high).bits} << 16;
}

}  // namespace shoal::cuda
