// For each line of input, prints as JSON what this machine's cores can do just then: bytes read
// from memory, and multiply-adds at each precision, in a second.
#include <sched.h>

#include <algorithm>
#include <chrono>
#include <iostream>
#include <string>
#include <thread>
#include <vector>

#include "benchmark/benchmark.h"
#include "kernels/cpu/cpu_backend.h"
#include "nlohmann/json.hpp"

#define HWY_DISABLED_TARGETS (HWY_AVX10_2 | HWY_AVX3_SPR | HWY_SSE4 | HWY_SSSE3 | HWY_ALL_SVE)
#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "tests/bench/ceilings.cc"
#include "hwy/foreach_target.h"

#include "hwy/highway.h"

HWY_BEFORE_NAMESPACE();
namespace shoal::HWY_NAMESPACE {

namespace hn = hwy::HWY_NAMESPACE;

constexpr hn::ScalableTag<float> kFloats;
constexpr hn::ScalableTag<int32_t> kInts;

// Each of these returns how much it has done.

// In several streams, which a core reads faster than one.
template <size_t kStreams>
double ReadIn(const int32_t* values, size_t size) {
  const size_t part = size / kStreams / hn::Lanes(kInts) * hn::Lanes(kInts);
  auto all = hn::Zero(kInts);
  for (size_t at = 0; at < part; at += hn::Lanes(kInts)) {
#pragma GCC unroll 8
    for (size_t stream = 0; stream < kStreams; ++stream) {
      all = hn::Xor(all, hn::LoadU(kInts, values + stream * part + at));
    }
  }
  benchmark::DoNotOptimize(hn::ReduceSum(kInts, all));
  return static_cast<double>(part * kStreams * sizeof(int32_t));
}
double Read2(const int32_t* values, size_t size) { return ReadIn<2>(values, size); }
double Read4(const int32_t* values, size_t size) { return ReadIn<4>(values, size); }
double Read8(const int32_t* values, size_t size) { return ReadIn<8>(values, size); }

// step(a, b, sum) does `per_lane` multiply-adds in each lane. All sums stay in registers.
template <typename Factor, typename Tag, typename Step>
HWY_INLINE double Repeat(Tag tag, int per_lane, const int32_t* values, Step step) {
  constexpr int kTurns = 1 << 24;
  const auto factor = [&](int at) HWY_ATTR {
    return hn::BitCast(hn::Repartition<Factor, Tag>(), hn::Set(kInts, values[at]));
  };
  // In Highway's own type, GCC would copy each sum at every turn.
  using Sum [[gnu::vector_size(sizeof(hn::Vec<Tag>))]] = hn::TFromD<Tag>;
  Sum sums[6][2] = {};
  for (int turn = 0; turn < kTurns; ++turn) {
#pragma GCC unroll 6
    for (int row = 0; row < 6; ++row) {
#pragma GCC unroll 2
      for (int column = 0; column < 2; ++column) {
        Sum& sum = sums[row][column];
        const hn::Vec<Tag> before{__builtin_bit_cast(decltype(hn::Zero(tag).raw), sum)};
        sum = __builtin_bit_cast(
            Sum, step(factor(turn % 64 + 4 + row), factor(turn % 64 + column), before).raw);
      }
    }
  }
  Sum all = {};
#pragma GCC unroll 12
  for (int at = 0; at < 12; ++at) all += sums[at / 2][at % 2];
  benchmark::DoNotOptimize(all);
  return 12.0 * kTurns * hn::Lanes(tag) * per_lane;
}

double Bf16s(const int32_t* values, size_t /*size*/) {
#if HWY_NATIVE_DOT_BF16
  return Repeat<hwy::bfloat16_t>(kFloats, 2, values, [](auto a, auto b, auto sum) HWY_ATTR {
    auto unused = hn::Zero(kFloats);
    return hn::ReorderWidenMulAccumulate(kFloats, a, b, sum, unused);
  });
#else
  return Repeat<float>(kFloats, 1, values,
                       [](auto a, auto b, auto sum) HWY_ATTR { return hn::MulAdd(a, b, sum); });
#endif
}

double Int8s(const int32_t* values, size_t /*size*/) {
  return Repeat<int8_t>(kInts, 4, values, [](auto a, auto b, auto sum) HWY_ATTR {
    return hn::SumOfMulQuadAccumulate(kInts, hn::BitCast(hn::ScalableTag<uint8_t>(), a), b, sum);
  });
}

double Int16s(const int32_t* values, size_t /*size*/) {
  return Repeat<int16_t>(kInts, 2, values, [](auto a, auto b, auto sum) HWY_ATTR {
    return hn::Add(sum, hn::WidenMulPairwiseAdd(kInts, a, b));
  });
}

}  // namespace shoal::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace shoal {

HWY_EXPORT(Read2);
HWY_EXPORT(Read4);
HWY_EXPORT(Read8);
HWY_EXPORT(Bf16s);
HWY_EXPORT(Int8s);
HWY_EXPORT(Int16s);

void RunOn(int cpu) {
  cpu_set_t only{};
  CPU_SET(cpu, &only);
  sched_setaffinity(0, sizeof(only), &only);
}

void MeasureOnDemand() {
  cpu_set_t allowed;
  sched_getaffinity(0, sizeof(allowed), &allowed);
  std::vector<int> cpus;
  for (int cpu = 0; cpu < CPU_SETSIZE; ++cpu) {
    if (CPU_ISSET(cpu, &allowed)) cpus.push_back(cpu);
  }
  const auto threads = static_cast<int>(cpus.size());
  const std::unique_ptr<Backend> backend = CreateCpuBackend(CpuTargets()[0], 1).value();
  const DeviceBytes memory = backend->Reserve(size_t{2} << 30).value();
  CHECK_OK(backend->Back(memory));
  const DeviceSpan<int32_t> values = memory.As<int32_t>();
  std::fill_n(values.address(), values.size(), 0x3c013c01);
  const size_t share = values.size() / threads;

  const auto best = [&](auto... works) {
    double fastest = 0;
    for (const auto work : {works...}) {
      std::vector<double> done(threads);
      const auto start = std::chrono::steady_clock::now();
      std::vector<std::jthread> all;
      all.reserve(threads);
      for (int thread = 0; thread < threads; ++thread) {
        all.emplace_back([&, thread] {
          RunOn(cpus[thread]);
          done[thread] = work(values.address() + thread * share, share);
        });
      }
      all.clear();
      const std::chrono::duration<double> time = std::chrono::steady_clock::now() - start;
      fastest = std::max(fastest, done[0] * threads / time.count());
    }
    return fastest;
  };
  hwy::GetChosenTarget().Update(hwy::SupportedTargets());
  for (std::string line; std::getline(std::cin, line);) {
    const nlohmann::json ceilings = {
        {"bf16", best(HWY_DYNAMIC_POINTER(Bf16s))},
        {"integer", best(HWY_DYNAMIC_POINTER(Int8s), HWY_DYNAMIC_POINTER(Int16s))},
        {"bytes",
         best(HWY_DYNAMIC_POINTER(Read2), HWY_DYNAMIC_POINTER(Read4), HWY_DYNAMIC_POINTER(Read8))}};
    std::cout << ceilings << '\n';
  }
}

}  // namespace shoal

int main() { shoal::MeasureOnDemand(); }
#endif
