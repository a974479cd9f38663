#include "server/http/served_model.h"

#include <algorithm>
#include <filesystem>
#include <limits>
#include <utility>

#include "absl/status/status_macros.h"
#include "absl/strings/str_cat.h"
#include "nlohmann/json.hpp"
#include "server/http/api_error.h"
#include "server/text/chat_template.h"
#include "server/text/harmony.h"
#include "server/text/json_file.h"

namespace shoal {
namespace {

// Below this, dividing logits by the temperature could overflow, and sampling is greedy anyway.
constexpr float kLowestTemperature = 1e-5f;

void ReadEosTokens(Fields& fields, ServedModel& model) {
  const Json* ids = fields.Find("eos_token_id");
  if (ids == nullptr || *ids == -1) return;
  for (const Token id : fields.Tokens(ids->is_array() ? *ids : Json::array({*ids}), "eos_token_id",
                                      std::numeric_limits<Token>::max())) {
    model.eos_tokens.push_back(id);
  }
}

void ReadModelConfig(Fields& fields, ServedModel& model) {
  ReadEosTokens(fields, model);
  if (const Json* text_config = fields.Object("text_config")) {
    Fields text = fields.Nested(*text_config, "text_config");
    ReadEosTokens(text, model);
  }
}

void ReadGenerationConfig(Fields& fields, ServedModel& model) {
  ReadEosTokens(fields, model);
  ReadDistribution(fields, model.default_sampling);
  if (!fields.Bool("do_sample").value_or(true)) model.default_sampling.temperature = 0;
  model.default_max_tokens = fields.Int("max_new_tokens", 1);
}

// Not every copy of gpt-oss lists both, and without <|call|> it would make up the call's result.
void AddHarmonyStopTokens(ServedModel& model) {
  for (const std::string_view spelling : harmony::kStopTokens) {
    const auto ids = model.tokenizer->Encode({std::string(spelling)}, /*add_special_tokens=*/false);
    if (ids.ok() && ids->size() == 1) model.eos_tokens.push_back(ids->front());
  }
}

absl::Status ReadIfPresent(const std::filesystem::path& path, void (*read)(Fields&, ServedModel&),
                           ServedModel& model) {
  absl::StatusOr<Json> json = ReadJsonFile(path);
  if (!json.ok()) return absl::IsNotFound(json.status()) ? absl::OkStatus() : json.status();
  if (!json->is_object()) {
    return absl::InvalidArgumentError(absl::StrCat(path.string(), " must hold a JSON object"));
  }
  Fields fields(*std::move(json));
  read(fields, model);
  if (fields.status().ok()) return absl::OkStatus();
  return absl::InvalidArgumentError(absl::StrCat(path.string(), ": ", fields.status().message()));
}

}  // namespace

absl::StatusOr<ServedModel> ServedModel::Load(const HttpOptions& options) {
  const std::filesystem::path& folder = options.checkpoint;
  ServedModel model{.name = options.model_name};
  ABSL_ASSIGN_OR_RETURN(model.tokenizer, Tokenizer::Load(folder));

  auto chat_template = ChatTemplate::Load(folder, options.chat_template);
  if (chat_template.ok()) {
    model.chat_template = *std::move(chat_template);
    model.output_format = OutputFormat::Of(model.chat_template->source());
  } else if (options.chat_template || !absl::IsNotFound(chat_template.status())) {
    return chat_template.status();
  }

  ABSL_RETURN_IF_ERROR(ReadIfPresent(folder / "config.json", ReadModelConfig, model));
  ABSL_RETURN_IF_ERROR(
      ReadIfPresent(folder / "generation_config.json", ReadGenerationConfig, model));
  if (const std::optional<Token> eos = model.tokenizer->eos_token()) {
    model.eos_tokens.push_back(*eos);
  }
  if (model.output_format.harmony) AddHarmonyStopTokens(model);
  return model;
}

absl::Status ServedModel::CheckName(std::string_view requested) const {
  if (requested.empty() || requested == name) return absl::OkStatus();
  return WithDetails(
      absl::NotFoundError(absl::StrCat("the model '", requested.substr(0, 256),
                                       "' does not exist; this server has '", name, "'")),
      "model", "model_not_found");
}

void ReadDistribution(Fields& fields, SamplingParams& sampling) {
  const auto read = [&](std::string_view name, double min, double max, float& setting) {
    setting = fields.Float(name, min, max).value_or(setting);
  };
  read("temperature", 0, 2, sampling.temperature);
  read("top_p", 0, 1, sampling.top_p);
  read("min_p", 0, 1, sampling.min_p);
  read("repetition_penalty", 0.01, 100, sampling.repetition_penalty);
  read("presence_penalty", -2, 2, sampling.presence_penalty);
  read("frequency_penalty", -2, 2, sampling.frequency_penalty);
  sampling.top_k = std::max(0, fields.Int("top_k", -1).value_or(sampling.top_k));

  if (sampling.temperature < kLowestTemperature) sampling.temperature = 0;
  // The most likely token is always kept.
  sampling.top_p = std::max(sampling.top_p, std::numeric_limits<float>::min());
}

}  // namespace shoal
