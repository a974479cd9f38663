#pragma once

#include <cstddef>
#include <string>

#include "absl/strings/str_format.h"

namespace shoal {

// An amount of memory, for people to read.
inline std::string FormatBytes(size_t bytes) {
  const auto mebibytes = static_cast<double>(bytes) / (1 << 20);
  if (mebibytes < 1) return absl::StrFormat("%.1f KiB", mebibytes * 1024);
  return mebibytes < 1024 ? absl::StrFormat("%.1f MiB", mebibytes)
                          : absl::StrFormat("%.2f GiB", mebibytes / 1024);
}

}  // namespace shoal
