// Kimi K2 writes each call's id itself, as functions.NAME:NUMBER, and counts through the whole
// conversation.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>

#include "absl/strings/numbers.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/strip.h"

namespace shoal {

struct NumberedCallId {
  static constexpr std::string_view kPrefix = "functions.";

  // Takes any text: the prefix and the number may be missing. The result points into `id`.
  static NumberedCallId Parse(std::string_view id) {
    id = absl::StripPrefix(id, kPrefix);
    const size_t colon = id.rfind(':');
    uint32_t number = 0;
    if (colon == id.npos || !absl::SimpleAtoi(id.substr(colon + 1), &number)) return {id};
    return {id.substr(0, colon), number};
  }

  // All that comes before the number.
  std::string Stem() const { return absl::StrCat(kPrefix, name, ":"); }
  std::string ToString() const { return absl::StrCat(Stem(), number.value_or(0)); }

  std::string_view name;
  std::optional<int64_t> number;
};

}  // namespace shoal
