// The input is tokenizer.json or tiktoken.model, a text, tokenizer_config.json and
// special_tokens_map.json.
#include <string>
#include <vector>

#include "server/text/bpe/utf8.h"
#include "server/text/tokenizer.h"
#include "tests/fuzz/input.h"
#include "tests/fuzz/targets.h"

namespace shoal {
namespace {

void CheckDecodes(const Tokenizer& tokenizer, absl::Span<const int32_t> ids) {
  for (const bool skip_special_tokens : {false, true}) {
    const std::string text = tokenizer.Decode(ids, skip_special_tokens);
    CHECK_EQ(bpe::ValidUtf8Length(text), text.size());
  }
}

}  // namespace

bool FuzzTokenizer(std::string_view input) {
  static const ScratchFolder folder;
  const auto [file, text, config, special_tokens] = PartsOf<4>(input);
  folder.Write("tokenizer.json", file);
  folder.Write("tiktoken.model", file);
  folder.Write("tokenizer_config.json", config);
  folder.Write("special_tokens_map.json", special_tokens);
  const auto loaded = Tokenizer::Load(folder.path());
  if (!loaded.ok()) return false;
  const Tokenizer& tokenizer = **loaded;

  CheckDecodes(tokenizer, std::vector<int32_t>(text.begin(), text.end()));
  MarkedText marked{std::string(text)};
  const size_t last_word = text.rfind(' ');
  if (last_word != std::string_view::npos) marked.from_user.push_back({last_word, text.size()});
  const auto ids = tokenizer.Encode(marked, /*add_special_tokens=*/true);
  if (!ids.ok()) return false;
  for (const int32_t id : *ids) CHECK(id >= 0 && id < tokenizer.size()) << id;
  CheckDecodes(tokenizer, *ids);
  return true;
}

}  // namespace shoal
