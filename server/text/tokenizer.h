#pragma once

#include <cstdint>
#include <filesystem>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "absl/status/statusor.h"
#include "absl/types/span.h"
#include "server/text/marked_text.h"

namespace shoal {
namespace bpe {
struct Pipeline;
}

// A checkpoint's BPE tokenizer. Immutable, so any thread may use it.
class Tokenizer {
 public:
  static absl::StatusOr<std::unique_ptr<Tokenizer>> Load(const std::filesystem::path& checkpoint);

  ~Tokenizer();

  // Control tokens, which are the special tokens and any added token shaped like markup, are
  // recognised only outside `text.from_user`. `add_special_tokens` applies the post-processor,
  // which typically adds BOS. Fails on invalid UTF-8.
  absl::StatusOr<std::vector<int32_t>> Encode(const MarkedText& text,
                                              bool add_special_tokens) const;

  // Always valid UTF-8. Ids that the tokenizer does not have give no text.
  std::string Decode(absl::Span<const int32_t> ids, bool skip_special_tokens) const;

  // The bytes that a token stands for in the middle of a text; they may be part of a character.
  std::string_view Bytes(int32_t id) const;

  // The token as the vocabulary spells it.
  std::string_view Spelling(int32_t id) const;

  bool IsSpecial(int32_t id) const;

  // The `eos_token` of tokenizer_config.json.
  std::optional<int32_t> eos_token() const;

  int size() const;

 private:
  friend class Detokenizer;

  explicit Tokenizer(std::unique_ptr<const bpe::Pipeline> pipeline);

  std::unique_ptr<const bpe::Pipeline> pipeline_;
};

}  // namespace shoal
