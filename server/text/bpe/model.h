#pragma once

#include <array>
#include <atomic>
#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "absl/container/flat_hash_set.h"
#include "absl/status/status.h"
#include "server/text/bpe/pre_tokenizer.h"

namespace shoal::bpe {

using Vocabulary = absl::flat_hash_map<std::string, int32_t>;

// Byte-pair encoding proper: turns words into tokens. Once built, any thread may use it.
class Model {
 public:
  struct Options {
    std::optional<int32_t> unknown;  // Without it, a character that has no token is dropped.
    bool fuse_unknown = false;       // One token for a run of unknown characters.
    bool byte_fallback = false;      // Try tokens such as <0x0A> before `unknown`.
    bool ignore_merges = false;      // A word that is in the vocabulary is always one token.
  };

  Model() = default;

  // No id is negative.
  Model(Vocabulary vocabulary, const Options& options, size_t expected_merges);

  // Merges are added in order of priority.
  absl::Status AddMerge(std::string_view left, std::string_view right);

  // In place of a list of merges: any two tokens that spell a third merge, the lowest id first.
  void MergeByRank();

  void MarkAsControl(int32_t id) { control_.insert(id); }

  // Appends to `ids`. With `from_user`, no merge gives a control token.
  void Encode(const Words& words, bool from_user, std::vector<int32_t>& ids) const;

  const Vocabulary& vocabulary() const { return vocabulary_; }

 private:
  class WordEncoder;

  struct Merge {
    uint32_t rank;
    int32_t result;
  };

  static constexpr int32_t kNone = -1;

  static uint64_t Pair(uint32_t high, uint32_t low) { return uint64_t{high} << 32 | low; }

  int32_t Find(std::string_view spelling) const;

  Vocabulary vocabulary_;
  Options options_;
  std::array<int32_t, 256> byte_tokens_{};
  absl::flat_hash_map<uint64_t, Merge> merges_;
  uint32_t next_rank_ = 0;
  absl::flat_hash_set<int32_t> control_;

  // By id: whether merging has been seen to turn the token's spelling into the token. Most words
  // are such tokens, and skip the merging from then on. Finding them all would slow the load.
  mutable std::vector<std::atomic<bool>> merges_to_itself_;
};

}  // namespace shoal::bpe
