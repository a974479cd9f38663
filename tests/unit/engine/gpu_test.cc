// Graphs and the mailbox transport, on the emulator or on a real GPU.
#include <future>

#include "absl/strings/str_replace.h"
#include "engine/self_check.h"
#include "kernels/cuda/gpu.h"
#include "tests/support/status_matchers.h"
#include "tests/support/targets.h"
#include "tests/unit/engine/workload.h"

namespace shoal {
namespace {

class GpuEngineTest : public testing::TestWithParam<std::string> {
 protected:
  // One process cannot open its own memory as a peer's on a real GPU, so that uses the relay.
  static std::vector<bool> Directness() {
    const std::unique_ptr<cuda::Gpu> gpu = cuda::OpenGpu(0).value();
    const cuda::Gpu::Shareable own = gpu->AllocateShareable(1).value();
    return gpu->OpenShared(own.handle, 1).ok() ? std::vector{false, true} : std::vector{false};
  }

  static LocalGroup::Options OptionsFor(int workers, int max_tokens, bool direct) {
    return {.workers = workers,
            .deferring = false,
            .max_tokens = max_tokens,
            .target = GetParam(),
            .direct = direct};
  }

  static const Outputs& Expected() {
    static const Outputs outputs = ReferenceOn(GetParam());
    return outputs;
  }
};

GTEST_ALLOW_UNINSTANTIATED_PARAMETERIZED_TEST(GpuEngineTest);
INSTANTIATE_TEST_SUITE_P(Targets, GpuEngineTest, testing::ValuesIn(GpuTargets()), TargetName);

TEST_P(GpuEngineTest, PassesItsCheckAgainstTheCpu) {
  ModelSpec spec =
      DescribeModel(absl::StrReplaceAll(kTinyConfig, {{"\"head_dim\": 12", "\"head_dim\": 64"}}))
          .value();
  for (const WeightFormat format : {WeightFormat::kBf16, WeightFormat::kInt4}) {
    spec.format = format;
    EXPECT_OK(CheckAgainstCpu(*CreateBackend(GetParam()).value(), spec));
  }
}

TEST_P(GpuEngineTest, PassesItsCheckWithAState) {
  for (const char* config : kTinyStatefulConfigs)
    EXPECT_OK(CheckAgainstCpu(*CreateBackend(GetParam()).value(), DescribeModel(config).value()));
}

// A graph holds every address and launch argument, so one that had changed would change the bits.
TEST_P(GpuEngineTest, LayoutsChangeNoBitAndCaptureNothing) {
  for (const bool direct : Directness()) {
    LocalGroup group(OptionsFor(3, 48, direct));
    const uint64_t captures = group.worker(1).backend->captures();
    EXPECT_GT(captures, 0);
    Deal(group, {1});
    for (const std::vector<int>& members : {std::vector{1}, {0, 1}, {0, 1, 2}, {1, 2}, {1}}) {
      group.Begin(members, /*replicas=*/members.size() == 3 ? 2 : 1);
      group.Run(3);
      ASSERT_TRUE(group.busy());
    }
    EXPECT_TRUE(group.Finish() == Expected()) << direct;
    EXPECT_EQ(group.worker(1).backend->captures(), captures);
  }
}

TEST_P(GpuEngineTest, RoundsAndReplicasChangeNoBit) {
  for (const bool direct : Directness()) {
    LocalGroup group(OptionsFor(3, 40, direct));
    group.rule.evenly = direct;
    group.Begin({0, 1, 2}, /*replicas=*/2);
    Deal(group, {0, 1, 2});
    EXPECT_TRUE(group.Finish() == Expected()) << direct;
  }
}

TEST_P(GpuEngineTest, StepsThatAreEnqueuedAheadChangeNoBit) {
  // They cross a page. One stops early, one runs to its length, and one worker has no request.
  std::vector<Request> requests = {Requests()[2], Requests()[4]};
  const auto run = [&](int workers, bool ahead) {
    LocalGroup group(OptionsFor(workers, 128, Directness().back()));
    group.Begin(workers == 1 ? std::vector{0} : std::vector{0, 1});
    for (const Request& request : requests) group.scheduler(0).Add(request);
    int steps_ahead = 0;
    while (ahead && group.busy()) {
      const size_t before = group.worker(0).records.size();
      for (const absl::StatusOr<uint64_t>& result : group.Step()) CHECK_OK(result);
      steps_ahead += group.worker(0).records.size() == before + 1 &&
                     group.worker(0).records.size() < group.worker(0).engine->next_step();
    }
    while (group.busy()) group.Run(1);
    EXPECT_TRUE(!ahead || steps_ahead > 5 || !group.worker(0).transport->runs_ahead());
    return group.outputs();
  };
  requests[0].sampling.stop_tokens = {run(1, /*ahead=*/false).at(requests[0].id)[6].token};
  const Outputs expected = run(1, /*ahead=*/false);
  EXPECT_LE(expected.at(requests[0].id).size(), 7);
  EXPECT_TRUE(run(1, /*ahead=*/true) == expected);
  EXPECT_TRUE(run(2, /*ahead=*/true) == expected);
}

// Two choices fill the same page while steps run ahead, and a third request then reuses it.
TEST_P(GpuEngineTest, PagesThatAreFilledAheadAreSharedAndChangeNoBit) {
  LocalGroup group(OptionsFor(1, 128, Directness().back()));
  group.Begin({0});
  const Request first = Requests()[2];
  const Request twin = Continuation(first, Expected(), 0);
  group.scheduler(0).Add(first);
  group.scheduler(0).Add(twin);
  const std::vector<OutputToken>& expected = Expected().at(first.id);
  EXPECT_TRUE(group.Finish().at(first.id) == expected && group.outputs().at(twin.id) == expected);
  EXPECT_EQ(group.scheduler(0).pages_idle(), 1);

  Request next = Continuation(first, Expected(), 8);
  next.id = SequenceId{200};
  group.worker(0).records.clear();
  group.scheduler(0).Add(next);
  EXPECT_TRUE(std::ranges::equal(group.Finish().at(next.id), absl::MakeSpan(expected).subspan(8)));
  EXPECT_EQ(group.worker(0).records[0].tokens, 60 + 8 - kPageTokens);
}

TEST_P(GpuEngineTest, AWaitNamesItsPeerAndCanBeAbandoned) {
  for (const bool direct : Directness()) {
    LocalGroup group(OptionsFor(2, 128, direct));
    group.Begin({0, 1});
    Deal(group, {0, 1});
    group.Run(2);
    // Worker 1 opens the step, and then its GPU does nothing.
    group.worker(1).backend->EnqueueHostCall([] { return absl::InternalError("it has failed"); });
    LinkTransport& transport = *group.worker(0).transport;
    const auto step = [&](int id) {
      Engine& engine = *group.worker(id).engine;
      const absl::Status status = engine.Step(0).status();
      return status.ok() ? engine.Land() : status;
    };
    auto waiting = std::async(std::launch::async, step, 0);
    EXPECT_TRUE(absl::IsInternal(step(1)));
    while (transport.report().awaited != PeerId{1}) std::this_thread::yield();
    transport.AbandonEpochsBefore(2);
    EXPECT_TRUE(absl::IsAborted(waiting.get()));

    group.Restart();
    EXPECT_TRUE(group.Finish() == Expected()) << direct;
  }
}

}  // namespace
}  // namespace shoal
