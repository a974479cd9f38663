// All that the kernels use of the hardware. Under any other compiler than nvcc these are only
// declared, and the tests' emulator defines them.
//
// They are shaped after sm_90's instructions. Other GPUs get the same effects from sm_80's.
#pragma once

#include <cstddef>
#include <cstdint>

#ifdef __CUDACC__
#define SHOAL_DEVICE __device__ __forceinline__
#define SHOAL_UNROLL _Pragma("unroll")
#define SHOAL_ROLLED _Pragma("unroll 1")
#define SHOAL_PRIMITIVE(signature, ...) SHOAL_DEVICE signature __VA_ARGS__
#else
#define SHOAL_DEVICE inline
#define SHOAL_UNROLL
#define SHOAL_ROLLED
#define SHOAL_PRIMITIVE(signature, ...) signature;
#endif

#ifdef __CUDA_ARCH_FEAT_SM90_ALL
#define SHOAL_ON_SM90(...) __VA_ARGS__
#define SHOAL_ELSEWHERE(...)
#else
#define SHOAL_ON_SM90(...)
#define SHOAL_ELSEWHERE(...) __VA_ARGS__
#endif

namespace shoal::cuda {

inline constexpr int kWarpSize = 32;

// clang-format off

// Threads.

// sm_80's products take more registers. Reading this afresh keeps the compiler from holding on to
// all that is derived from it.
SHOAL_PRIMITIVE(int ThreadIndex(), {
  int index = threadIdx.x;
  SHOAL_ELSEWHERE(asm volatile("mov.u32 %0, %%tid.x;" : "=r"(index));)
  return index;
})
SHOAL_PRIMITIVE(int BlockThreads(), { return blockDim.x; })
SHOAL_PRIMITIVE(int BlockIndex(), { return blockIdx.x; })
SHOAL_PRIMITIVE(int GridBlocks(), { return gridDim.x; })
SHOAL_PRIMITIVE(void SyncBlock(), { __syncthreads(); })

// Every lane of the warp must call these two.
SHOAL_PRIMITIVE(uint32_t Shuffle(uint32_t value, int from_lane), {
  return __shfl_sync(0xffffffff, value, from_lane);
})
SHOAL_PRIMITIVE(uint32_t WarpMax(uint32_t value), { return __reduce_max_sync(0xffffffff, value); })

// A kernel may start once every block of the one before it has allowed that. Until a block has
// awaited the earlier ones, it may read only what the host has written. The first block always
// awaits them, so kernels end in order. Others with no work may leave their place to later kernels.
SHOAL_PRIMITIVE(void AllowNextKernel(), {
  SHOAL_ON_SM90(asm volatile("griddepcontrol.launch_dependents;" ::: "memory");)
})
SHOAL_PRIMITIVE(void AwaitEarlierKernels(), {
  SHOAL_ON_SM90(asm volatile("griddepcontrol.wait;" ::: "memory");)
})

// In a block of three teams, one gives up registers, and the other two take them.
SHOAL_PRIMITIVE(void GiveRegisters(), {
  SHOAL_ON_SM90(asm volatile("setmaxnreg.dec.sync.aligned.u32 72;");)
})
SHOAL_PRIMITIVE(void TakeRegisters(), {
  SHOAL_ON_SM90(asm volatile("setmaxnreg.inc.sync.aligned.u32 216;");)
})

// For a thread that waits on memory.
SHOAL_PRIMITIVE(void Relax(), { __nanosleep(40); })

SHOAL_PRIMITIVE(uint64_t Nanoseconds(), {
  uint64_t now;
  asm volatile("mov.u64 %0, %%globaltimer;" : "=l"(now));
  return now;
})

// Arithmetic.

SHOAL_PRIMITIVE(float Exp2(float value), {
  asm("ex2.approx.ftz.f32 %0, %0;" : "+f"(value));
  return value;
})
SHOAL_PRIMITIVE(float Reciprocal(float value), {
  asm("rcp.approx.ftz.f32 %0, %0;" : "+f"(value));
  return value;
})
SHOAL_PRIMITIVE(uint32_t RoundPair(float low, float high), {
  uint32_t pair;
  asm("cvt.rn.bf16x2.f32 %0, %1, %2;" : "=r"(pair) : "f"(high), "f"(low));
  return pair;
})
// a * b + c, for pairs in BF16, subnormal ones too.
SHOAL_PRIMITIVE(uint32_t FmaPair(uint32_t a, uint32_t b, uint32_t c), {
  asm("fma.rn.bf16x2 %0, %0, %1, %2;" : "+r"(a) : "r"(b), "r"(c));
  return a;
})

// Global memory.

// These return the value before.
SHOAL_PRIMITIVE(int32_t AtomicAdd(int32_t* to, int32_t value), { return atomicAdd(to, value); })
SHOAL_PRIMITIVE(float AtomicAdd(float* to, float value), { return atomicAdd(to, value); })
SHOAL_PRIMITIVE(uint64_t AtomicAdd(uint64_t* to, uint64_t value), {
  return atomicAdd(reinterpret_cast<unsigned long long*>(to), value);
})

// With an `if`, the compiler would branch round each of these. Adding is atomic.
#define SHOAL_IF(instruction, wanted, to, ...)                                   \
  asm volatile("{ .reg .pred go; setp.ne.u32 go, %0, 0; @go " instruction "; }" \
               :: "r"(uint32_t{wanted}), "l"(to), __VA_ARGS__)
SHOAL_PRIMITIVE(void StoreIf(bool wanted, void* to, uint16_t bits), {
  SHOAL_IF("st.global.b16 [%1], %2", wanted, to, "h"(bits));
})
SHOAL_PRIMITIVE(void StoreIf(bool wanted, void* to, uint32_t bits), {
  SHOAL_IF("st.global.b32 [%1], %2", wanted, to, "r"(bits));
})
SHOAL_PRIMITIVE(void StoreIf(bool wanted, float* to, float first, float second), {
  SHOAL_IF("st.global.v2.f32 [%1], {%2, %3}", wanted, to, "f"(first), "f"(second));
})
SHOAL_PRIMITIVE(void AddIf(bool wanted, float* to, float value), {
  SHOAL_IF("red.global.add.f32 [%1], %2", wanted, to, "f"(value));
})
SHOAL_PRIMITIVE(void AddIf(bool wanted, float* to, float first, float second), {
  SHOAL_ON_SM90(SHOAL_IF("red.global.add.v2.f32 [%1], {%2, %3}", wanted, to, "f"(first), "f"(second));)
  SHOAL_ELSEWHERE(AddIf(wanted, to, first); AddIf(wanted, to + 1, second);)
})

SHOAL_PRIMITIVE(void FenceDevice(), { asm volatile("fence.acq_rel.gpu;" ::: "memory"); })

// These order memory for other devices and the host too.
SHOAL_PRIMITIVE(void Fence(), { asm volatile("fence.acq_rel.sys;" ::: "memory"); })
SHOAL_PRIMITIVE(uint64_t LoadAcquire(const uint64_t* from), {
  uint64_t value;
  asm volatile("ld.acquire.sys.u64 %0, [%1];" : "=l"(value) : "l"(from) : "memory");
  return value;
})
SHOAL_PRIMITIVE(void StoreRelease(uint64_t* to, uint64_t value), {
  asm volatile("st.release.sys.u64 [%0], %1;" :: "l"(to), "l"(value) : "memory");
})

// Hints to bring a line, or a range aligned to 16 bytes, into L2.
SHOAL_PRIMITIVE(void Prefetch(const void* line), {
  asm volatile("prefetch.global.L2 [%0];" :: "l"(line));
})
SHOAL_PRIMITIVE(void PrefetchRange([[maybe_unused]] const void* start, [[maybe_unused]] int bytes), {
  SHOAL_ON_SM90(asm volatile("cp.async.bulk.prefetch.L2.global [%0], %1;" :: "l"(start), "r"(bytes));)
})

// Shared memory.

SHOAL_PRIMITIVE(std::byte* SharedMemory(), {
  extern __shared__ __align__(1024) std::byte shared_memory[];
  return shared_memory;
})

// Goes through phases, each of which ends with a set number of arrivals.
enum class Barrier : uint64_t {};

#ifdef __CUDACC__
SHOAL_DEVICE uint32_t InShared(const void* address) { return __cvta_generic_to_shared(address); }
#endif

// SyncBlock() must follow.
SHOAL_PRIMITIVE(void InitBarrier(Barrier* barrier, int arrivals), {
  asm volatile("mbarrier.init.shared.b64 [%0], %1;" :: "r"(InShared(barrier)), "r"(arrivals) : "memory");
  SHOAL_ON_SM90(asm volatile("fence.proxy.async.shared::cta;" ::: "memory");)
})
SHOAL_PRIMITIVE(void Arrive(Barrier* barrier), {
  asm volatile("mbarrier.arrive.shared.b64 _, [%0];" :: "r"(InShared(barrier)) : "memory");
})
// Waits while the number of the current phase has this parity.
SHOAL_PRIMITIVE(void AwaitPhase(Barrier* barrier, int parity), {
  for (uint32_t over = 0; over == 0;) {
    asm volatile("{ .reg .pred over; mbarrier." SHOAL_ON_SM90("try") SHOAL_ELSEWHERE("test")
                 "_wait.parity.shared.b64 over, [%1], %2; selp.u32 %0, 1, 0, over; }"
                 : "=r"(over) : "r"(InShared(barrier)), "r"(parity) : "memory");
  }
})

// These start to copy from global to shared memory: 16 aligned bytes, or else 4 bytes or 4 zeros.
SHOAL_PRIMITIVE(void CopyAsync(void* to, const void* from), {
  asm volatile("cp.async.cg.shared.global [%0], [%1], 16;" :: "r"(InShared(to)), "l"(from) : "memory");
})
SHOAL_PRIMITIVE(void CopyWordAsync(void* to, const void* from, bool zeros), {
  asm volatile("cp.async.ca.shared.global [%0], [%1], 4, %2;"
               :: "r"(InShared(to)), "l"(from), "r"(zeros ? 0 : 4) : "memory");
})
// Both are for all such copies of this thread.
SHOAL_PRIMITIVE(void AwaitCopies(), { asm volatile("cp.async.wait_all;" ::: "memory"); })
SHOAL_PRIMITIVE(void ArriveAfterCopies(Barrier* barrier), {
  asm volatile("cp.async.mbarrier.arrive.noinc.shared.b64 [%0];" :: "r"(InShared(barrier)) : "memory");
})
// Lets the tensor cores see them, once they are complete.
SHOAL_PRIMITIVE(void FenceCopies(), {
  SHOAL_ON_SM90(asm volatile("fence.proxy.async.shared::cta;" ::: "memory");)
})

// A whole warp starts copies of aligned ranges, and then arrives with the sum of their sizes.
inline constexpr int kRangeArrivals = SHOAL_ON_SM90(1) SHOAL_ELSEWHERE(kWarpSize);
#ifdef __CUDACC__
SHOAL_DEVICE bool IsElected() {
  uint32_t elected = 0;
  SHOAL_ON_SM90(asm volatile("{ .reg .pred one; elect.sync _|one, 0xffffffff; selp.u32 %0, 1, 0, one; }"
                             : "=r"(elected));)
  return elected != 0;
}
#endif
SHOAL_PRIMITIVE(void CopyRangeAsync(std::byte* to, const std::byte* from, int bytes,
                                    [[maybe_unused]] Barrier* barrier), {
  SHOAL_ON_SM90(if (IsElected()) {
    asm volatile("cp.async.bulk.shared::cluster.global.mbarrier::complete_tx::bytes [%0], [%1], %2, [%3];"
                 :: "r"(InShared(to)), "l"(from), "r"(bytes), "r"(InShared(barrier)) : "memory");
  })
  SHOAL_ELSEWHERE(SHOAL_ROLLED for (int at = (ThreadIndex() & 31) * 16; at < bytes; at += kWarpSize * 16) {
    CopyAsync(to + at, from + at);
  })
})
SHOAL_PRIMITIVE(void ArriveAfterRanges(Barrier* barrier, [[maybe_unused]] int bytes), {
  SHOAL_ON_SM90(if (IsElected()) {
    asm volatile("mbarrier.arrive.expect_tx.shared.b64 _, [%0], %1;"
                 :: "r"(InShared(barrier)), "r"(bytes) : "memory");
  })
  SHOAL_ELSEWHERE(ArriveAfterCopies(barrier);)
})

// Tensor cores.
//
// A team of four warps multiplies runs of panels (packing.h), aligned to 1024 bytes, into 64 rows
// of sums. With r = 16 * (warp % 4) + lane / 4 and c = 8 * i + 2 * (lane % 4), a thread's sums
// from 4 * i on are [r][c], [r][c + 1], [r + 8][c] and [r + 8][c + 1].
//
// Products run in the background, in groups. Their sums and operands must be left alone until they
// have been awaited.

#ifdef __CUDA_ARCH_FEAT_SM90_ALL
#define SHOAL_4(at) "+f"(sums[at]), "+f"(sums[at + 1]), "+f"(sums[at + 2]), "+f"(sums[at + 3])
#define SHOAL_16(at) SHOAL_4(at), SHOAL_4(at + 4), SHOAL_4(at + 8), SHOAL_4(at + 12)
#define SHOAL_SUMS_8 "%0, %1, %2, %3"
#define SHOAL_SUMS_32 SHOAL_SUMS_8 ", %4, %5, %6, %7, %8, %9, %10, %11, %12, %13, %14, %15"
#define SHOAL_SUMS_64 SHOAL_SUMS_32 ", %16, %17, %18, %19, %20, %21, %22, %23, %24, %25, %26, %27, %28, %29, %30, %31"
#define SHOAL_SUMS_96 SHOAL_SUMS_64 ", %32, %33, %34, %35, %36, %37, %38, %39, %40, %41, %42, %43, %44, %45, %46, %47"
#define SHOAL_SUMS_128 SHOAL_SUMS_96 ", %48, %49, %50, %51, %52, %53, %54, %55, %56, %57, %58, %59, %60, %61, %62, %63"
#define SHOAL_WGMMA(columns, adds) \
  "{ .reg .pred add; setp.ne.u32 add, %" #adds ", 0; wgmma.mma_async.sync.aligned.m64n" #columns \
  "k16.f32.bf16.bf16 {" SHOAL_SUMS_##columns "}, "
// Calls `form` with the number of columns, the numbers of the operands after the sums, and the sums.
#define SHOAL_BY_COLUMNS(form)                                                                    \
  if (columns == 8) form(8, 4, 5, 6, 7, 8, 9, SHOAL_4(0));                                        \
  if (columns == 32) form(32, 16, 17, 18, 19, 20, 21, SHOAL_16(0));                               \
  if (columns == 64) form(64, 32, 33, 34, 35, 36, 37, SHOAL_16(0), SHOAL_16(16));                 \
  if (columns == 96) form(96, 48, 49, 50, 51, 52, 53, SHOAL_16(0), SHOAL_16(16), SHOAL_16(32));   \
  if (columns == 128) form(128, 64, 65, 66, 67, 68, 69, SHOAL_16(0), SHOAL_16(16), SHOAL_16(32), SHOAL_16(48))

// Groups of 8 rows are 1024 bytes apart, and swizzled over 128 bytes.
SHOAL_DEVICE uint64_t Describe(const std::byte* run) {
  return InShared(run) >> 4 & 0x3fff | uint64_t{1} << 16 | uint64_t{1024 >> 4} << 32 | uint64_t{1} << 62;
}

SHOAL_DEVICE void MultiplyStep(float* sums, int columns, const std::byte* a, const std::byte* b,
                               int step, uint32_t add) {
  const uint64_t left = Describe(a) + 2 * step;
  const uint64_t right = Describe(b) + 2 * step;
#define SHOAL_FORM(columns, adds, first, second, x, y, z, ...)                        \
  asm volatile(SHOAL_WGMMA(columns, adds) "%" #first ", %" #second ", add, 1, 1, 0, 0; }" \
               : __VA_ARGS__ : "r"(add), "l"(left), "l"(right) : "memory")
  SHOAL_BY_COLUMNS(SHOAL_FORM);
#undef SHOAL_FORM
}

SHOAL_DEVICE void MultiplyStep(float* sums, int columns, const uint32_t* a, const std::byte* b,
                               int step) {
  const uint64_t right = Describe(b) + 2 * step;
#define SHOAL_FORM(columns, adds, a0, a1, a2, a3, second, ...)                                   \
  asm volatile(SHOAL_WGMMA(columns, adds) "{%" #a0 ", %" #a1 ", %" #a2 ", %" #a3 "}, %" #second  \
               ", add, 1, 1, 0; }"                                                               \
               : __VA_ARGS__ : "r"(1), "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "l"(right) : "memory")
  SHOAL_BY_COLUMNS(SHOAL_FORM);
#undef SHOAL_FORM
}

SHOAL_DEVICE void MixStep(float* sums, const uint32_t* a, const std::byte* b, uint32_t add) {
  asm volatile(SHOAL_WGMMA(64, 32) "{%33, %34, %35, %36}, %37, add, 1, 1, 1; }"
        : SHOAL_16(0), SHOAL_16(16)
        : "r"(add), "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "l"(Describe(b)) : "memory");
}
#elif defined(__CUDACC__)
// Loads four squares of 8 rows and 8 columns. Lanes 8 * i to 8 * i + 7 name the rows of square i.
template <bool kTransposed>
SHOAL_DEVICE void LoadSquares(uint32_t (&to)[4], const std::byte* run, uint32_t row, uint32_t octet) {
  const uint32_t from = InShared(run) + row * 128 + (octet ^ row % 8) * 16;
  if (kTransposed) {
    asm volatile("ldmatrix.sync.aligned.m8n8.x4.trans.shared.b16 {%0, %1, %2, %3}, [%4];"
                 : "=r"(to[0]), "=r"(to[1]), "=r"(to[2]), "=r"(to[3]) : "r"(from) : "memory");
  } else {
    asm volatile("ldmatrix.sync.aligned.m8n8.x4.shared.b16 {%0, %1, %2, %3}, [%4];"
                 : "=r"(to[0]), "=r"(to[1]), "=r"(to[2]), "=r"(to[3]) : "r"(from) : "memory");
  }
}

SHOAL_DEVICE void Mma(float* sums, const uint32_t* a, const uint32_t* b) {
  asm volatile("mma.sync.aligned.m16n8k16.row.col.f32.bf16.bf16.f32 "
               "{%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, {%0, %1, %2, %3};"
               : "+f"(sums[0]), "+f"(sums[1]), "+f"(sums[2]), "+f"(sums[3])
               : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "r"(b[0]), "r"(b[1]));
}

SHOAL_DEVICE void ClearUnless(bool add, float* sums, int count) {
  SHOAL_UNROLL
  for (int at = 0; at < count; ++at) sums[at] = add ? sums[at] : 0;
}

SHOAL_DEVICE void MultiplyStep(float* sums, int columns, const uint32_t* a, const std::byte* b,
                               int step) {
  const uint32_t thread = ThreadIndex();
  SHOAL_UNROLL
  for (int column = 0; column < columns; column += 16) {
    uint32_t right[4];
    LoadSquares<false>(right, b + column * 128, thread % 8 + (columns > 8 ? thread / 16 % 2 * 8 : 0),
                       2 * step + thread / 8 % 2);
    Mma(sums + column / 2, a, right);
    if (columns > 8) Mma(sums + column / 2 + 4, a, right + 2);
  }
}

SHOAL_DEVICE void MultiplyStep(float* sums, int columns, const std::byte* a, const std::byte* b,
                               int step, bool /*add*/) {
  const uint32_t thread = ThreadIndex();
  uint32_t left[4];
  LoadSquares<false>(left, a, thread / 32 % 4 * 16 + thread % 16, 2 * step + thread / 16 % 2);
  MultiplyStep(sums, columns, left, b, step);
}

SHOAL_DEVICE void MixStep(float* sums, const uint32_t* a, const std::byte* b, bool /*add*/) {
  const uint32_t thread = ThreadIndex();
  SHOAL_UNROLL
  for (int part = 0; part < 4; ++part) {
    uint32_t right[4];
    LoadSquares<true>(right, b, thread % 16, 2 * part + thread / 16 % 2);
    Mma(sums + 8 * part, a, right);
    Mma(sums + 8 * part + 4, a, right + 2);
  }
}
#endif

// sums[r][c] = a[r] . b[c], or that added to them. `columns` is a constant: 8, or a multiple of 32
// up to 128.
SHOAL_PRIMITIVE(void MultiplyRuns(float* sums, int columns, const std::byte* a, const std::byte* b,
                                  bool add), {
  SHOAL_ON_SM90(SHOAL_UNROLL) SHOAL_ELSEWHERE(ClearUnless(add, sums, columns / 2); SHOAL_ROLLED)
  for (int step = 0; step < 4; ++step) MultiplyStep(sums, columns, a, b, step, add || step > 0);
})

// Adds the same, with `a` in registers: in pairs, in the order of sums.
SHOAL_PRIMITIVE(void MultiplyPairs(float* sums, int columns, const uint32_t* a, const std::byte* b), {
  SHOAL_UNROLL
  for (int step = 0; step < 4; ++step) MultiplyStep(sums, columns, a + 4 * step, b, step);
})

// sums[r] = the 64 rows of b, each times its weights[r][c], or that added to them. The weights are
// in pairs, in the order of sums.
SHOAL_PRIMITIVE(void MixRows(float* sums, const uint32_t* weights, const std::byte* b, bool add), {
  SHOAL_ELSEWHERE(ClearUnless(add, sums, 32);)
  SHOAL_UNROLL
  for (int step = 0; step < 4; ++step) MixStep(sums, weights + 4 * step, b + 2048 * step, add || step > 0);
})

SHOAL_PRIMITIVE(void BeginProducts(), {
  SHOAL_ON_SM90(asm volatile("wgmma.fence.sync.aligned;" ::: "memory");)
})
SHOAL_PRIMITIVE(void EndProducts(), {
  SHOAL_ON_SM90(asm volatile("wgmma.commit_group.sync.aligned;" ::: "memory");)
})
// Waits for all groups but the last.
SHOAL_PRIMITIVE(void AwaitEarlierProducts(), {
  SHOAL_ON_SM90(asm volatile("wgmma.wait_group.sync.aligned 1;" ::: "memory");)
})
// Keeps the compiler from making these any later.
SHOAL_PRIMITIVE(void MakeNow([[maybe_unused]] uint32_t* pairs, [[maybe_unused]] int count), {
  SHOAL_ON_SM90(SHOAL_UNROLL for (int at = 0; at < count; ++at) {
    asm volatile("" : "+r"(pairs[at]) :: "memory");
  })
})
// Waits for all, and keeps the compiler from using these sums sooner.
SHOAL_PRIMITIVE(void AwaitProducts(float* sums, int count), {
  SHOAL_ON_SM90(asm volatile("wgmma.wait_group.sync.aligned 0;" ::: "memory");)
  SHOAL_UNROLL
  for (int at = 0; at < count; ++at) asm volatile("" : "+f"(sums[at]) :: "memory");
})
// clang-format on

}  // namespace shoal::cuda
