// Kimi's tokenizer: tiktoken.model lists the tokens by rank, and a Python class in the checkpoint
// supplies the rest.
#pragma once

#include <string_view>

#include "absl/status/status.h"
#include "nlohmann/json_fwd.hpp"

namespace shoal::bpe {

// Whether `config`, the contents of tokenizer_config.json, names that class.
bool DeclaresTiktoken(const nlohmann::ordered_json& config);

// Makes `document` what ApplyOverrides would make of the same tokenizer in a tokenizer.json, less
// the merges. Throws the JSON library's exceptions for a field of the wrong type.
absl::Status TranslateTiktoken(std::string_view ranks, const nlohmann::ordered_json& config,
                               nlohmann::ordered_json& document);

}  // namespace shoal::bpe
