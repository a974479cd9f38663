#include <algorithm>
#include <cstdio>
#include <filesystem>
#include <memory>
#include <optional>
#include <string>

#include "absl/status/status_macros.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "nlohmann/json.hpp"
#include "server/cli/commands.h"
#include "server/cli/serve_flags.h"
#include "server/cli/shared_flags.h"
#include "server/coordinator/device_choice.h"
#include "server/coordinator/format_bytes.h"
#include "server/coordinator/memory_plan.h"
#include "server/hub/hub.h"

namespace shoal {
namespace {

struct PlanFlags {
  size_t gpu_memory = 0;
  bool json = false;
};

absl::StatusOr<std::filesystem::path> FindModelConfig(const std::string& model) {
  if (std::error_code error; std::filesystem::is_regular_file(model, error)) return model;
  ABSL_ASSIGN_OR_RETURN(const std::filesystem::path folder,
                        ResolveCheckpoint(model, CheckpointFiles::kConfigOnly));
  return folder / "config.json";
}

const char* DeviceName(const CoordinatorOptions& options) {
  return NeedsAccelerator(options.kernel_target) ? "cuda" : "cpu";
}

void PrintPlanAsJson(const MemoryPlan& plan, const CoordinatorOptions& options) {
  using Json = nlohmann::ordered_json;
  const auto or_null = [](std::optional<int> count) { return count ? Json(*count) : Json(); };
  Json groups = Json::array();
  for (const GroupPlan& group : plan.groups) {
    groups.push_back({{"workers", group.workers},
                      {"fits", group.refusal.ok()},
                      {"experts", group.experts},
                      {"weight_bytes", group.weight_bytes},
                      {"kv_bytes", group.kv_bytes},
                      {"kv_tokens", group.kv_tokens},
                      {"max_model_len", group.max_model_len},
                      {"survives_a_loss", group.survives_a_loss}});
  }
  const Json all = {{"device", DeviceName(options)},
                    {"dense_bytes", plan.dense_bytes},
                    {"workspace_bytes", plan.workspace_bytes},
                    {"expert_layers", plan.grid.layers},
                    {"experts_per_layer", plan.grid.experts},
                    {"expert_bytes", plan.expert_bytes},
                    {"kv_bytes_per_token", plan.kv_bytes_per_token},
                    {"state_bytes", plan.state_bytes},
                    {"memory_bytes", plan.memory_bytes},
                    {"shared_memory", plan.shared_memory},
                    {"fewest_workers", or_null(plan.fewest_workers)},
                    {"fewest_to_survive_a_loss", or_null(plan.fewest_to_survive_a_loss)},
                    {"groups", groups}};
  absl::PrintF("%s\n", all.dump());
}

void PrintPlanAsText(const MemoryPlan& plan, const CoordinatorOptions& options) {
  const auto line = [](const char* name, size_t bytes, const std::string& note) {
    absl::PrintF("%-14s %12s  %s\n", name, FormatBytes(bytes), note);
  };
  line("Dense weights", plan.dense_bytes, "on every worker");
  line("Workspace", plan.workspace_bytes, "on every worker");
  line("Experts", plan.grid.size() * plan.expert_bytes,
       absl::StrFormat("%d layers of %d, at %s each", plan.grid.layers, plan.grid.experts,
                       FormatBytes(plan.expert_bytes)));
  line("KV", plan.kv_bytes_per_token, "for each token");
  if (plan.state_bytes > 0)
    line("State", plan.state_bytes, "for each running request, from the KV");
  line("Memory", plan.memory_bytes,
       plan.shared_memory ? "for all cpu workers of this machine; --worker-memory plans for others"
                          : absl::StrCat("for each ", DeviceName(options), " worker"));

  absl::PrintF("\n%7s %8s %12s %12s %10s %8s\n", "WORKERS", "EXPERTS", "WEIGHTS", "KV", "KV TOKENS",
               "CONTEXT");
  for (const GroupPlan& group : plan.groups) {
    absl::PrintF("%7d %8d %12s ", group.workers, group.experts, FormatBytes(group.weight_bytes));
    if (group.refusal.ok()) {
      absl::PrintF("%12s %10d %8d\n", FormatBytes(group.kv_bytes), group.kv_tokens,
                   group.max_model_len);
    } else {
      absl::PrintF("%12s\n", "does not fit");
    }
  }

  const auto or_none = [&](std::optional<int> count) {
    return count ? absl::StrCat(*count)
                 : absl::StrCat("none up to --max-workers ", options.group.max_workers);
  };
  absl::PrintF("\nFewest workers that fit: %s\nFewest that survive the loss of one: %s\n",
               or_none(plan.fewest_workers), or_none(plan.fewest_to_survive_a_loss));
}

absl::Status RunPlan(ServeOptions serve, const PlanFlags& flags, bool size_is_given) {
  CoordinatorOptions& options = serve.coordinator;
  ABSL_RETURN_IF_ERROR(AssumeDevice(options, flags.gpu_memory));
  ABSL_ASSIGN_OR_RETURN(const std::filesystem::path config, FindModelConfig(serve.model));
  ABSL_ASSIGN_OR_RETURN(const MemoryPlan plan, PlanMemory(options, config));
  (flags.json ? PrintPlanAsJson : PrintPlanAsText)(plan, options);
  std::fflush(stdout);
  if (!size_is_given) return absl::OkStatus();
  return std::ranges::find(plan.groups, options.group.initial_workers, &GroupPlan::workers)
      ->refusal;
}

}  // namespace

Command DefinePlan(CLI::App& app) {
  auto flags = std::make_shared<PlanFlags>();
  AddSize(app, "--gpu-memory", flags->gpu_memory,
          "Of each worker's GPU (default: as on this machine, or else 80GB)");
  app.add_flag("--json", flags->json, "In bytes and tokens");
  // All are taken, so that any command line or config file of `serve` can be planned.
  const auto read = DefineServeFlags(app);
  const CLI::Option* size = app.get_option("--data-parallel-size");
  return [=]() -> absl::Status {
    ABSL_ASSIGN_OR_RETURN(ServeOptions options, read());
    return RunPlan(std::move(options), *flags, size->count() > 0);
  };
}

}  // namespace shoal
