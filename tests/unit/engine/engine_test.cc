// The same answer, however the work is divided or interrupted.
#include "gtest/gtest.h"
#include "tests/unit/engine/workload.h"

namespace shoal {
namespace {

const Outputs& Reference() {
  static const Outputs outputs = ReferenceOn(CpuTargets()[0]);
  return outputs;
}

TEST(DeferringBackendDeathTest, RunsNothingEarlyAndKeepsTheHostOut) {
  DeferringBackend backend(CreateCpuBackend(CpuTargets()[0], 1).value());
  const DeviceSpan<int> memory = backend.Reserve(4096).value().As<int>();
  CHECK_OK(backend.Back(memory.bytes()));
  const std::vector<int> in = {7};
  std::vector<int> out = {0};
  backend.Upload(memory, in);
  backend.Download(absl::MakeSpan(out), memory);
  EXPECT_EQ(out[0], 0);
  CHECK_OK(backend.Finish());
  EXPECT_EQ(out[0], 7);
  EXPECT_DEATH(out[0] = *static_cast<volatile int*>(memory.address()), "");
}

TEST(Engine, TheReferenceIsWholeAndDependsOnEveryExpert) {
  for (const Request& request : Requests()) {
    const int scored = request.sampling.score_prompt ? request.prompt_size - 1 : 0;
    EXPECT_EQ(Reference().at(request.id).size(), scored + request.sampling.max_tokens);
  }
  for (int expert = 0; expert < kTinyGrid.size(); ++expert) {
    LocalGroup group({.deferring = false, .max_tokens = 256});
    group.Begin({0});
    const ExpertStore& store = group.worker(0).model->experts();
    std::memset(store.Blob(ExpertId{expert}).address(), 0, store.blob_bytes());
    Deal(group, {0});
    EXPECT_FALSE(group.Finish() == Reference()) << expert;
  }
}

TEST(Engine, WorkersReplicasAndRoundsChangeNoBit) {
  struct Case {
    std::vector<int> members;
    int replicas;
    std::vector<int> with_requests;
    int max_tokens;  // When several workers fill their steps, the group needs several rounds.
  };
  const Case cases[] = {
      {{0}, 1, {0}, 64},       {{0, 1}, 1, {0, 1}, 512},     {{0, 1}, 2, {0, 1}, 37},
      {{0, 1, 2}, 1, {1}, 64}, {{0, 1, 2}, 1, {0, 1, 2}, 7}, {{0, 1, 2}, 2, {0, 2}, 48}};
  for (const Case& c : cases) {
    LocalGroup group({.workers = static_cast<int>(c.members.size()), .max_tokens = c.max_tokens});
    group.worker(0).backend->SetThreads(c.replicas);
    group.Begin(c.members, c.replicas);
    Deal(group, c.with_requests);
    EXPECT_TRUE(group.Finish() == Reference()) << "case " << &c - cases;
  }
}

TEST(Engine, TheSplitAmongReplicasChangesNoBitAndLosesNoRow) {
  const SplitRule rules[] = {{}, {.evenly = true}, {.cost = {1000, {{WorkerId{1}, 3}}}}};
  for (const SplitRule& rule : rules) {
    LocalGroup group({.workers = 3, .deferring = false, .max_tokens = 48});
    group.rule = rule;
    group.Begin({0, 1, 2}, /*replicas=*/3);
    Deal(group, {0, 2});
    EXPECT_TRUE(group.Finish() == Reference());

    int tokens = 0;
    std::vector<int> rows(3);
    for (int id = 0; id < 3; ++id) {
      for (const StepRecord& record : group.worker(id).records) {
        tokens += record.tokens;
        for (const int count : record.experts.tally) rows[id] += count;
      }
    }
    EXPECT_EQ(rows[0] + rows[1] + rows[2], tokens * kTinyGrid.layers * /*top_k=*/2);
    // Worker 1 has no requests, so it gets only what the others choose to send.
    if (rule.cost.slowness.empty()) {
      EXPECT_NEAR(rows[1], rows[0], 0.15 * rows[0]);
    } else {
      EXPECT_LT(2 * rows[1], rows[0]);
    }
  }
}

TEST(Engine, PreemptionChangesNoBit) {
  LocalGroup group({});
  group.Begin({0});
  Deal(group, {0});
  group.Run(6);
  group.worker(0).pool->SetLimit(3);
  EXPECT_TRUE(group.Finish() == Reference());
  EXPECT_GT(group.scheduler(0).preemptions(), 0);
}

TEST(Engine, AWarmPrefixCacheChangesNoBit) {
  LocalGroup group({.workers = 2, .max_tokens = 37});
  group.Begin({0, 1});
  Deal(group, {0});
  group.Finish();
  const auto renamed = [](const Request& request) { return Continuation(request, Reference(), 0); };
  for (const Request& request : Requests()) group.scheduler(0).Add(renamed(request));
  for (const Request& request : Requests()) {
    EXPECT_TRUE(group.Finish().at(renamed(request).id) == Reference().at(request.id));
  }

  // The end of its first page was written while it decoded.
  Request request = Continuation(Requests()[2], Reference(), 8);
  request.id = SequenceId{200};
  group.worker(0).records.clear();
  group.scheduler(0).Add(request);
  EXPECT_TRUE(std::ranges::equal(group.Finish().at(request.id),
                                 absl::MakeSpan(Reference().at(SequenceId{2})).subspan(8)));
  EXPECT_EQ(group.worker(0).records[0].tokens, 60 + 8 - kPageTokens);
}

TEST(Engine, ChangesOfRosterChangeNoBit) {
  LocalGroup group({.workers = 3, .max_tokens = 32});
  Deal(group, {1});
  for (const std::vector<int>& members : {std::vector{1}, {0, 1}, {0, 1, 2}, {1, 2}, {1}}) {
    group.Begin(members, /*replicas=*/members.size() == 3 ? 2 : 1);
    group.Run(3);
    ASSERT_TRUE(group.busy());
  }
  EXPECT_TRUE(group.Finish() == Reference());
}

TEST(Engine, AllMembersLearnOfTheNextEpochInOneStep) {
  LocalGroup group({.workers = 3});
  group.Begin({0, 1, 2});
  for (const absl::StatusOr<uint64_t>& named : group.Step()) EXPECT_EQ(named.value(), 0);
  for (const absl::StatusOr<uint64_t>& named : group.Step({{1, 9}})) EXPECT_EQ(named.value(), 9);
}

// Each try gets one operation further than the last. The peer is halted wherever it has got to, and
// may have finished the step.
class EngineWithAnyState : public testing::TestWithParam<const char*> {
 protected:
  const Outputs reference = ReferenceOn(CpuTargets()[0], GetParam());
};

INSTANTIATE_TEST_SUITE_P(Models, EngineWithAnyState,
                         testing::Values(kTinyConfig, kTinyStatefulConfigs[0],
                                         kTinyStatefulConfigs[1]));

TEST_P(EngineWithAnyState, AStepCanBeAbandonedAtEveryOperation) {
  LocalGroup group({.workers = 2, .max_tokens = 128, .config = GetParam()});
  group.Begin({0, 1});
  Deal(group, {0, 1});
  auto& backend = static_cast<DeferringBackend&>(*group.worker(0).backend);
  for (int step = 0; step < 4; ++step) {
    size_t operations = 0;
    for (;; ++operations) {
      backend.AbandonAfter(operations);
      const absl::Status status = group.Step()[0].status();
      if (status.ok()) break;
      ASSERT_TRUE(absl::IsAborted(status)) << status;
      group.Restart();
    }
    EXPECT_GT(operations, 50);
  }
  EXPECT_TRUE(group.Finish() == reference);
}

// The source goes on for `lag` steps between the export and the copy.
void HandOver(LocalGroup& group, Request request, int lag) {
  const CachedPrefix prefix = group.scheduler(0).Export(request.id);
  ASSERT_GT(prefix.tokens, 0);
  group.Run(lag);
  const std::vector<PageId> pages = group.scheduler(1).Import(request.id, prefix.tokens).value();
  const PagePool& to = *group.worker(1).pool;
  std::vector<std::byte> page(to.page_bytes());
  for (size_t index = 0; index < pages.size(); ++index) {
    CHECK_OK(group.worker(0).pool->Read(prefix.pages[index], 0, absl::MakeSpan(page)));
    group.worker(1).backend->CopyNow(to.Page(pages[index]).address(), page.data(), page.size());
  }
  group.scheduler(0).Cancel(request.id);
  for (const OutputToken& output : group.outputs().at(request.id)) {
    if (output.position >= request.prompt_size) request.tokens.push_back(output.token);
  }
  group.scheduler(1).Add(request);
}

TEST_P(EngineWithAnyState, AHandoverInPrefillOrDecodeChangesNoBit) {
  const Request request = Requests()[0];  // Its prompt takes five steps.
  for (const auto& [steps, lag] : {std::pair(1, 0), {2, 0}, {3, 4}, {5, 0}, {8, 3}}) {
    LocalGroup group({.workers = 2, .max_tokens = 32, .config = GetParam()});
    group.Begin({0, 1});
    group.scheduler(0).Add(request);
    group.Run(steps);
    HandOver(group, request, lag);
    int more = 0;
    for (; group.busy(); ++more) group.Run(1);
    EXPECT_TRUE(group.outputs().at(request.id) == reference.at(request.id)) << steps;
    EXPECT_LE(more, 16 - steps) << "the imported pages went unused";
  }
}

}  // namespace
}  // namespace shoal
