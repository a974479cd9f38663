#include "server/text/bpe/model.h"

#include <algorithm>
#include <functional>
#include <queue>
#include <utility>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "server/text/bpe/masked_text.h"
#include "server/text/bpe/utf8.h"

namespace shoal::bpe {

// Merges the best pair of a word, leftmost first, until none is left: O(n log n) in its length.
class Model::WordEncoder {
 public:
  WordEncoder(const Model& model, bool from_user) : model_(model), from_user_(from_user) {}

  void Encode(std::string_view word, std::vector<int32_t>& ids) {
    const int32_t whole = model_.Find(word);
    const bool can_be_whole = whole != kNone && !IsForbidden(whole);
    if (can_be_whole && (model_.options_.ignore_merges ||
                         model_.merges_to_itself_[whole].load(std::memory_order_relaxed))) {
      ids.push_back(whole);
      return;
    }
    SplitIntoCharacters(word);
    if (symbols_.empty()) return;
    MergeAll();
    for (int32_t i = 0; i != kNone; i = symbols_[i].next) ids.push_back(symbols_[i].id);
    // With merges forbidden, the result says nothing about other texts.
    if (can_be_whole && symbols_[0].id == whole && !has_forbidden_merge_) {
      model_.merges_to_itself_[whole].store(true, std::memory_order_relaxed);
    }
  }

 private:
  static constexpr Merge kNoMerge = {UINT32_MAX, kNone};

  // An element of a linked list.
  struct Symbol {
    int32_t id;
    int32_t previous;
    int32_t next;
    Merge with_next = kNoMerge;
  };

  bool IsForbidden(int32_t id) const { return from_user_ && model_.control_.contains(id); }

  void Append(int32_t id) {
    const int32_t index = symbols_.size();
    if (index > 0) symbols_.back().next = index;
    symbols_.push_back({.id = id, .previous = index - 1, .next = kNone});
  }

  bool AppendAsBytes(std::string_view character) {
    const auto token = [&](char byte) { return model_.byte_tokens_[static_cast<uint8_t>(byte)]; };
    if (std::ranges::count(character, kNone, token) > 0) return false;
    for (const char byte : character) Append(token(byte));
    return true;
  }

  void SplitIntoCharacters(std::string_view word) {
    const Options& options = model_.options_;
    symbols_.clear();
    // As in the `tokenizers` library, byte tokens overtake an unknown token that is still owed.
    bool owes_unknown = false;
    while (!word.empty()) {
      const std::string_view character = FirstCharacter(word);
      word.remove_prefix(character.size());
      if (const int32_t id = model_.Find(character); id != kNone) {
        if (std::exchange(owes_unknown, false)) Append(*options.unknown);
        Append(id);
      } else if (!AppendAsBytes(character) && options.unknown) {
        if (std::exchange(owes_unknown, true) && !options.fuse_unknown) Append(*options.unknown);
      }
    }
    if (owes_unknown) Append(*options.unknown);
  }

  void QueuePair(int32_t left) {
    Symbol& symbol = symbols_[left];
    symbol.with_next = kNoMerge;
    if (symbol.next == kNone) return;
    const auto found = model_.merges_.find(Pair(symbol.id, symbols_[symbol.next].id));
    if (found == model_.merges_.end()) return;
    if (IsForbidden(found->second.result)) {
      has_forbidden_merge_ = true;
      return;
    }
    symbol.with_next = found->second;
    queue_.push(Pair(symbol.with_next.rank, left));
  }

  void MergeAll() {
    has_forbidden_merge_ = false;
    for (int32_t i = 0; i < std::ssize(symbols_); ++i) QueuePair(i);
    while (!queue_.empty()) {
      const uint32_t rank = queue_.top() >> 32;
      const auto index = static_cast<int32_t>(queue_.top());
      queue_.pop();
      Symbol& left = symbols_[index];
      if (left.with_next.rank != rank) continue;  // An earlier merge took one of the two.
      Symbol& right = symbols_[left.next];
      right.with_next = kNoMerge;
      left.id = left.with_next.result;
      left.next = right.next;
      if (left.next != kNone) symbols_[left.next].previous = index;
      if (left.previous != kNone) QueuePair(left.previous);
      QueuePair(index);
    }
  }

  const Model& model_;
  const bool from_user_;
  bool has_forbidden_merge_ = false;
  std::vector<Symbol> symbols_;
  std::priority_queue<uint64_t, std::vector<uint64_t>, std::greater<>> queue_;  // Rank, index.
};

Model::Model(Vocabulary vocabulary, const Options& options, size_t expected_merges)
    : vocabulary_(std::move(vocabulary)), options_(options) {
  for (int byte = 0; byte < 256; ++byte) {
    byte_tokens_[byte] = options.byte_fallback ? Find(absl::StrFormat("<0x%02X>", byte)) : kNone;
  }
  int32_t size = 0;
  for (const auto& [spelling, id] : vocabulary_) size = std::max(size, id + 1);
  merges_to_itself_ = std::vector<std::atomic<bool>>(size);
  merges_.reserve(expected_merges);
}

absl::Status Model::AddMerge(std::string_view left, std::string_view right) {
  const int32_t left_id = Find(left);
  const int32_t right_id = Find(right);
  const int32_t result = Find(absl::StrCat(left, right));
  if (left_id == kNone || right_id == kNone || result == kNone) {
    return absl::InvalidArgumentError(
        absl::StrCat("merge ", next_rank_, " needs a token that is not in the vocabulary"));
  }
  merges_[Pair(left_id, right_id)] = {next_rank_++, result};
  return absl::OkStatus();
}

void Model::MergeByRank() {
  for (const auto& [spelling, id] : vocabulary_) {
    const std::string_view token = spelling;
    for (size_t cut = 1; cut < token.size(); ++cut) {
      const int32_t left = Find(token.substr(0, cut));
      const int32_t right = left == kNone ? kNone : Find(token.substr(cut));
      if (right != kNone) merges_[Pair(left, right)] = {static_cast<uint32_t>(id), id};
    }
  }
}

void Model::Encode(const Words& words, bool from_user, std::vector<int32_t>& ids) const {
  WordEncoder encoder(*this, from_user);
  for (const ByteRange range : words.ranges) encoder.Encode(Part(words.text, range), ids);
}

int32_t Model::Find(std::string_view spelling) const {
  const auto found = vocabulary_.find(spelling);
  return found == vocabulary_.end() ? kNone : found->second;
}

}  // namespace shoal::bpe
