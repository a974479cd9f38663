#pragma once

#include <filesystem>

#include "absl/status/status.h"
#include "nlohmann/json_fwd.hpp"

namespace shoal::bpe {

// transformers does not take tokenizer.json as it is. The checkpoint's other files add tokens, and
// name a Python class, which may replace every stage but the vocabulary and the merges.
//
// Makes the same changes to `document`, the contents of tokenizer.json, and gives its added tokens
// the flag "is_eos". `config`, the contents of tokenizer_config.json, gains what is implied. Throws
// the JSON library's exceptions for a field of the wrong type.
absl::Status ApplyOverrides(const std::filesystem::path& checkpoint, nlohmann::ordered_json& config,
                            nlohmann::ordered_json& document);

}  // namespace shoal::bpe
