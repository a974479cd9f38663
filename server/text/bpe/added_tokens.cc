#include "server/text/bpe/added_tokens.h"

#include <algorithm>

#include "absl/base/no_destructor.h"
#include "server/text/bpe/regex.h"
#include "server/text/bpe/utf8.h"

namespace shoal::bpe {
namespace {

bool IsSpace(std::string_view character) {
  static const absl::NoDestructor<Regex> kSpace(Regex::Compile(R"(\p{White_Space})").value());
  thread_local Matcher matcher(*kSpace);
  return matcher.Matches(character);
}

bool IsWordCharacter(std::string_view character) {
  static const absl::NoDestructor<Regex> kWord(
      Regex::Compile(R"([\p{Alphabetic}\p{M}\p{Nd}\p{Pc}\p{Join_Control}])").value());
  thread_local Matcher matcher(*kWord);
  return matcher.Matches(character);
}

bool TouchesWord(std::string_view text, ByteRange range) {
  return (range.begin > 0 && IsWordCharacter(LastCharacter(text.substr(0, range.begin)))) ||
         (range.end < text.size() && IsWordCharacter(FirstCharacter(text.substr(range.end))));
}

size_t SkipSpacesBack(std::string_view text, size_t at, size_t limit) {
  while (at > limit) {
    const std::string_view character = LastCharacter(text.substr(0, at));
    if (!IsSpace(character)) break;
    at -= character.size();
  }
  return at;
}

size_t SkipSpaces(std::string_view text, size_t at) {
  while (at < text.size()) {
    const std::string_view character = FirstCharacter(text.substr(at));
    if (!IsSpace(character)) break;
    at += character.size();
  }
  return at;
}

}  // namespace

bool AddedToken::IsControl() const {
  if (FirstCharacter(content) == content) return false;
  // Few checkpoints flag all their markup as special. The last three are DeepSeek V4's.
  constexpr std::pair<std::string_view, std::string_view> kEnds[] = {
      {"<", ">"}, {"[", "]"}, {"｜", "｜"}, {"<", "｜"}, {"<", ":"}};
  return special || std::ranges::any_of(kEnds, [&](const auto& ends) {
           return content.starts_with(ends.first) && content.ends_with(ends.second);
         });
}

void AddedTokenFinder::Add(const AddedToken& token, std::string_view pattern) {
  if (pattern.empty()) return;
  int32_t node = 0;
  for (const char byte : pattern) {
    node = children_.try_emplace({node, byte}, children_.size() + 1).first->second;
  }
  is_first_byte_[static_cast<uint8_t>(pattern.front())] = true;
  // A normaliser can make "<s>" into "▁<s>". That first character may well be a user's space.
  const size_t spelled = pattern.ends_with(token.content) ? token.content.size() : pattern.size();
  entries_.try_emplace(node, Entry{token, pattern.size(), token.IsControl() ? spelled : 0});
}

const AddedTokenFinder::Entry* AddedTokenFinder::LongestAt(const MaskedText& text,
                                                           size_t begin) const {
  const Entry* longest = nullptr;
  int32_t node = 0;
  for (size_t end = begin + 1; end <= text.text().size(); ++end) {
    const auto child = children_.find(std::pair(node, text.text()[end - 1]));
    if (child == children_.end()) break;
    node = child->second;
    const auto entry = entries_.find(node);
    if (entry != entries_.end() && !text.HasUserBytes({end - entry->second.guarded, end})) {
      longest = &entry->second;
    }
  }
  return longest;
}

std::vector<AddedTokenFinder::Piece> AddedTokenFinder::Split(const MaskedText& text) const {
  const std::string_view bytes = text.text();
  std::vector<Piece> pieces;
  size_t taken = 0;
  size_t spaces_end = 0;  // Of the latest run that was stripped, so that none is read twice.
  for (size_t at = 0; at < bytes.size();) {
    const Entry* entry =
        is_first_byte_[static_cast<uint8_t>(bytes[at])] ? LongestAt(text, at) : nullptr;
    if (entry == nullptr) {
      ++at;
      continue;
    }
    ByteRange range = {at, at + entry->size};
    at = range.end;  // As in the `tokenizers` library, stripped whitespace is still searched.
    const AddedToken& token = entry->token;
    if (token.single_word && TouchesWord(bytes, range)) continue;
    if (token.lstrip) range.begin = SkipSpacesBack(bytes, range.begin, taken);
    if (token.rstrip) range.end = spaces_end = SkipSpaces(bytes, std::max(range.end, spaces_end));
    if (taken < range.begin) pieces.push_back({{taken, range.begin}});
    pieces.push_back({range, token.id});
    taken = range.end;
  }
  if (taken < bytes.size()) pieces.push_back({{taken, bytes.size()}});
  return pieces;
}

}  // namespace shoal::bpe
