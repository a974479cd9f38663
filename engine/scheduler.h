#pragma once

#include <cstdint>
#include <map>
#include <optional>
#include <utility>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "engine/batch.h"
#include "engine/page_pool.h"
#include "engine/prefix_cache.h"
#include "engine/request.h"
#include "engine/step_plan.h"

namespace shoal {

// What a sequence keeps of its first `tokens` tokens. In an export, the pages of its state follow
// those of the tokens.
struct CachedPrefix {
  int tokens = 0;
  std::vector<PageId> pages;
};

// The sequence that a worker has to finish to make progress, and the pages that it takes by now.
struct PageNeed {
  SequenceId id{};
  int pages = 0;
};

// Continuous batching with chunked prefill over paged KV. Sequences go by priority and then by id,
// and the last are preempted when pages run out. Only Advance() moves a sequence on, so a step that
// fails before it has changed nothing that matters. Full pages go to the prefix cache once their
// step has ended, and are never written again.
//
// Among prompts of one priority, the oldest and the shortest go first in alternate steps. So a long
// one holds up no short one, and is not starved by them either.
//
// A sequence may also have a state, of which the scheduler knows only the size. It has two copies:
// a step reads one and writes the other, and Advance() exchanges them.
class Scheduler {
 public:
  Scheduler(PagePool& pool, const StepLimits& limits, int vocab_size)
      : pool_(pool), cache_(pool), limits_(limits), vocab_size_(vocab_size) {}
  ~Scheduler();

  // It waits while it does not fit in the pool by itself. Takes over the pages of an Import() under
  // its id.
  void Add(Request request);
  // Also drops an import. An unknown id is no error, since a sequence may just have finished.
  void Cancel(SequenceId id);

  // The most pages, and the most of them that only the prefix cache may keep.
  void LimitPages(int pages, int idle_pages) { cache_.SetLimits(pages, idle_pages); }

  // The pages will not change until Cancel(), though the sequence goes on running and may finish.
  CachedPrefix Export(SequenceId id);
  // Returns pages to be filled with another worker's export, if there is room.
  std::optional<std::vector<PageId>> Import(SequenceId id, int tokens);

  int PagesOfExport(int tokens) const {
    return tokens > 0 ? PagesFor(tokens) + limits_.state_pages : 0;
  }

  // The phases of a step. Admit() returns an update for each sequence that starts.
  std::vector<SequenceUpdate> Admit();
  Demand demand() const;
  Batch Schedule(int prefill_tokens) const;
  std::vector<SequenceUpdate> Advance(const Batch& batch, absl::Span<const SampleResult> results);

  // The step after `running`, which has not been advanced yet, if that only decodes and nothing in
  // it depends on the tokens being drawn. Those are given as Embed takes them.
  std::optional<Batch> ScheduleAfter(const Batch& running);
  // Whether Advance() would end a sequence of the step after that.
  bool Stops(const Batch& batch, absl::Span<const SampleResult> results);

  bool has_work() const { return !running_.empty() || !waiting_.empty(); }
  int running() const { return static_cast<int>(running_.size()); }
  int waiting() const { return static_cast<int>(waiting_.size()); }
  uint64_t preemptions() const { return preemptions_; }
  int pages_used() const { return pool_.used() - cache_.idle(); }
  int pages_idle() const { return cache_.idle(); }
  PageNeed need() const;

 private:
  struct Sequence {
    Request request;
    CachedPrefix cached;  // A running sequence also has the pages for its other tokens.
    int shared = 0;       // Its first pages belong to the prefix cache.
    // After the cached tokens, and then, while it runs, room for that after the next chunk.
    std::vector<PageId> state;
    int fork = 0;           // Where it leaves the tokens that the prefix cache had.
    int last_snapshot = 0;  // In pages, if it is of the output.
    int next_reported = 0;
    bool started = false;
    bool exported = false;
    std::vector<PageId> exported_tail;  // Copies of the page being filled, and of the state.

    int size() const { return static_cast<int>(request.tokens.size()); }
    int uncached() const { return size() - cached.tokens; }
    bool has_output() const { return size() > request.prompt_size; }
  };
  using Rank = std::pair<int, SequenceId>;
  using Queue = std::map<Rank, Sequence>;

  Sequence* Find(SequenceId id);
  void Finish(Sequence& sequence);
  void Publish(Sequence& sequence);
  void Snapshot(Sequence& sequence);
  int Due(const Sequence& sequence) const;
  int Lacking(const Sequence& sequence) const;
  bool Grow(Sequence& sequence);
  void GiveUpPages(Sequence& sequence);
  void MakeRoomForRunning();
  bool PreemptAfter(const Rank& rank);
  bool IsAboutToCompute(const Rank& rank, const Sequence& sequence, int page) const;
  bool HasToQueue(const Rank& rank, int tokens) const;
  bool FitAfter(std::vector<PageId> prefix, Sequence& sequence);
  bool Fit(Sequence& sequence);
  std::vector<const Sequence*> Runnable() const;
  int MixedPrefill(absl::Span<const Sequence* const> sequences) const;
  void AddChunk(const Sequence& sequence, int rows, Batch& batch) const;

  PagePool& pool_;
  PrefixCache cache_;
  const StepLimits limits_;
  const int vocab_size_;
  Queue running_;
  Queue waiting_;
  Queue finished_;  // After an export, which another worker may still be reading.
  absl::flat_hash_map<SequenceId, Rank> ranks_;
  absl::flat_hash_map<SequenceId, CachedPrefix> imports_;
  uint64_t preemptions_ = 0;
  bool shortest_first_ = false;
};

}  // namespace shoal
