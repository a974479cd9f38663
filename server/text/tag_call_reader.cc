#include "server/text/tag_call_reader.h"

#include <utility>

#include "absl/strings/ascii.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/strip.h"
#include "nlohmann/json.hpp"
#include "server/text/json_file.h"
#include "server/text/typed_argument.h"

namespace shoal {

TagCallReader::TagCallReader(const CallTags& tags, std::string_view closer, int first_index,
                             const nlohmann::ordered_json* schemas)
    : CallReader(closer, first_index),
      tags_(tags),
      schemas_(schemas),
      expect_(tags.name_opener.empty() ? Expect::kName : Expect::kFunction) {}

bool TagCallReader::Read(char byte, std::vector<CallDelta>& calls) {
  if (!named && held_.empty() && absl::ascii_isspace(byte)) {
    if (has_calls_ && expect_ == Expect::kFunction) Claim();
    return true;
  }
  held_ += byte;
  switch (expect_) {
    case Expect::kFunction:
      return BetweenFunctions();
    case Expect::kName:
      return InName(byte, calls);
    case Expect::kFirstTag:
      return InFirstTag(calls);
    case Expect::kParameter:
      return BetweenParameters(calls);
    case Expect::kKey:
      if (held_.ends_with(tags_.value_opener)) BeginValue(calls);
      break;
    case Expect::kText:
      InText(calls);
      break;
    case Expect::kValue:
      if (held_.ends_with(tags_.value_closer)) EndValue(calls);
  }
  return true;
}

bool TagCallReader::BetweenFunctions() {
  if (has_calls_ && held_ == closer()) {
    Claim();
    return false;
  }
  if (held_ == tags_.name_opener) Take(0, Expect::kName);
  return tags_.name_opener.starts_with(held_) || (has_calls_ && closer().starts_with(held_));
}

bool TagCallReader::InName(char byte, std::vector<CallDelta>& calls) {
  if (tags_.name_closer.empty()) {
    if (byte != '\n' && byte != '<') return true;
    name_ = absl::StripTrailingAsciiWhitespace(Take(1, Expect::kFirstTag));
    return !name_.empty() && Read(byte, calls);
  }
  if (!held_.ends_with(tags_.name_closer)) return byte != '\n';
  name_ = Take(tags_.name_closer.size(), Expect::kParameter);
  if (!name_.empty()) BeginFunction(calls);
  return named;
}

// Only the tag that follows tells a name that stands alone from prose.
bool TagCallReader::InFirstTag(std::vector<CallDelta>& calls) {
  if (held_ != tags_.key_opener && held_ != tags_.end) {
    return tags_.key_opener.starts_with(held_) || tags_.end.starts_with(held_);
  }
  BeginFunction(calls);
  return BetweenParameters(calls);
}

void TagCallReader::BeginFunction(std::vector<CallDelta>& calls) {
  parameters_ = MemberOf(schemas_, name_);
  BeginCall(name_, calls);
  AddArguments("{", calls);
  has_calls_ = true;
  has_parameters_ = false;
}

// Anything but a tag is passed over.
bool TagCallReader::BetweenParameters(std::vector<CallDelta>& calls) {
  if (held_.ends_with(tags_.key_opener)) Take(0, Expect::kKey);
  if (!held_.ends_with(tags_.end)) return true;
  AddArguments("}", calls);
  if (!tags_.share_opener) return EndCalls();
  named = false;
  Claim();
  Take(0, Expect::kFunction);
  return true;
}

void TagCallReader::BeginValue(std::vector<CallDelta>& calls) {
  std::string key = Take(tags_.value_opener.size(), Expect::kValue);
  const auto flagged = [&](std::string_view flag) {
    return !flag.empty() && key.ends_with(absl::StrCat(tags_.key_closer, flag));
  };
  const bool flagged_string = flagged(tags_.string_flag);
  flagged_json_ = flagged(tags_.json_flag);
  key = key.substr(0, key.rfind(tags_.key_closer));
  parameter_ = MemberOf(MemberOf(parameters_, "properties"), key);
  if (parameter_ == nullptr) parameter_ = MemberOf(parameters_, "additionalProperties");
  starts_text_ = flagged_string || (!flagged_json_ && IsFreeText(parameter_));
  if (starts_text_) expect_ = Expect::kText;
  AddArguments(absl::StrCat(std::exchange(has_parameters_, true) ? ", \"" : "\"", JsonEscaped(key),
                            starts_text_ ? "\": \"" : "\": "),
               calls);
}

void TagCallReader::EndValue(std::vector<CallDelta>& calls) {
  const std::string text = Take(tags_.value_closer.size(), Expect::kParameter);
  const std::string_view value = absl::StripSuffix(WithoutFirstPadding(text), tags_.value_padding);
  if (flagged_json_) {
    if (const auto json = ParseJson(value); json.ok()) return AddArguments(json->dump(), calls);
  }
  AddArguments(TypedArgument(value, parameter_, parameters_), calls);
}

// Passes on all that cannot be the start of the end.
void TagCallReader::InText(std::vector<CallDelta>& calls) {
  if (std::exchange(starts_text_, false) && held_ == tags_.value_padding) held_.clear();
  if (WithoutFirstPadding(held_) == tags_.value_closer) {
    Take(0, Expect::kParameter);
    return AddArguments("\"", calls);
  }
  const std::string_view held = held_;
  size_t certain = 0;
  while (!tags_.value_closer.starts_with(WithoutFirstPadding(held.substr(certain)))) ++certain;
  AddArguments(JsonEscaped(held.substr(0, certain)), calls);
  held_.erase(0, certain);
}

std::string_view TagCallReader::WithoutFirstPadding(std::string_view text) const {
  return absl::StripPrefix(text, tags_.value_padding);
}

std::string TagCallReader::Take(size_t dropped, Expect next) {
  expect_ = next;
  held_.resize(held_.size() - dropped);
  return std::exchange(held_, {});
}

}  // namespace shoal
