#pragma once

#include <array>
#include <limits>
#include <list>
#include <map>
#include <string>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "absl/types/span.h"
#include "engine/page_pool.h"
#include "engine/request.h"

namespace shoal {

// Full KV pages that sequences share, as a tree: a page is found by its parent and its very tokens,
// and a first page by the salt too. There is no hash, so nothing can be made to collide.
//
// Whoever holds a page holds its ancestors. A page that nobody holds is idle, and counts as free.
//
// If sequences have a state, one can resume only after a page that has a snapshot of it. Nobody
// holds a snapshot, so its pages are idle too.
class PrefixCache {
 public:
  explicit PrefixCache(PagePool& pool) : pool_(pool) {}
  ~PrefixCache();

  // The pages that are here for the request's first `tokens` tokens.
  std::vector<PageId> Find(const Request& request, int tokens) const;
  void Hold(absl::Span<const PageId> path);
  void Release(absl::Span<const PageId> path);
  // Takes over the last page of `path`, whose others the caller holds. Returns the page that the
  // caller now holds in its place, which is another if those tokens were here already.
  PageId Publish(const Request& request, absl::Span<const PageId> path);

  // The caller holds the page in all of these.
  bool HasSnapshot(PageId page) const { return !entries_.at(page).snapshot.empty(); }
  // Copies the state, if there is room and no snapshot yet.
  void Snapshot(PageId page, absl::Span<const PageId> state);
  std::vector<PageId> TakeSnapshot(PageId page);
  void PutSnapshot(PageId page, std::vector<PageId> state);

  int idle() const { return idle_pages_; }
  // As the pool's, but idle pages give way.
  int available() const { return pool_.available() + idle(); }
  bool Grow(std::vector<PageId>& pages, int count);
  // Sets the pool's limit and the most idle pages, and gives back the memory beyond them.
  void SetLimits(int pages, int idle_pages);

 private:
  struct Key {
    PageId parent;
    std::string salt;
    std::array<Token, kPageTokens> tokens;

    auto operator<=>(const Key&) const = default;
  };
  using Index = std::map<Key, PageId>;
  struct Entry {
    Index::iterator place;
    int holders = 1;
    std::list<PageId>::iterator turn;  // In `idle_`, if it has no holders.
    std::vector<PageId> snapshot;
    std::list<PageId>::iterator snapshot_turn;
  };

  static Key KeyAfter(const Request& request, absl::Span<const PageId> path);
  void Evict();
  void EvictSurplus();

  PagePool& pool_;
  int most_idle_ = std::numeric_limits<int>::max();
  Index index_;
  absl::flat_hash_map<PageId, Entry> entries_;
  // Least recently held first, and so each before its parent. A page's snapshot is its ~id here.
  std::list<PageId> idle_;
  int idle_pages_ = 0;
};

}  // namespace shoal
