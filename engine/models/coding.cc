#include "engine/models/coding.h"

#include <algorithm>

#include "absl/strings/match.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/strip.h"

namespace shoal {
namespace {

// Matching recurses, and published patterns are a few dozen bytes.
constexpr size_t kLongestPattern = 512;

void RefuseFormat(ModelConfig& config, std::string_view what) {
  config.Refuse(absl::StrCat("the quantization_config has ", what,
                             ", which is not supported; these are: FP8 (E4M3, in blocks of 128 or "
                             "by channel), MXFP4, and symmetric INT4 of compressed-tensors"));
}

// An absent setting is accepted too.
void Require(ModelConfig& config, std::string_view key,
             std::initializer_list<std::string_view> accepted) {
  const std::string value = config.Json(key);
  if (value.empty() || std::ranges::count(accepted, value) > 0) return;
  constexpr size_t kMostShown = 60;
  RefuseFormat(config, absl::StrCat(key, " ", value.substr(0, kMostShown)));
}

}  // namespace

Coding::Coding(ModelConfig& config, const std::vector<std::string>& never_coded) {
  exceptions_.Add(config, never_coded);
  if (!config.Has("quantization_config")) return;
  ModelConfig settings = config.Object("quantization_config");
  const std::string method = settings.Text("quant_method");
  if (method == "fp8") {
    format_ = WeightFormat::kFp8;
    Require(settings, "fmt", {R"("e4m3")"});
    Require(settings, "weight_block_size", {"[128,128]"});
    exceptions_.Add(settings, settings.Texts("modules_to_not_convert"));
    exceptions_.Add(settings, settings.Texts("ignored_layers"));
    Require(config, "expert_dtype", {R"("fp4")", R"("fp8")"});
    experts_in_fp4_ = config.Text("expert_dtype") == "fp4";
  } else if (method == "mxfp4") {
    format_ = WeightFormat::kMxfp4;
    targets_.Add(settings, {"experts"});
  } else if (method == "compressed-tensors") {
    ReadCompressedTensors(settings);
  } else {
    RefuseFormat(settings, absl::StrCat("the quant_method '", method, "'"));
  }
}

// What it says of activations is left aside, as they stay in BF16.
void Coding::ReadCompressedTensors(ModelConfig& config) {
  Require(config, "format",
          {R"("float-quantized")", R"("naive-quantized")", R"("pack-quantized")"});
  Require(config, "transform_config", {"{}"});
  ModelConfig sparsity = config.Object("sparsity_config");
  Require(sparsity, "format", {R"("dense")"});
  ModelConfig groups = config.Object("config_groups");
  const std::vector<std::string> names = groups.Keys();
  if (names.size() != 1) return RefuseFormat(config, absl::StrCat(names.size(), " config_groups"));

  ModelConfig group = groups.Object(names[0]);
  ModelConfig weights = group.Object("weights");
  const bool packed = config.Text("format") == "pack-quantized";
  format_ = packed ? WeightFormat::kScaledInt4 : WeightFormat::kFp8;
  Require(weights, "type", {packed ? R"("int")" : R"("float")"});
  Require(weights, "num_bits", {packed ? "4" : "8"});
  Require(weights, "symmetric", {"true"});
  Require(weights, "actorder", {"false", R"("weight")", R"("static")"});
  Require(weights, "block_structure", {"[128,128]"});
  if (weights.Text("strategy") == "group" &&
      weights.Size("group_size", 1 << 20) % CodedRowLayout(format_, 0).inputs_per_scale != 0) {
    RefuseFormat(config, "group_size " + weights.Json("group_size"));
  }
  const std::vector<std::string> targets = group.Texts("targets");
  if (std::ranges::count(targets, "Linear") == 0) targets_.Add(config, targets);
  exceptions_.Add(config, config.Texts("ignore"));
}

WeightFormat Coding::FormatOf(const std::string& tensor) const {
  const std::string module(absl::StripSuffix(tensor, ".weight"));
  if (experts_in_fp4_ && absl::StrContains(module, ".experts.")) return WeightFormat::kMxfp4;
  const bool targeted =
      (targets_.names.empty() && targets_.patterns.empty()) || targets_.Contain(module);
  return targeted && !exceptions_.Contain(module) ? format_ : WeightFormat::kBf16;
}

void Coding::Modules::Add(ModelConfig& config, const std::vector<std::string>& entries) {
  for (const std::string& entry : entries) {
    if (entry.size() > kLongestPattern) {
      return config.Refuse("the quantization_config has a module's name that is too long");
    }
    if (!entry.starts_with("re:")) {
      names.push_back("." + entry + ".");
      continue;
    }
    try {
      // Backtracking could take exponential time.
      patterns.emplace_back(entry.substr(3),
                            std::regex::ECMAScript | std::regex_constants::__polynomial);
    } catch (const std::regex_error&) {
      config.Refuse(absl::StrCat("the quantization_config's pattern '", entry, "' is not valid"));
    }
  }
}

bool Coding::Modules::Contain(const std::string& module) const {
  const std::string dotted = "." + module + ".";
  return std::ranges::any_of(
             names, [&](const std::string& name) { return absl::StrContains(dotted, name); }) ||
         std::ranges::any_of(patterns, [&](const std::regex& pattern) {
           return std::regex_search(module, pattern, std::regex_constants::match_continuous);
         });
}

}  // namespace shoal
