#pragma once

#include <string_view>

#include "absl/status/statusor.h"

namespace shoal::bpe {

// What one of transformers' tokenizer classes does to tokenizer.json.
struct TokenizerClass {
  std::string_view name;

  // JSON: the sections that replace the file's, or empty if the class keeps them all. $PREFIX,
  // $STRIP and $SCHEME stand for values that follow from the setting `add_prefix_space`.
  std::string_view stages;
  std::string_view letters;  // For $LETTERS there: what a word is made of, as in a regex class.

  std::string_view default_tokens = "{}";  // JSON: values for missing keys such as `eos_token`.
  bool add_prefix_space = false;           // Its default.
  bool resets_special_tokens = false;      // Named tokens lose flags such as `lstrip`.
};

// Chooses as AutoTokenizer does, from config.json's `model_type` and the `tokenizer_class` that the
// checkpoint declares. Either may be empty.
absl::StatusOr<const TokenizerClass*> ChooseClass(std::string_view model_type,
                                                  std::string_view declared, bool is_byte_level);

}  // namespace shoal::bpe
