#include "server/text/bpe/tokenizer_classes.h"

#include <algorithm>

#include "absl/strings/str_cat.h"
#include "absl/strings/strip.h"

namespace shoal::bpe {
namespace {

constexpr TokenizerClass kAsInFile = {.name = "TokenizersBackend"};

constexpr TokenizerClass kGpt2 = {.name = "GPT2Tokenizer",
                                  .stages = R"({
      "normalizer": null,
      "pre_tokenizer": {"type": "ByteLevel", "add_prefix_space": $PREFIX},
      "decoder": {"type": "ByteLevel"}})",
                                  .default_tokens = R"({
      "bos_token": "<|endoftext|>", "eos_token": "<|endoftext|>", "unk_token": "<|endoftext|>"})"};

constexpr TokenizerClass kGptNeoX = {.name = "GPTNeoXTokenizer",
                                     .stages = R"({
      "normalizer": {"type": "NFC"},
      "pre_tokenizer": {"type": "ByteLevel", "add_prefix_space": $PREFIX},
      "post_processor": null,
      "decoder": {"type": "ByteLevel"}})",
                                     .default_tokens = R"({
      "bos_token": "<|endoftext|>", "eos_token": "<|endoftext|>", "unk_token": "<|endoftext|>",
      "pad_token": "<|padding|>"})"};

constexpr std::string_view kQwenStages =
    R"({
      "normalizer": {"type": "NFC"},
      "pre_tokenizer": {"type": "Sequence", "pretokenizers": [
        {"type": "Split", "behavior": "Isolated", "invert": false, "pattern": {"Regex": ")"
    R"((?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\\r\\n\\p{L}\\p{N}]?[$LETTERS]+|\\p{N}|)"
    R"( ?[^\\s$LETTERS\\p{N}]+[\\r\\n]*|\\s*[\\r\\n]+|\\s+(?!\\S)|\\s+"}},
        {"type": "ByteLevel", "add_prefix_space": $PREFIX, "use_regex": false}]},
      "decoder": {"type": "ByteLevel"}})";
constexpr std::string_view kQwenTokens = R"({
      "eos_token": "<|endoftext|>", "unk_token": "<|endoftext|>", "pad_token": "<|endoftext|>"})";

constexpr TokenizerClass kQwen2 = {.name = "Qwen2Tokenizer",
                                   .stages = kQwenStages,
                                   .letters = R"(\\p{L})",
                                   .default_tokens = kQwenTokens,
                                   .resets_special_tokens = true};

constexpr TokenizerClass kQwen35 = {.name = "Qwen3_5Tokenizer",
                                    .stages = kQwenStages,
                                    .letters = R"(\\p{L}\\p{M})",
                                    .default_tokens = kQwenTokens};

constexpr TokenizerClass kLlama = {
    .name = "LlamaTokenizer",
    .stages = R"({
      "normalizer": null,
      "pre_tokenizer":
        {"type": "Metaspace", "replacement": "▁", "prepend_scheme": "$SCHEME", "split": false},
      "model": {"byte_fallback": true},
      "decoder": {"type": "Sequence", "decoders": [
        {"type": "Replace", "pattern": {"String": "▁"}, "content": " "},
        {"type": "ByteFallback"},
        {"type": "Fuse"},
        {"type": "Strip", "content": " ", "start": $STRIP, "stop": 0}]}})",
    .default_tokens = R"({"bos_token": "<s>", "eos_token": "</s>", "unk_token": "<unk>"})",
    .add_prefix_space = true};

constexpr const TokenizerClass* kClasses[] = {&kAsInFile, &kGpt2,   &kGptNeoX,
                                              &kQwen2,    &kQwen35, &kLlama};

// The class that transformers registers for an architecture. It serves if the checkpoint declares
// none, or with `always`, whatever it declares.
struct Registration {
  std::string_view model_type;
  const TokenizerClass* python_class;
  bool always = false;
};

constexpr Registration kRegistrations[] = {
    {"glm4_moe", &kAsInFile, true},
    {"granitemoe", &kAsInFile, true},
    {"mixtral", &kAsInFile, true},
    {"olmoe", &kGptNeoX},
    {"qwen2_moe", &kQwen2},
    {"qwen3_moe", &kQwen2},
    {"qwen3_next", &kQwen2},
    {"qwen3_5_moe", &kQwen35, true},
    {"qwen3_5_moe_text", &kQwen35, true},
};

}  // namespace

absl::StatusOr<const TokenizerClass*> ChooseClass(std::string_view model_type,
                                                  std::string_view declared, bool is_byte_level) {
  const auto* row = std::ranges::find(kRegistrations, model_type, &Registration::model_type);
  if (row != std::end(kRegistrations) && (declared.empty() || row->always)) {
    return row->python_class;
  }
  const std::string_view name = absl::StripSuffix(declared, "Fast");
  // Many byte-level checkpoints declare Llama's class, which would garble them.
  if (name.empty() || name == "PreTrainedTokenizer" || (name == kLlama.name && is_byte_level)) {
    return &kAsInFile;
  }
  const auto* found = std::ranges::find(kClasses, name, &TokenizerClass::name);
  if (found != std::end(kClasses)) return *found;
  return absl::InvalidArgumentError(
      absl::StrCat("tokenizer_class ", declared.substr(0, 100), " is not supported"));
}

}  // namespace shoal::bpe
