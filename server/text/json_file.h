#pragma once

#include <filesystem>
#include <string>
#include <string_view>

#include "absl/status/statusor.h"
#include "nlohmann/json_fwd.hpp"

namespace shoal {

// Takes linear time even on an object as large as a vocabulary; looking up a key still scans it.
// Keys keep their order, and of two equal keys the later value wins. Refuses more than 64 levels.
absl::StatusOr<nlohmann::ordered_json> ParseJson(std::string_view text);

// Both fail with NotFound if there is no such file, and refuse one of more than 128 MiB.

// The file's bytes, unchanged.
absl::StatusOr<std::string> ReadTextFile(const std::filesystem::path& path);

absl::StatusOr<nlohmann::ordered_json> ReadJsonFile(const std::filesystem::path& path);

// A file that is missing counts as an empty object.
absl::StatusOr<nlohmann::ordered_json> ReadOptionalObject(const std::filesystem::path& path);

}  // namespace shoal
