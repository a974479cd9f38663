#include "server/hub/needed_files.h"

#include <fstream>
#include <set>
#include <sstream>

#include "absl/status/status_macros.h"
#include "absl/strings/escaping.h"
#include "absl/strings/str_cat.h"
#include "server/client/json_member.h"
#include "server/hub/hub_names.h"

namespace shoal {
namespace {

constexpr char kTokenizer[] = "tokenizer.json";
constexpr char kWeights[] = "model.safetensors";
constexpr char kIndex[] = "model.safetensors.index.json";

absl::Status Require(const std::string& path, FileProvider provide) {
  ABSL_ASSIGN_OR_RETURN(const bool found, provide(path));
  return found ? absl::OkStatus() : absl::NotFoundError(absl::StrCat("it has no ", path));
}

absl::StatusOr<std::set<std::string>> ReadShardNames(const std::filesystem::path& index_path) {
  std::ostringstream text;
  text << std::ifstream(index_path).rdbuf();
  const nlohmann::json index = ParseOrDiscard(text.view());
  std::set<std::string> shards;
  for (const nlohmann::json& value : Member(index, "weight_map")) {
    const std::string_view shard = StringOrEmpty(value);
    if (!IsContainedPath(shard)) {
      return absl::InvalidArgumentError(absl::StrCat(kIndex,
                                                     " names a file outside the checkpoint: \"",
                                                     absl::CEscape(shard.substr(0, 200)), "\""));
    }
    shards.emplace(shard);
  }
  if (shards.empty()) return absl::InvalidArgumentError(absl::StrCat(kIndex, " has no weight_map"));
  return shards;
}

}  // namespace

absl::Status GatherNeededFiles(const std::filesystem::path& snapshot, CheckpointFiles files,
                               FileProvider provide) {
  ABSL_RETURN_IF_ERROR(Require("config.json", provide));
  ABSL_RETURN_IF_ERROR(provide("hf_quant_config.json").status());
  if (files == CheckpointFiles::kConfigOnly) return absl::OkStatus();
  ABSL_ASSIGN_OR_RETURN(const bool has_ranks, provide("tiktoken.model"));
  ABSL_RETURN_IF_ERROR(has_ranks ? provide(kTokenizer).status() : Require(kTokenizer, provide));
  for (const char* optional :
       {"generation_config.json", "tokenizer_config.json", "special_tokens_map.json",
        "added_tokens.json", "chat_template.jinja", "additional_chat_templates/tool_use.jinja"}) {
    ABSL_RETURN_IF_ERROR(provide(optional).status());
  }
  if (files == CheckpointFiles::kWithoutWeights) return absl::OkStatus();

  ABSL_ASSIGN_OR_RETURN(const bool whole, provide(kWeights));
  if (whole) return absl::OkStatus();
  ABSL_ASSIGN_OR_RETURN(const bool sharded, provide(kIndex));
  if (!sharded) return absl::NotFoundError(absl::StrCat("it has no ", kWeights, " or ", kIndex));
  ABSL_ASSIGN_OR_RETURN(const auto shards, ReadShardNames(snapshot / kIndex));
  for (const std::string& shard : shards) ABSL_RETURN_IF_ERROR(Require(shard, provide));
  return absl::OkStatus();
}

}  // namespace shoal
