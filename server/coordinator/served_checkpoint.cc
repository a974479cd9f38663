#include "server/coordinator/served_checkpoint.h"

#include <algorithm>

#include "absl/log/log.h"
#include "absl/status/status_macros.h"
#include "absl/strings/match.h"
#include "engine/models/architectures.h"
#include "engine/weights/file.h"
#include "engine/weights/sources.h"
#include "kernels/devices.h"
#include "server/worker/wire.h"

namespace shoal {
namespace {

constexpr size_t kMaxReadBytes = size_t{32} << 20;

// ModelOpt may leave no trace in config.json, and its checkpoint would then pass for BF16.
absl::Status CheckForModelOpt(const std::filesystem::path& config_file, std::string_view config) {
  std::error_code unreadable;
  if (absl::StrContains(config, R"("quantization_config")") ||
      !std::filesystem::exists(config_file.parent_path() / "hf_quant_config.json", unreadable)) {
    return absl::OkStatus();
  }
  return absl::UnimplementedError(
      "hf_quant_config.json marks a checkpoint of NVIDIA's ModelOpt, such as NVFP4, which is not "
      "supported");
}

}  // namespace

absl::StatusOr<ServedCheckpoint> ServedCheckpoint::Open(const CoordinatorOptions& options) {
  ABSL_ASSIGN_OR_RETURN(ServedCheckpoint checkpoint,
                        Describe(options, options.checkpoint / "config.json"));
  if (!options.dummy_weights) {
    ABSL_ASSIGN_OR_RETURN(checkpoint.weights_,
                          OpenCheckpointWeights(options.checkpoint, checkpoint.model_->weights()));
  }
  for (const std::string& part : checkpoint.weights_->skipped())
    LOG(INFO) << "Skipping the checkpoint's " << part;
  checkpoint.recipe_.set_checkpoint_identity(checkpoint.weights_->identity());
  return checkpoint;
}

absl::StatusOr<ServedCheckpoint> ServedCheckpoint::Describe(
    const CoordinatorOptions& options, const std::filesystem::path& config_file) {
  ServedCheckpoint checkpoint;
  wire::Recipe& recipe = checkpoint.recipe_;
  ABSL_ASSIGN_OR_RETURN(const File config, File::Open(config_file));
  ABSL_ASSIGN_OR_RETURN(*recipe.mutable_config(), config.ReadText(0, config.size()));
  ABSL_ASSIGN_OR_RETURN(const ModelSpec spec, DescribeModel(recipe.config()));
  ABSL_RETURN_IF_ERROR(CheckForModelOpt(config_file, recipe.config()));
  recipe.set_dummy_weights(options.dummy_weights);
  recipe.set_weight_format(static_cast<int32_t>(options.weight_format));
  recipe.set_kernel_target(options.kernel_target);
  recipe.set_max_tokens(options.max_num_batched_tokens);
  recipe.set_max_sequences(options.max_num_seqs);
  recipe.set_max_members(options.group.max_workers);
  // With this many rows for each expert, its product is bound by arithmetic and not by memory, so a
  // larger chunk of prompt would hold streams up for no gain.
  const int rows_per_expert = 2 * static_cast<int>(options.group.touch);
  recipe.set_mixed_prefill_tokens(options.mixed_prefill_tokens > 0
                                      ? options.mixed_prefill_tokens
                                      : rows_per_expert * spec.experts / spec.top_k);

  ABSL_ASSIGN_OR_RETURN(checkpoint.backend_, CreateMeasure(recipe.kernel_target()));
  ABSL_ASSIGN_OR_RETURN(checkpoint.model_, CreateModel(recipe, *checkpoint.backend_));
  checkpoint.weights_ = CreateDummyWeights(checkpoint.model_->weights());
  return checkpoint;
}

absl::Status ServedCheckpoint::Read(const wire::WeightRange& range, wire::WeightData& out) const {
  const std::vector<Weight>& weights = model_->weights().weights;
  if (range.weight() < 0 || range.weight() >= std::ssize(weights)) {
    return absl::OutOfRangeError("no such weight");
  }
  const Weight& weight = weights[range.weight()];
  if (range.bytes() > std::min(kMaxReadBytes, weight.source_bytes()) ||
      range.offset() > weight.source_bytes() - range.bytes() ||
      range.offset() % weight.row_bytes() != 0 || range.bytes() % weight.row_bytes() != 0) {
    return absl::OutOfRangeError("the range is not whole rows within the weight");
  }
  std::vector<std::byte> data(range.bytes());
  ABSL_RETURN_IF_ERROR(weights_->Read(range.weight(), range.offset(), absl::MakeSpan(data)));
  out.set_data(data.data(), data.size());
  return absl::OkStatus();
}

}  // namespace shoal
