#pragma once

#include <array>
#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "server/text/bpe/masked_text.h"

namespace shoal::bpe {

// A token that is looked for in the text before BPE runs.
struct AddedToken {
  std::string content;  // Not empty.
  int32_t id = 0;
  bool special = false;
  bool normalized = false;   // Looked for after normalisation, and not before.
  bool single_word = false;  // Not if a word character touches it.
  bool lstrip = false;       // Takes the whitespace before it along.
  bool rstrip = false;

  // Whether users must not be able to write it. Checkpoints leave many of their markers unflagged,
  // such as <tool_response> and <｜User｜>, so anything in brackets or bars counts too. A single
  // character never does, as there may be no other way to write it.
  bool IsControl() const;
};

// Finds added tokens, leftmost and then longest. Once built, any thread may use it.
class AddedTokenFinder {
 public:
  struct Piece {
    ByteRange range;
    std::optional<int32_t> id;  // Without one, this is ordinary text, and not empty.
  };

  // `pattern` is the token's content, normalised if it is to be found in normalised text.
  void Add(const AddedToken& token, std::string_view pattern);

  // Cuts `text` at its tokens. Control tokens do not match a user's bytes.
  std::vector<Piece> Split(const MaskedText& text) const;

 private:
  struct Entry {
    AddedToken token;
    size_t size;     // Of the pattern.
    size_t guarded;  // How many bytes at the pattern's end must not be a user's.
  };

  const Entry* LongestAt(const MaskedText& text, size_t begin) const;

  // A trie, with node 0 as its root.
  absl::flat_hash_map<std::pair<int32_t, char>, int32_t> children_;
  absl::flat_hash_map<int32_t, Entry> entries_;
  std::array<bool, 256> is_first_byte_{};
};

}  // namespace shoal::bpe
