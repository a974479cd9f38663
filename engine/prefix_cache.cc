#include "engine/prefix_cache.h"

#include <algorithm>
#include <ranges>
#include <utility>

namespace shoal {

PrefixCache::~PrefixCache() {
  while (idle() > 0) Evict();
  pool_.Rest(/*kept=*/0);
}

std::vector<PageId> PrefixCache::Find(const Request& request, int tokens) const {
  std::vector<PageId> path;
  while (request.cache_salt && std::ssize(path) < tokens / kPageTokens) {
    const auto found = index_.find(KeyAfter(request, path));
    if (found == index_.end()) break;
    path.push_back(found->second);
  }
  return path;
}

void PrefixCache::Hold(absl::Span<const PageId> path) {
  for (const PageId page : path) {
    Entry& entry = entries_.at(page);
    if (entry.holders++ > 0) continue;
    idle_.erase(entry.turn);
    --idle_pages_;
  }
}

void PrefixCache::Release(absl::Span<const PageId> path) {
  for (const PageId page : std::views::reverse(path)) {
    Entry& entry = entries_.at(page);
    if (!entry.snapshot.empty()) idle_.splice(idle_.end(), idle_, entry.snapshot_turn);
    if (--entry.holders > 0) continue;
    entry.turn = idle_.insert(idle_.end(), page);
    ++idle_pages_;
  }
  EvictSurplus();
}

PageId PrefixCache::Publish(const Request& request, absl::Span<const PageId> path) {
  const PageId page = path.back();
  const auto [place, added] = index_.emplace(KeyAfter(request, path.first(path.size() - 1)), page);
  if (added) {
    entries_[page] = {place};
  } else {
    Hold({place->second});
    pool_.Free({page});
  }
  return place->second;
}

void PrefixCache::Snapshot(PageId page, absl::Span<const PageId> state) {
  const auto pages = static_cast<int>(state.size());
  std::vector<PageId> copy;
  if (HasSnapshot(page) || pages > most_idle_ || !Grow(copy, pages)) return;
  for (int index = 0; index < pages; ++index) pool_.Copy(copy[index], state[index]);
  PutSnapshot(page, std::move(copy));
  EvictSurplus();
}

std::vector<PageId> PrefixCache::TakeSnapshot(PageId page) {
  Entry& entry = entries_.at(page);
  if (!entry.snapshot.empty()) idle_.erase(entry.snapshot_turn);
  idle_pages_ -= static_cast<int>(entry.snapshot.size());
  return std::exchange(entry.snapshot, {});
}

void PrefixCache::PutSnapshot(PageId page, std::vector<PageId> state) {
  Entry& entry = entries_.at(page);
  idle_pages_ += static_cast<int>(state.size());
  entry.snapshot = std::move(state);
  entry.snapshot_turn = idle_.insert(idle_.end(), ~page);
}

bool PrefixCache::Grow(std::vector<PageId>& pages, int count) {
  const int more = count - static_cast<int>(pages.size());
  if (more > std::max(available(), 0)) return false;
  // The pool also fails if the device has less memory than the limit allows for.
  while (!pool_.Grow(pages, count)) {
    if (idle() == 0) return false;
    Evict();
  }
  return true;
}

void PrefixCache::SetLimits(int pages, int idle_pages) {
  pool_.SetLimit(pages);
  most_idle_ = idle_pages;
  EvictSurplus();
  while (idle() > 0 && pool_.overdrawn()) Evict();
}

PrefixCache::Key PrefixCache::KeyAfter(const Request& request, absl::Span<const PageId> path) {
  Key key = path.empty() ? Key{-1, request.cache_salt.value_or("")} : Key{path.back()};
  std::copy_n(&request.tokens[path.size() * kPageTokens], kPageTokens, key.tokens.begin());
  return key;
}

void PrefixCache::Evict() {
  const PageId page = idle_.front();
  if (page < 0) return pool_.Free(TakeSnapshot(~page));
  idle_.pop_front();
  --idle_pages_;
  index_.erase(entries_.extract(page).mapped().place);
  pool_.Free({page});
}

void PrefixCache::EvictSurplus() {
  while (idle() > most_idle_ || (idle() > 0 && pool_.available() < 0)) Evict();
}

}  // namespace shoal
