#include "engine/scheduler.h"

#include "gtest/gtest.h"
#include "kernels/cpu/cpu_backend.h"
#include "tests/support/dice.h"

namespace shoal {
namespace {

constexpr int kVocabulary = 50;
constexpr int kLongest = 4 * kPageTokens;

// Stands in for the model. A token's cached state is a hash of the sequence up to it.
uint64_t StateAfter(uint64_t before, Token token) { return RandomBits(before, token); }
Token Prediction(uint64_t state) { return static_cast<Token>(state % kVocabulary); }

struct Worker {
  Worker(Backend& backend, const StepLimits& limits)
      : pool(PagePool::Create(backend, kPageTokens * sizeof(uint64_t), 40).value()),
        scheduler(*pool, limits, kVocabulary) {}

  const std::unique_ptr<PagePool> pool;
  Scheduler scheduler;
};

// Plays the coordinator to two schedulers, which meet every event at random times.
class Simulation {
 public:
  Simulation(Backend& backend, int seed, int state_pages)
      : dice_(seed),
        limits_{.max_tokens = dice_.OneIn(4) ? dice_.Between(3, 8) : dice_.Between(20, 200),
                .max_sequences = dice_.Between(1, 9),
                .state_pages = state_pages},
        workers_{{backend, limits_}, {backend, limits_}} {}

  void Run() {
    for (int tick = 0; tick < 150; ++tick) {
      if (streams_.size() < 10 && dice_.OneIn(3)) Open();
      if (dice_.OneIn(8)) Limit(Any());
      if (!streams_.empty() && dice_.OneIn(3)) Disturb(AnyStream());
      Step(Any());
      if (testing::Test::HasFailure()) return;
    }
    // Every export ends in a handover or a replay. From then on, each step must do some work.
    for (auto& [id, stream] : streams_) {
      while (stream.exported) Disturb(stream);
    }
    for (Worker& worker : workers_) {
      for (int step = 0; worker.scheduler.has_work(); ++step) {
        ASSERT_TRUE(Step(worker)) << "stalled";
        ASSERT_LT(step, 20000) << "livelock";
      }
      EXPECT_EQ(worker.scheduler.pages_used(), 0);
      worker.scheduler.LimitPages(PagesFor(kLongest), /*idle_pages=*/0);
      EXPECT_EQ(worker.pool->used(), 0);
      preemptions += worker.scheduler.preemptions();
    }
    EXPECT_TRUE(streams_.empty());
  }

  uint64_t preemptions = 0;
  int handovers = 0;
  int cached_tokens = 0;

 private:
  struct Stream {
    Request request;  // With the output so far.
    std::vector<uint64_t> states;
    int owner = 0;
    int next_position = 0;
    int last_from_owner = 0;
    std::optional<CachedPrefix> exported;
    std::optional<std::vector<PageId>> imported;

    void Append(Token token) {
      request.tokens.push_back(token);
      states.push_back(StateAfter(states.empty() ? origin() : states.back(), token));
    }
    // So that a page which is shared without leave has the wrong states.
    uint64_t origin() const {
      return request.cache_salt ? request.cache_salt->size()
                                : static_cast<uint64_t>(request.id) + 9;
    }
  };

  Worker& Any() { return workers_[dice_.Below(2)]; }
  Stream& AnyStream() { return std::next(streams_.begin(), dice_.Below(streams_.size()))->second; }

  void Limit(Worker& worker) {
    const int idle_pages = dice_.OneIn(3) ? dice_.Below(4) : kMaxPages;
    worker.scheduler.LimitPages(dice_.Between(PagesFor(kLongest) + limits_.running_state_pages(),
                                              12 + 8 * limits_.state_pages),
                                idle_pages);
    EXPECT_LE(worker.scheduler.pages_idle(), idle_pages);
    EXPECT_TRUE(worker.pool->available() >= 0 || worker.scheduler.pages_idle() == 0);
  }

  // Most prompts begin as an earlier stream did, and may run on into its output.
  void Open() {
    const SequenceId id{++opened_};
    Stream& stream = streams_[id];
    const int max_tokens = dice_.OneIn(8) ? 0 : dice_.Between(1, 70);
    const int size = dice_.OneIn(3) ? dice_.Between(1, 3) * kPageTokens - dice_.Below(8)
                                    : dice_.Between(1, kLongest);
    stream.request = {.id = id,
                      .prompt_size = std::min(size, kLongest - max_tokens),
                      .priority = dice_.Below(3),
                      .sampling = {.max_tokens = max_tokens,
                                   .stop_tokens = {dice_.Below(2 * kVocabulary)},
                                   .score_prompt = dice_.OneIn(3)}};
    if (!dice_.OneIn(8)) stream.request.cache_salt = dice_.OneIn(4) ? "salt" : "";
    const std::vector<Token> model = dice_.OneIn(2) ? AnyStream().request.tokens : last_finished_;
    const int changed = dice_.Below(3 * kLongest);
    for (int i = 0; i < stream.request.prompt_size; ++i) {
      stream.Append(i < std::ssize(model) && i != changed ? model[i] : dice_.Below(kVocabulary));
    }
    stream.next_position = stream.request.sampling.score_prompt ? 1 : stream.request.prompt_size;
    Start(stream, dice_.Below(2));
  }

  void Start(Stream& stream, int owner) {
    stream.owner = owner;
    stream.last_from_owner = 0;
    stream.exported.reset();
    stream.imported.reset();
    stream.request.on_trial = dice_.OneIn(10);
    workers_[owner].scheduler.Add(stream.request);
  }

  void Withdraw(SequenceId id) {
    for (Worker& worker : workers_) worker.scheduler.Cancel(id);
  }

  // Cancels or replays the stream, or takes its handover one stage on.
  void Disturb(Stream& stream) {
    const SequenceId id = stream.request.id;
    Worker& from = workers_[stream.owner];
    Worker& to = workers_[1 - stream.owner];
    if (!stream.exported && dice_.OneIn(8)) {
      Withdraw(id);
      streams_.erase(id);
    } else if (dice_.OneIn(8)) {
      Withdraw(id);
      Start(stream, dice_.Below(2));
    } else if (!stream.exported) {
      stream.exported = from.scheduler.Export(id);
    } else if (!stream.imported) {
      stream.imported = to.scheduler.Import(id, stream.exported->tokens);
    } else {
      ASSERT_EQ(stream.imported->size(), stream.exported->pages.size());
      for (size_t index = 0; index < stream.imported->size(); ++index) {
        const DeviceBytes page = to.pool->Page((*stream.imported)[index]);
        CHECK_OK(from.pool->Read(stream.exported->pages[index], 0, {page.address(), page.size()}));
      }
      from.scheduler.Cancel(id);
      Start(stream, 1 - stream.owner);
      ++handovers;
    }
  }

  // Returns whether there was anything to compute.
  bool Step(Worker& worker) {
    Scheduler& scheduler = worker.scheduler;
    for (const SequenceUpdate& update : scheduler.Admit()) cached_tokens += update.cached_tokens;
    const Demand demand = scheduler.demand();
    const int prefill = std::min(demand.prefill, dice_.Between(1, 2 * limits_.max_tokens));
    const Batch batch = scheduler.Schedule(prefill);
    EXPECT_LE(demand.decode + demand.prefill, limits_.max_tokens);
    EXPECT_EQ(demand.mixed_prefill > 0, demand.prefill > 0);
    EXPECT_EQ(batch.tokens.size(), demand.decode + prefill);
    EXPECT_LE(batch.chunks.size(), limits_.max_sequences);
    const std::vector<SampleResult> results = Compute(batch, *worker.pool);
    if (!dice_.OneIn(10)) {  // Otherwise the step is abandoned.
      for (const SequenceUpdate& update : scheduler.Advance(batch, results)) Deliver(update);
    }
    return !batch.tokens.empty();
  }

  // Writes all new states first, so that two sequences that share a page are caught.
  std::vector<SampleResult> Compute(const Batch& batch, const PagePool& pool) {
    uint64_t* const cache = pool.memory().As<uint64_t>().address();
    std::vector<uint64_t> states;
    for (size_t index = 0; index < batch.chunks.size(); ++index) {
      const Stream& stream = streams_.at(batch.sequences[index]);
      EXPECT_TRUE(!stream.request.on_trial || batch.chunks.size() == 1);
      for (int row = 0; row < batch.chunks[index].rows; ++row) {
        const int position = batch.positions[states.size()];
        const uint64_t before = position == 0 ? stream.origin() : stream.states.at(position - 1);
        states.push_back(StateAfter(before, batch.tokens[states.size()]));
        cache[batch.cache_slots[states.size() - 1]] = states.back();
      }
    }
    for (size_t index = 0; index < batch.chunks.size(); ++index) {
      const Chunk& chunk = batch.chunks[index];
      const int end = chunk.first_position + chunk.rows;
      for (int first = 0; first < end; first += kPageTokens) {
        const PageId page = batch.page_table.at(chunk.first_page + first / kPageTokens);
        EXPECT_EQ(std::memcmp(cache + page * kPageTokens,
                              &streams_.at(batch.sequences[index]).states[first],
                              std::min(kPageTokens, end - first) * sizeof(uint64_t)),
                  0);
      }
    }
    ComputeStates(batch, cache);
    std::vector<SampleResult> results;
    results.reserve(batch.samples.size());
    for (const SampleRow& sample : batch.samples) {
      const Token given = sample.spec.given_token;
      results.push_back({given >= 0 ? given : Prediction(states.at(sample.row))});
    }
    return results;
  }

  // Each page of a sequence's state has the hash of its tokens so far, plus the page's number.
  void ComputeStates(const Batch& batch, uint64_t* cache) {
    for (const bool writing : {true, false}) {
      for (size_t index = 0; index < batch.chunks.size(); ++index) {
        const Chunk& chunk = batch.chunks[index];
        const std::vector<uint64_t>& hashes = streams_.at(batch.sequences[index]).states;
        for (int page = 0; page < limits_.state_pages; ++page) {
          const auto in = [&](int state) {
            return cache + batch.page_table.at(state + page) * kPageTokens;
          };
          if (writing) {
            *in(chunk.state_after) = hashes.at(chunk.first_position + chunk.rows - 1) + page;
          } else if (chunk.first_position > 0) {
            EXPECT_EQ(*in(chunk.state_before), hashes.at(chunk.first_position - 1) + page);
          }
        }
      }
    }
  }

  void Deliver(const SequenceUpdate& update) {
    Stream& stream = streams_.at(update.id);
    Request& request = stream.request;
    bool stopped = false;
    for (const OutputToken& output : update.tokens) {
      // A new owner may score part of the prompt again. Nothing else is ever repeated or skipped.
      ASSERT_GT(output.position, std::exchange(stream.last_from_owner, output.position));
      ASSERT_LE(output.position, stream.next_position);
      stream.next_position = std::max(stream.next_position, output.position + 1);
      if (output.position >= request.prompt_size) {
        stream.Append(Prediction(stream.states.back()));
        ASSERT_EQ(output.position + 1, request.tokens.size());
        request.on_trial = false;
        stopped = output.token == request.sampling.stop_tokens[0];
      }
      ASSERT_EQ(output.token, request.tokens[output.position]);
    }
    const bool full = stream.next_position == request.prompt_size + request.sampling.max_tokens;
    if (update.finish == FinishReason::kNone) {
      ASSERT_FALSE(stopped || (full && request.sampling.max_tokens > 0));
      return;
    }
    ASSERT_TRUE(update.finish == FinishReason::kStop ? stopped : full && !stopped);
    last_finished_ = request.tokens;
    Withdraw(update.id);
    streams_.erase(update.id);
  }

  Dice dice_;
  const StepLimits limits_;
  Worker workers_[2];
  std::map<SequenceId, Stream> streams_;
  std::vector<Token> last_finished_;
  uint64_t opened_ = 0;
};

std::unique_ptr<Backend> Cpu() { return CreateCpuBackend(CpuTargets()[0], 1).value(); }

TEST(Scheduler, EverySequenceFinishesExactlyWhateverHappens) {
  for (const int state_pages : {0, 2}) {
    uint64_t preemptions = 0;
    int handovers = 0;
    int cached_tokens = 0;
    for (int seed = 0; seed < 150 && !HasFailure(); ++seed) {
      SCOPED_TRACE(seed);
      const std::unique_ptr<Backend> backend = Cpu();
      Simulation simulation(*backend, seed, state_pages);
      simulation.Run();
      preemptions += simulation.preemptions;
      handovers += simulation.handovers;
      cached_tokens += simulation.cached_tokens;
    }
    EXPECT_GT(preemptions, 100) << state_pages;
    EXPECT_GT(handovers, 100) << state_pages;
    EXPECT_GT(cached_tokens, (state_pages > 0 ? 40 : 300) * kPageTokens);
  }
}

Request RequestOf(uint64_t id, int size, int priority = 0) {
  return {SequenceId{id}, std::vector<Token>(size), size, priority};
}

TEST(Scheduler, GoesByPriorityAndThenById) {
  const std::unique_ptr<Backend> backend = Cpu();
  Worker worker(*backend, {.max_tokens = 100, .max_sequences = 3});
  for (const uint64_t id : {3, 1, 4, 2}) worker.scheduler.Add(RequestOf(id, 10, id == 4 ? -1 : 0));
  EXPECT_EQ(worker.scheduler.Admit().size(), 3);
  EXPECT_EQ(worker.scheduler.Schedule(30).sequences,
            (std::vector{SequenceId{4}, SequenceId{1}, SequenceId{2}}));
}

// One member of a group, in which another may be decoding.
class LatencyTest : public testing::Test {
 protected:
  static constexpr StepLimits kLimits{.max_tokens = 512,
                                      .max_sequences = 64,
                                      .max_members = 2,
                                      .mixed_prefill_tokens = 64,
                                      .attention_depth = 8192};

  void Add(uint64_t id, int size, int output = 0) {
    Request request = RequestOf(id, size + output);
    request.prompt_size = size;
    request.sampling.max_tokens = output + 1;
    scheduler.Add(std::move(request));
  }
  // Returns how many tokens it computed.
  int Step(int streams_of_peer = 0) {
    scheduler.Admit();
    const StepPlan plan = PlanStep({scheduler.demand(), {.decode = streams_of_peer}}, kLimits);
    const Batch batch = scheduler.Schedule(plan.prefill[0]);
    const std::vector<SampleResult> results(batch.samples.size());
    for (const SequenceUpdate& update : scheduler.Advance(batch, results)) {
      finished.push_back(static_cast<int>(update.id));
    }
    return static_cast<int>(batch.tokens.size());
  }

  const std::unique_ptr<Backend> backend = Cpu();
  const std::unique_ptr<PagePool> pool = PagePool::Create(*backend, 8, 1 << 14).value();
  Scheduler scheduler{*pool, kLimits, kVocabulary};
  std::vector<int> finished;
};

TEST_F(LatencyTest, ChunksThatStreamsWaitForShrinkAsAttentionGrows) {
  Add(1, 200000);
  int position = 0;
  for (const auto& [depth, rows] :
       {std::pair(0, 64), {512, 64}, {8192, 32}, {24576, 16}, {150000, 8}}) {
    for (; position < depth; position += 512) ASSERT_EQ(Step(), 512);
    EXPECT_EQ(Step(/*streams_of_peer=*/1), rows) << depth;
    position += rows;
  }
}

TEST_F(LatencyTest, AShortPromptOvertakesLongOnes) {
  for (const int id : {1, 2, 3}) Add(id, 20000);
  Step();
  Add(4, 100);
  for (int step = 0; step < 2; ++step) Step();
  EXPECT_EQ(finished, std::vector{4});
  EXPECT_EQ(scheduler.waiting(), 2) << "the other long ones hold no pages yet";
}

TEST_F(LatencyTest, ShortPromptsLeaveALongOneHalfOfTheSteps) {
  Add(1, 10 * 512);
  for (int id = 2; id < 22; ++id) {
    Add(id, 512);
    Step();
  }
  EXPECT_EQ(std::ranges::count(finished, 1), 1);
}

TEST_F(LatencyTest, EqualPromptsFinishInOrderAndInFullSteps) {
  for (const int id : {1, 2, 3}) Add(id, 1024);
  for (int step = 0; step < 6; ++step) {
    EXPECT_EQ(Step(), 512);
    EXPECT_EQ(finished.size(), (step + 1) / 2);
  }
  EXPECT_EQ(finished, (std::vector{1, 2, 3}));
}

TEST_F(LatencyTest, AReplayedStreamDoesNotWaitForLaterPrompts) {
  for (int id = 2; id < 40; ++id) Add(id, 20000);
  Step();
  Add(1, 100, /*output=*/50);
  Step();
  EXPECT_EQ(finished, std::vector{1});
}

class PrefixCacheTest : public testing::Test {
 protected:
  explicit PrefixCacheTest(int pages = 16, int state_pages = 0)
      : pool(PagePool::Create(*backend, kHugePageBytes, pages).value()),
        scheduler(*pool, {.max_tokens = 100, .max_sequences = 8, .state_pages = state_pages},
                  kVocabulary) {}

  // Its prompt is `size` times `token`, and every token that it draws is the same again.
  void Add(Token token, int size, int max_tokens = 1) {
    scheduler.Add({.id = SequenceId{++added},
                   .tokens = std::vector(size, token),
                   .prompt_size = size,
                   .sampling = {.max_tokens = max_tokens},
                   .cache_salt = ""});
  }
  // Returns how many tokens were computed.
  int Finish() {
    int computed = 0;
    while (scheduler.has_work()) {
      scheduler.Admit();
      const Batch batch = scheduler.Schedule(scheduler.demand().prefill);
      scheduler.Advance(batch, std::vector(batch.samples.size(), SampleResult{batch.tokens.at(0)}));
      computed += std::ssize(batch.tokens);
    }
    return computed;
  }
  int Run(Token token, int size, int max_tokens = 1) {
    Add(token, size, max_tokens);
    return Finish();
  }
  int BackedPages() const {
    std::byte out{};
    int backed = 0;
    for (PageId page = 0; page < 16; ++page) backed += pool->Read(page, 0, {&out, 1}).ok() ? 1 : 0;
    return backed;
  }

  const std::unique_ptr<Backend> backend = Cpu();
  const std::unique_ptr<PagePool> pool;
  Scheduler scheduler;
  uint64_t added = 0;
};

TEST_F(PrefixCacheTest, ReusesFullPagesOfPromptAndOutputButNeverTheLastToken) {
  EXPECT_EQ(Run(1, 100, /*max_tokens=*/93), 192);
  EXPECT_EQ(Run(1, 200), 200 - 192);
  EXPECT_EQ(Run(1, 192), 192 - 128);
  EXPECT_EQ(scheduler.pages_idle(), 3);
}

TEST_F(PrefixCacheTest, RequestsThatComeTogetherComputeTheirPrefixOnce) {
  for (int choice = 0; choice < 4; ++choice) Add(1, 70);
  Add(2, 20);
  EXPECT_EQ(scheduler.Admit().size(), 2) << "those that wait hold up no other";
  EXPECT_EQ(Finish(), 70 + 3 * 6 + 20);
}

TEST_F(PrefixCacheTest, EvictsTheEndOfTheLeastRecentPrefixAndPreemptsNothing) {
  Run(1, 5 * 64 + 1);
  Run(2, 5 * 64 + 1);
  EXPECT_EQ(Run(1, 5 * 64 + 1), 1);
  Run(3, 8 * 64);
  EXPECT_EQ(Run(2, 5 * 64 + 1), 2 * 64 + 1);
  EXPECT_EQ(scheduler.preemptions(), 0);
}

TEST_F(PrefixCacheTest, GivesMemoryBackAtOnceWhenTheLimitFalls) {
  Run(1, 12 * 64);
  Add(2, 64);
  scheduler.Admit();  // It has the highest page.
  ASSERT_EQ(BackedPages(), 13);
  scheduler.LimitPages(4, kMaxPages);
  EXPECT_EQ(BackedPages(), 4);
  EXPECT_EQ(Finish(), 64);
}

TEST_F(PrefixCacheTest, ALoneSequenceGivesUpPagesBeyondTheLimitAndSaysWhatItNeeds) {
  Add(1, 6 * 64);
  scheduler.Admit();
  scheduler.LimitPages(5, kMaxPages);
  scheduler.Admit();
  EXPECT_EQ(scheduler.pages_used(), 0);
  EXPECT_EQ(scheduler.demand().prefill, 0);
  scheduler.LimitPages(scheduler.need().pages, kMaxPages);
  EXPECT_EQ(Finish(), 6 * 64);
}

TEST_F(PrefixCacheTest, AnExportKeepsItsPagesAfterItHasFinished) {
  Add(1, 70);
  scheduler.Admit();
  scheduler.Export(SequenceId{added});
  Finish();
  EXPECT_EQ(scheduler.pages_used(), 2);
  scheduler.Cancel(SequenceId{added});
  EXPECT_EQ(scheduler.pages_used(), 0);
}

class SnapshotTest : public PrefixCacheTest {
 protected:
  SnapshotTest() : PrefixCacheTest(/*pages=*/40, /*state_pages=*/2) {}
};

TEST_F(SnapshotTest, RepeatsAndLaterTurnsResume) {
  for (int choice = 0; choice < 3; ++choice) Add(1, 150);
  EXPECT_EQ(Finish(), 150 + 2 * 22);
  EXPECT_EQ(Run(1, 170, /*max_tokens=*/400), 42 + 399);
  EXPECT_EQ(Run(1, 600), 600 - 512);
}

TEST_F(SnapshotTest, ASharedPrefixIsComputedTwiceAndThenNoMore) {
  for (const Token last : {2, 3, 4, 5}) {
    std::vector<Token> tokens(200, last);
    std::fill_n(tokens.begin(), 140, 1);
    scheduler.Add({.id = SequenceId{++added},
                   .tokens = tokens,
                   .prompt_size = 200,
                   .sampling = {.max_tokens = 1},
                   .cache_salt = ""});
  }
  EXPECT_EQ(Finish(), 2 * 200 + 2 * (200 - 128));
}

TEST(PagePool, GivesTheLowestPagesWithinItsLimitAndReadsOnlyWhatIsBacked) {
  const std::unique_ptr<Backend> backend = Cpu();
  const std::unique_ptr<PagePool> pool = PagePool::Create(*backend, kHugePageBytes, 4).value();
  std::vector<PageId> a;
  std::vector<PageId> b;
  std::vector<std::byte> out(8);
  ASSERT_TRUE(pool->Grow(a, 2) && pool->Grow(b, 1));
  EXPECT_FALSE(pool->Grow(b, 3));
  pool->Free(std::exchange(a, {}));
  ASSERT_TRUE(pool->Grow(b, 2));
  EXPECT_EQ(b, (std::vector{2, 0}));
  EXPECT_TRUE(pool->Read(2, 0, absl::MakeSpan(out)).ok());
  EXPECT_FALSE(pool->Read(2, kHugePageBytes - 7, absl::MakeSpan(out)).ok());
  for (const PageId page : {-1, 3, 4}) EXPECT_FALSE(pool->Read(page, 0, absl::MakeSpan(out)).ok());

  pool->SetLimit(1);
  EXPECT_EQ(pool->available(), -1);
  EXPECT_FALSE(pool->Grow(a, 1));
  pool->Free(b);
  EXPECT_FALSE(pool->Read(2, 0, absl::MakeSpan(out)).ok());
}

TEST(PlanStep, EverySeatProgressesAndEveryRoundFitsItsBuffers) {
  Dice dice(1);
  for (int trial = 0; trial < 3000; ++trial) {
    const int members = dice.Between(1, dice.OneIn(4) ? 64 : 4);
    const int most = dice.Between(1, dice.OneIn(2) ? 8 : 2048);
    const StepLimits limits{most, most, members + dice.Below(3), dice.Between(1, most)};
    std::vector<Demand> demands(members);
    bool decoding = false;
    for (Demand& demand : demands) {
      demand.decode = dice.OneIn(members + 1) ? dice.Between(1, most) : 0;
      demand.prefill = dice.OneIn(3) ? 0 : dice.Between(0, most - demand.decode);
      demand.mixed_prefill = dice.Between(std::min(demand.prefill, 1), demand.prefill);
      decoding |= demand.decode > 0;
    }
    const StepPlan plan = PlanStep(demands, limits);
    int rows = 0;
    int prefill = 0;
    for (int seat = 0; seat < members; ++seat) {
      const int share = plan.prefill[seat];
      const Extent credit = plan.credits[seat];
      prefill += share;
      ASSERT_GE(share, decoding ? std::min(demands[seat].prefill, 1) : demands[seat].prefill);
      ASSERT_LE(share, decoding ? demands[seat].mixed_prefill : demands[seat].prefill);
      ASSERT_EQ(credit.rows == Extent::kNoMessage, demands[seat].decode + share == 0);
      if (credit.rows == Extent::kNoMessage) continue;
      ASSERT_GE(credit.rows * plan.rounds, demands[seat].decode + share);
      ASSERT_EQ(credit.first, std::exchange(rows, rows + credit.rows));
    }
    ASSERT_LE(rows, limits.round_tokens());
    ASSERT_EQ(plan.rounds == 0, rows == 0);
    ASSERT_LE(plan.rounds, 2 * members);
    // Each seat may have a least share of 32 tokens, however small the budget.
    ASSERT_TRUE(!decoding || prefill <= limits.mixed_prefill_tokens + 32 * members);
  }
}

}  // namespace
}  // namespace shoal
