#include "engine/scheduler.h"

#include <algorithm>
#include <cmath>
#include <limits>
#include <tuple>

#include "engine/sampling.h"

namespace shoal {
namespace {

// How many waiting prompts a shorter one may overtake. Each costs a search of the cache every step.
constexpr int kMostOvertaken = 16;
// A chunk that is cut down for its depth is still a multiple of this, to fill the kernels' tiles.
constexpr int kChunkRows = 8;
// A snapshot copies the whole state, so the output gets one only so often.
constexpr int kPagesPerSnapshot = 4;

// The most of a prompt that a repeat of it can take from the prefix cache.
int ReusableEnd(const Request& request) {
  return (request.prompt_size - 1) / kPageTokens * kPageTokens;
}

}  // namespace

Scheduler::~Scheduler() {
  while (!ranks_.empty()) Cancel(ranks_.begin()->first);
  while (!imports_.empty()) Cancel(imports_.begin()->first);
}

void Scheduler::Add(Request request) {
  const SequenceId id = request.id;
  const Rank rank(request.on_trial ? std::numeric_limits<int>::min() : request.priority, id);
  if (!ranks_.emplace(id, rank).second) return;
  Sequence& sequence = waiting_[rank];
  sequence.request = std::move(request);
  const bool scoring =
      sequence.request.sampling.score_prompt && sequence.size() == sequence.request.prompt_size;
  sequence.next_reported = scoring ? 1 : sequence.size();
  if (auto imported = imports_.extract(id)) {
    std::vector<PageId>& pages = imported.mapped().pages;
    // Unlike pages, a state cannot go back to an earlier token.
    if (limits_.state_pages > 0 && imported.mapped().tokens >= sequence.size())
      return pool_.Free(pages);
    sequence.state.assign(pages.begin() + PagesFor(imported.mapped().tokens), pages.end());
    pages.resize(pages.size() - sequence.state.size());
    sequence.cached = std::move(imported.mapped());
    sequence.cached.tokens = std::min(sequence.cached.tokens, sequence.size() - 1);
    // Its former owner has reported all that the cached tokens predict.
    if (scoring) sequence.next_reported = sequence.cached.tokens + 1;
  }
}

void Scheduler::Cancel(SequenceId id) {
  if (auto imported = imports_.extract(id)) pool_.Free(imported.mapped().pages);
  if (const auto rank = ranks_.extract(id)) {
    for (Queue* queue : {&running_, &waiting_, &finished_}) {
      if (const auto entry = queue->extract(rank.mapped())) {
        GiveUpPages(entry.mapped());
        pool_.Free(entry.mapped().exported_tail);
      }
    }
  }
  if (ranks_.empty() && imports_.empty()) pool_.Rest(cache_.idle());
}

CachedPrefix Scheduler::Export(SequenceId id) {
  Sequence* sequence = Find(id);
  if (sequence == nullptr || std::exchange(sequence->exported, true)) return {};
  const std::vector<PageId>& pages = sequence->cached.pages;
  const int full = sequence->cached.tokens / kPageTokens;
  CachedPrefix prefix{full * kPageTokens, {pages.begin(), pages.begin() + full}};
  std::vector<PageId> changing(pages.begin() + full,
                               pages.begin() + PagesFor(sequence->cached.tokens));
  if (sequence->cached.tokens > 0) {
    changing.insert(changing.end(), sequence->state.begin(),
                    sequence->state.begin() + limits_.state_pages);
  }
  std::vector<PageId>& copies = sequence->exported_tail;
  if (!cache_.Grow(copies, static_cast<int>(changing.size())))
    return limits_.state_pages > 0 ? CachedPrefix() : prefix;
  for (size_t index = 0; index < copies.size(); ++index) pool_.Copy(copies[index], changing[index]);
  prefix.pages.insert(prefix.pages.end(), copies.begin(), copies.end());
  prefix.tokens = sequence->cached.tokens;
  return prefix;
}

std::optional<std::vector<PageId>> Scheduler::Import(SequenceId id, int tokens) {
  CachedPrefix prefix{tokens};
  if (imports_.contains(id) || !cache_.Grow(prefix.pages, PagesOfExport(tokens)))
    return std::nullopt;
  return (imports_[id] = std::move(prefix)).pages;
}

std::vector<SequenceUpdate> Scheduler::Admit() {
  // Here and not in Advance(), when the next step may be reading a page that is to be exchanged.
  for (auto& [rank, sequence] : running_) {
    if (!sequence.exported) Publish(sequence);
  }
  MakeRoomForRunning();
  std::vector<SequenceUpdate> started;
  int overtaken = 0;
  const int most_running = std::min(limits_.max_sequences, limits_.max_tokens);
  for (auto it = waiting_.begin(); it != waiting_.end() && running() < most_running;) {
    const auto place = it++;
    auto& [rank, next] = *place;
    const bool imported = !next.cached.pages.empty();
    // One that is mid-stream must not wait for others' prompts.
    const bool urgent = imported || next.has_output() || next.request.on_trial;
    if (!urgent && overtaken >= kMostOvertaken) continue;
    // The token before the first that is reported must be computed, for its logits.
    std::vector<PageId> prefix = cache_.Find(next.request, imported ? 0 : next.next_reported - 1);
    const auto matched = static_cast<int>(prefix.size());
    while (limits_.state_pages > 0 && !prefix.empty() && !cache_.HasSnapshot(prefix.back()))
      prefix.pop_back();
    const auto found = static_cast<int>(prefix.size());
    // Pages with no snapshot get one from the next sequence that computes them again.
    const bool follows = IsAboutToCompute(rank, next, matched) ||
                         (found < matched && IsAboutToCompute(rank, next, matched - 1));
    next.fork = matched * kPageTokens;
    if ((!imported && follows) ||
        (!urgent && HasToQueue(rank, next.size() - found * kPageTokens))) {
      overtaken += HasToQueue(rank, std::numeric_limits<int>::max()) ? 1 : 0;
      continue;
    }
    if (!(imported ? Fit(next) : FitAfter(std::move(prefix), next))) break;
    if (!std::exchange(next.started, true)) {
      started.push_back({.id = next.request.id, .cached_tokens = found * kPageTokens});
    }
    running_.insert(waiting_.extract(place));
  }
  return started;
}

Demand Scheduler::demand() const {
  Demand demand;
  int64_t prefill = 0;
  const std::vector<const Sequence*> sequences = Runnable();
  for (const Sequence* sequence : sequences) {
    if (Due(*sequence) == 1) {
      ++demand.decode;
    } else {
      prefill += Due(*sequence);
    }
  }
  demand.prefill =
      static_cast<int32_t>(std::min<int64_t>(prefill, limits_.max_tokens - demand.decode));
  demand.mixed_prefill = std::min(demand.prefill, MixedPrefill(sequences));
  return demand;
}

Batch Scheduler::Schedule(int prefill_tokens) const {
  Batch batch;
  for (const Sequence* sequence : Runnable()) {
    int rows = Due(*sequence);
    if (rows > 1) {
      rows = std::min(rows, prefill_tokens);
      prefill_tokens -= rows;
    }
    if (rows > 0) AddChunk(*sequence, rows, batch);
  }
  return batch;
}

std::vector<SequenceUpdate> Scheduler::Advance(const Batch& batch,
                                               absl::Span<const SampleResult> results) {
  shortest_first_ = !shortest_first_;
  std::vector<SequenceUpdate> updates;
  size_t next = 0;
  for (size_t index = 0; index < batch.chunks.size(); ++index) {
    const Chunk& chunk = batch.chunks[index];
    Sequence* const found = Find(batch.sequences[index]);
    if (found == nullptr) {
      ++next;  // It was scheduled ahead, and then stopped.
      continue;
    }
    Sequence& sequence = *found;
    SequenceUpdate update{sequence.request.id};
    sequence.cached.tokens += chunk.rows;
    std::ranges::rotate(sequence.state, sequence.state.begin() + limits_.state_pages);
    const bool caught_up = sequence.uncached() == 0;
    for (; next < results.size() && batch.samples[next].row < chunk.first_row + chunk.rows;
         ++next) {
      update.tokens.push_back(
          ReadSample(batch.samples[next], results[next], sequence.next_reported++));
    }
    if (sequence.next_reported > sequence.size()) {
      sequence.request.tokens.push_back(update.tokens.back().token);
    }
    if (caught_up) {
      sequence.request.on_trial = false;
      update.finish = FinishOf(sequence.request);
    }
    if (update.finish != FinishReason::kNone) Finish(sequence);
    if (!update.tokens.empty() || caught_up) updates.push_back(std::move(update));
  }
  return updates;
}

std::optional<Batch> Scheduler::ScheduleAfter(const Batch& running) {
  // That step would overwrite the state that `running` reads, which is needed again if it fails.
  if (limits_.state_pages > 0) return std::nullopt;
  if (!waiting_.empty() || running.tokens.size() != running_.size() ||
      running.samples.size() != running_.size()) {
    return std::nullopt;
  }
  Batch batch;
  for (int row = 0; row < std::ssize(running.sequences); ++row) {
    Sequence* const sequence = Find(running.sequences[row]);
    if (sequence == nullptr || sequence->uncached() != 1 || DependsOnLastToken(sequence->request))
      return std::nullopt;
    if (sequence->size() + 1 - sequence->request.prompt_size >=
        sequence->request.sampling.max_tokens)
      continue;
    if (!cache_.Grow(sequence->cached.pages, PagesFor(sequence->size() + 1))) return std::nullopt;
    sequence->request.tokens.push_back(~row);
    ++sequence->cached.tokens;
    AddChunk(*sequence, 1, batch);
    --sequence->cached.tokens;
    sequence->request.tokens.pop_back();
  }
  return batch;
}

bool Scheduler::Stops(const Batch& batch, absl::Span<const SampleResult> results) {
  for (size_t row = 0; row < results.size(); ++row) {
    const std::vector<Token>& stop_tokens =
        Find(batch.sequences[row])->request.sampling.stop_tokens;
    if (std::ranges::count(stop_tokens, results[row].token) > 0) return true;
  }
  return false;
}

PageNeed Scheduler::need() const {
  if (!has_work()) return {};
  const Sequence& first = (running_.empty() ? waiting_ : running_).begin()->second;
  return {first.request.id, PagesFor(first.size()) + limits_.running_state_pages()};
}

Scheduler::Sequence* Scheduler::Find(SequenceId id) {
  const auto rank = ranks_.find(id);
  if (rank == ranks_.end()) return nullptr;
  for (Queue* queue : {&running_, &waiting_}) {
    if (const auto found = queue->find(rank->second); found != queue->end()) return &found->second;
  }
  return nullptr;
}

void Scheduler::Finish(Sequence& sequence) {
  if (!sequence.exported) return Cancel(sequence.request.id);
  finished_.insert(running_.extract(ranks_.at(sequence.request.id)));
}

void Scheduler::Publish(Sequence& sequence) {
  if (!sequence.request.cache_salt) return;
  const absl::Span<PageId> pages(sequence.cached.pages);
  const int before = sequence.shared;
  for (int& next = sequence.shared; next < sequence.cached.tokens / kPageTokens; ++next) {
    pages[next] = cache_.Publish(sequence.request, pages.first(next + 1));
  }
  if (limits_.state_pages > 0 && sequence.shared > before) Snapshot(sequence);
}

// For a prompt's next repeat or turn, for others that fork where it did, and against preemption.
void Scheduler::Snapshot(Sequence& sequence) {
  const int tokens = sequence.cached.tokens;
  const std::vector<PageId>& pages = sequence.cached.pages;
  if (tokens >= sequence.request.prompt_size && tokens % (kPagesPerSnapshot * kPageTokens) == 0) {
    const int older = std::exchange(sequence.last_snapshot, sequence.shared);
    if (older > 0) pool_.Free(cache_.TakeSnapshot(pages[older - 1]));
  } else if (tokens != sequence.fork && tokens != ReusableEnd(sequence.request)) {
    return;
  }
  cache_.Snapshot(pages[sequence.shared - 1],
                  absl::MakeSpan(sequence.state).first(limits_.state_pages));
}

// The most tokens in its next chunk, which ends wherever a snapshot is wanted.
int Scheduler::Due(const Sequence& sequence) const {
  int end = sequence.size();
  if (limits_.state_pages > 0 && sequence.request.cache_salt) {
    for (const int stop : {sequence.fork, ReusableEnd(sequence.request)}) {
      if (stop > sequence.cached.tokens) end = std::min(end, stop);
    }
  }
  return end - sequence.cached.tokens;
}

// How many more pages it needs to run.
int Scheduler::Lacking(const Sequence& sequence) const {
  return std::max(PagesFor(sequence.size()) - static_cast<int>(sequence.cached.pages.size()), 0) +
         limits_.running_state_pages() - static_cast<int>(sequence.state.size());
}

bool Scheduler::Grow(Sequence& sequence) {
  std::vector<PageId> more;
  if (!cache_.Grow(more, Lacking(sequence))) return false;
  for (const PageId page : more) {
    std::vector<PageId>& pages = sequence.cached.pages;
    (std::ssize(pages) < PagesFor(sequence.size()) ? pages : sequence.state).push_back(page);
  }
  return true;
}

void Scheduler::GiveUpPages(Sequence& sequence) {
  Publish(sequence);
  const absl::Span<const PageId> pages(sequence.cached.pages);
  pool_.Free(std::exchange(sequence.state, {}));
  pool_.Free(pages.subspan(sequence.shared));
  cache_.Release(pages.first(sequence.shared));
  sequence.cached = {};
  sequence.shared = sequence.last_snapshot = 0;
}

void Scheduler::MakeRoomForRunning() {
  // Even the first gives way if the limit is below its own pages: another worker has been lent
  // them.
  const bool first_stays = !running_.empty() && std::ssize(running_.begin()->second.cached.pages) +
                                                        limits_.running_state_pages() <=
                                                    pool_.limit();
  const Rank kept =
      first_stays ? running_.begin()->first : Rank(std::numeric_limits<int>::min(), {});
  while (cache_.available() < 0 && PreemptAfter(kept)) {
  }
  for (auto& [rank, sequence] : running_) {
    while (!Grow(sequence) && PreemptAfter(rank)) {
    }
  }
}

// Takes the pages of the last sequence that ranks after `rank`, and returns whether there was one.
bool Scheduler::PreemptAfter(const Rank& rank) {
  for (Queue* queue : {&waiting_, &running_}) {
    for (auto it = queue->rbegin(); it != queue->rend(); ++it) {
      Sequence& victim = it->second;
      if (queue == &running_ && it->first <= rank) break;
      if (it->first == rank || victim.exported || victim.cached.pages.empty()) continue;
      GiveUpPages(victim);
      ++preemptions_;
      if (queue == &running_) waiting_.insert(running_.extract(it->first));
      return true;
    }
  }
  return false;
}

// Whether a running sequence that ranks before this one has yet to fill the same page. Waiting for
// it computes a prompt once for all of its choices, and for requests that come together.
bool Scheduler::IsAboutToCompute(const Rank& rank, const Sequence& sequence, int page) const {
  const Request& request = sequence.request;
  const int end = (page + 1) * kPageTokens;
  if (!request.cache_salt || end >= sequence.next_reported) return false;
  return std::any_of(running_.begin(), running_.lower_bound(rank), [&](const auto& entry) {
    const Sequence& other = entry.second;
    return other.cached.tokens < end && end <= other.size() &&
           other.request.cache_salt == request.cache_salt &&
           std::equal(request.tokens.begin(), request.tokens.begin() + end,
                      other.request.tokens.begin());
  });
}

// Whether a whole step is taken by sequences that go before one of so many tokens, in either turn.
bool Scheduler::HasToQueue(const Rank& rank, int tokens) const {
  int64_t ahead = 0;
  for (auto it = running_.begin(); it != running_.end() && it->first < rank; ++it) {
    const Sequence& other = it->second;
    if (it->first.first < rank.first || other.has_output() || other.uncached() <= tokens) {
      ahead += other.uncached();
    }
  }
  return ahead >= limits_.max_tokens;
}

// Starts a sequence that has no pages with those of `prefix`, if the rest fits.
bool Scheduler::FitAfter(std::vector<PageId> prefix, Sequence& sequence) {
  cache_.Hold(prefix);
  sequence.shared = static_cast<int>(prefix.size());
  sequence.cached = {sequence.shared * kPageTokens, std::move(prefix)};
  // It takes the snapshot itself, so that making room cannot evict it, and leaves a copy.
  const bool resumes = limits_.state_pages > 0 && sequence.shared > 0;
  const PageId last = resumes ? sequence.cached.pages.back() : -1;
  if (resumes) sequence.state = cache_.TakeSnapshot(last);
  if (Fit(sequence)) {
    if (resumes) cache_.Snapshot(last, absl::MakeSpan(sequence.state).first(limits_.state_pages));
    return true;
  }
  if (resumes) {
    pool_.Free(cache_.TakeSnapshot(last));  // A sequence that was preempted may have left one.
    cache_.PutSnapshot(last, std::exchange(sequence.state, {}));
  }
  GiveUpPages(sequence);
  return false;
}

bool Scheduler::Fit(Sequence& sequence) {
  // Without a page to spare for each running sequence, this one would soon be preempted.
  if (!running_.empty())
    return Lacking(sequence) + running() <= cache_.available() && Grow(sequence);
  while (!Grow(sequence)) {
    if (!PreemptAfter(ranks_.at(sequence.request.id))) return false;
  }
  return true;
}

// In the order in which they get tokens. A sequence that lacks a page sits out, until one is freed
// or an earlier sequence preempts it.
std::vector<const Scheduler::Sequence*> Scheduler::Runnable() const {
  std::vector<const Sequence*> sequences;
  for (const auto& [rank, sequence] : running_) {
    if (Lacking(sequence) > 0) continue;
    if (sequence.request.on_trial) return {&sequence};
    sequences.push_back(&sequence);
  }
  std::ranges::stable_sort(sequences, {}, [&](const Sequence* sequence) {
    // A stream that has only a few tokens to catch up on goes before any prompt.
    const bool in_prompt = sequence->cached.tokens < sequence->request.prompt_size;
    const int length = shortest_first_ && !sequence->has_output() ? sequence->uncached() : 0;
    return std::tuple(in_prompt, sequence->request.priority, length);
  });
  return sequences;
}

// A token deep in a long prompt counts as several, so that the streams' gaps do not grow with it.
int Scheduler::MixedPrefill(absl::Span<const Sequence* const> sequences) const {
  double budget = std::max(limits_.mixed_prefill_tokens, kLeastPrefillShare);
  int tokens = 0;
  for (const Sequence* sequence : sequences) {
    const int due = Due(*sequence);
    if (due == 1) continue;
    const double cost = 1 + static_cast<double>(sequence->cached.tokens) / limits_.attention_depth;
    const auto affordable = static_cast<int>(std::ceil(budget / cost));
    if (affordable <= due) return RoundUp(tokens + affordable, kChunkRows);
    tokens += due;
    budget -= due * cost;
  }
  return tokens;
}

void Scheduler::AddChunk(const Sequence& sequence, int rows, Batch& batch) const {
  const Request& request = sequence.request;
  const std::vector<PageId>& pages = sequence.cached.pages;
  const int first = sequence.cached.tokens;
  batch.sequences.push_back(request.id);
  const auto first_page = static_cast<int32_t>(batch.page_table.size());
  const int state = first_page + PagesFor(first + rows);
  batch.chunks.push_back({static_cast<int32_t>(batch.tokens.size()), rows, first, first_page, state,
                          state + limits_.state_pages});
  batch.page_table.insert(batch.page_table.end(), pages.begin(),
                          pages.begin() + PagesFor(first + rows));
  batch.page_table.insert(batch.page_table.end(), sequence.state.begin(), sequence.state.end());
  for (int position = first; position < first + rows; ++position) {
    const int predicted = position + 1;
    if (predicted >= sequence.next_reported &&
        (predicted < sequence.size() || request.sampling.max_tokens > 0)) {
      batch.samples.push_back(
          DescribeSample(request, predicted, static_cast<int>(batch.tokens.size()), vocab_size_));
    }
    batch.tokens.push_back(request.tokens[position]);
    batch.positions.push_back(position);
    batch.cache_slots.push_back(pages[position / kPageTokens] * kPageTokens +
                                position % kPageTokens);
  }
}

}  // namespace shoal
