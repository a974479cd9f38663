#include "server/cli/serve_flags.h"

#include <arpa/inet.h>

#include <map>
#include <memory>
#include <optional>

#include "absl/status/status_macros.h"
#include "absl/strings/str_cat.h"
#include "server/cli/config_file.h"
#include "server/cli/eplb_flags.h"
#include "server/cli/http_flags.h"
#include "server/cli/shared_flags.h"

namespace shoal {
namespace {

constexpr int kMaxWorkers = 256;

struct Flags {
  ServeOptions options;
  std::optional<int> workers;
  std::optional<int> local_workers;
  std::optional<int> max_workers;
  std::function<absl::StatusOr<EplbConfig>()> read_eplb_config;
  std::function<absl::StatusOr<TlsOptions>()> read_tls;
  std::function<absl::StatusOr<Cors>()> read_cors;
  std::string load_format = "auto";
  bool no_prefix_caching = false;
};

CLI::Option* AddCount(CLI::App& app, const std::string& name, auto& value, int least, int most,
                      const std::string& help) {
  return app.add_option(name, value, help)->check(CLI::Range(least, most).description(""));
}

void AddSeconds(CLI::App& app, const std::string& name, absl::Duration& value,
                const std::string& help) {
  app.add_option_function<double>(
         name, [&value](double seconds) { value = absl::Seconds(seconds); }, help)
      ->check(CLI::Range(0.0, 1e7).description(""))
      ->type_name("SECONDS")
      ->default_str(absl::StrCat(absl::ToInt64Seconds(value)));
}

template <typename T>
void AddChoice(CLI::App& app, const std::string& name, T& value,
               const std::map<std::string, T>& choices, const std::string& help) {
  app.add_option_function<std::string>(
         name, [&value, choices](const std::string& choice) { value = choices.at(choice); }, help)
      ->check(CLI::IsMember(choices));
}

void AddModelFlags(CLI::App& app, Flags& flags) {
  CoordinatorOptions& engine = flags.options.coordinator;
  app.option_defaults()->group("Model");
  app.add_option("model,--model", flags.options.model, "A folder or a Hugging Face name")
      ->capture_default_str();
  app.add_option("--served-model-name", flags.options.http.model_name, "Its name in the API");
  app.add_option("--chat-template", flags.options.http.chat_template,
                 "A Jinja file to use instead");
  app.add_option("--load-format", flags.load_format, "dummy gives random weights")
      ->check(CLI::IsMember({"auto", "safetensors", "dummy"}));
  AddChoice(app, "-q,--quantization", engine.weight_format,
            {{"int8", WeightFormat::kInt8}, {"int4", WeightFormat::kInt4}},
            "Round the weights as they load, on CPUs (default: BF16)");
  AddCount(app, "--max-model-len", engine.max_model_len, 1, 1 << 24,
           "Prompt plus output (default: the model's, as far as it fits)");

  app.option_defaults()->group("Engine");
  AddDeviceFlags(app, engine.device, engine.gpu_memory_utilization);
  AddChoice(app, "--all2all-backend", engine.all2all,
            {{"auto", All2All::kAuto}, {"ucx", All2All::kUcx}, {"nccl", All2All::kNccl}},
            "How GPUs send tokens; auto maps each other's memory where it can");
  app.add_flag("--gpudirect", engine.gpudirect,
               "Between hosts, UCX reads and writes the GPUs' memory");
  app.add_option("--kernel-target", engine.kernel_target,
                 "Such as AVX2 (default: the fastest here)");
  AddCount(app, "--threads", engine.threads, 1, kMaxThreads,
           "For each worker (default: a share of the cores)");
  AddWorkerMemory(app, engine.worker_memory);
  AddCount(app, "--kv-cache-tokens", engine.kv_cache_tokens, 1, 1 << 26,
           "The most that a worker caches (default: what fits)");
  // Two flags, because a config file gives a value to either name.
  app.add_flag("--enable-prefix-caching", engine.prefix_caching, "The default");
  app.add_flag("--no-enable-prefix-caching", flags.no_prefix_caching,
               "Reuse no KV between requests");
  AddCount(app, "--max-num-seqs", engine.max_num_seqs, 1, 1 << 16, "Running on one worker")
      ->capture_default_str();
  AddCount(app, "--max-num-batched-tokens", engine.max_num_batched_tokens, 1, 1 << 17,
           "In one worker's step (default: 512, or 2048 on a GPU)");
  AddCount(app, "--mixed-prefill-tokens", engine.mixed_prefill_tokens, 1, 1 << 24,
           "Prompt tokens in a step that streams wait for (default: by the model and device)");
}

void AddGroupFlags(CLI::App& app, Flags& flags) {
  ControllerOptions& group = flags.options.coordinator.group;
  app.option_defaults()->group("Workers");
  AddCount(app, "--data-parallel-size", flags.workers, 1, kMaxWorkers,
           "Workers at the start; also -dp (default: 1, or on CPUs one for each NUMA node)");
  AddCount(app, "--data-parallel-size-local", flags.local_workers, 0, kMaxWorkers,
           "How many of them this process starts (default: all)");
  AddCount(app, "--min-workers", group.min_workers, 1, kMaxWorkers, "Default: the fewest that fit");
  AddCount(app, "--max-workers", flags.max_workers, 1, kMaxWorkers, "Default: 64");
  AddCount(app, "--standby", group.standby, 0, kMaxWorkers, "Warm spare workers");
  app.add_option("--kubernetes-deployment", flags.options.coordinator.kubernetes_deployment,
                 "The workers are its pods, and a scale sets its replica count")
      ->type_name("NAME");
  AddSeconds(app, "--prepare-timeout", group.prepare_timeout,
             "For a worker to start, or a scale to commit");
  AddSeconds(app, "--repair-timeout", group.repair_timeout,
             "How long requests wait for enough workers");
}

void AddBalancingFlags(CLI::App& app, Flags& flags) {
  CoordinatorOptions& options = flags.options.coordinator;
  app.option_defaults()->group("Balancing");
  flags.read_eplb_config = DefineEplbConfig(app);
  app.add_option("--eplb-placement", options.eplb_placement,
                 "Start from the placement in this file, and keep it up to date")
      ->type_name("FILE");
  app.add_option("--eplb-trace", options.eplb_trace, "Record the load for `shoal eplb`")
      ->type_name("FILE");
  AddSize(app, "--eplb-trace-size", options.eplb_trace_bytes,
          "Older steps are dropped beyond it (default: 64MiB)");
}

void AddNetworkFlags(CLI::App& app, ServeOptions& options) {
  AdminOptions& admin = options.coordinator.admin;
  app.option_defaults()->group("Network");
  app.add_option("--host", options.http.host, "For both ports")->capture_default_str();
  AddCount(app, "--port", options.http.port, 0, 65535, "HTTP")->capture_default_str();
  AddCount(app, "--admin-port", admin.port, 0, 65535, "gRPC, for workers and operators")
      ->capture_default_str();
  app.add_option("--api-key", options.http.api_key, "Guards the HTTP API")
      ->envname("SHOAL_API_KEY");
  AddAdminToken(app, admin.token);
  CLI::Option* cert =
      app.add_option("--admin-tls-cert", admin.tls_cert, "A PEM chain, for TLS on the admin port");
  app.add_option("--admin-tls-key", admin.tls_key, "Its key, unless that is in the same file")
      ->needs(cert);
  AddCount(app, "--max-num-queued-reqs", options.http.max_open_requests, 1, kMaxOpenRequests,
           "Running or waiting; more get 429")
      ->capture_default_str();
  AddSeconds(app, "--client-timeout", options.http.client_timeout,
             "To send a request, and to take a response or part of a stream");
  AddSeconds(app, "--shutdown-timeout", options.shutdown_timeout,
             "For running requests, after SIGTERM");
}

// These name what Shoal always does, or ask for no more than it does.
void AddFlagsOfVllm(CLI::App& app) {
  app.option_defaults()->group("Accepted as in vLLM, and without effect");
  for (const char* name :
       {"--enable-expert-parallel", "--enable-eplb", "--enable-elastic-ep",
        "--enable-auto-tool-choice", "--trust-remote-code", "--enable-chunked-prefill"}) {
    app.add_flag(name);
  }
  for (const char* name : {"--tensor-parallel-size", "--pipeline-parallel-size"}) {
    app.add_option(name)->check([](const std::string& value) {
      return value == "1" ? "" : "only 1 is supported; spread a model with --data-parallel-size";
    });
  }
  app.add_option("--dtype")->check(CLI::IsMember({"auto", "bfloat16"}));
}

bool IsLoopback(const std::string& host) {
  in_addr v4{};
  in6_addr v6{};
  if (inet_pton(AF_INET, host.c_str(), &v4) == 1) return ntohl(v4.s_addr) >> 24 == IN_LOOPBACKNET;
  if (inet_pton(AF_INET6, host.c_str(), &v6) == 1) return IN6_IS_ADDR_LOOPBACK(&v6);
  return host == "localhost";
}

absl::StatusOr<ServeOptions> Complete(const Flags& flags) {
  ServeOptions options = flags.options;
  CoordinatorOptions& coordinator = options.coordinator;
  if (options.http.model_name.empty()) options.http.model_name = options.model;
  coordinator.model_name = options.http.model_name;
  coordinator.dummy_weights = flags.load_format == "dummy";
  coordinator.prefix_caching &= !flags.no_prefix_caching;

  ControllerOptions& group = coordinator.group;
  group.initial_workers = flags.workers.value_or(1);
  // A size that is given for each worker was not meant to be multiplied.
  coordinator.worker_per_numa_node = !flags.workers && !flags.local_workers &&
                                     coordinator.threads == 0 && coordinator.worker_memory == 0;
  group.local_workers = flags.local_workers.value_or(group.initial_workers);
  group.max_workers =
      flags.max_workers.value_or(std::max(group.max_workers, group.initial_workers));
  ABSL_ASSIGN_OR_RETURN(group.eplb, flags.read_eplb_config());
  if (group.local_workers > group.initial_workers) {
    return absl::InvalidArgumentError("--data-parallel-size-local exceeds --data-parallel-size");
  }
  if (!coordinator.kubernetes_deployment.empty() && group.local_workers + group.standby > 0) {
    return absl::InvalidArgumentError(
        "--kubernetes-deployment needs --data-parallel-size-local 0, and no --standby");
  }
  if (group.initial_workers < group.min_workers || group.initial_workers > group.max_workers) {
    return absl::InvalidArgumentError(
        "--data-parallel-size is outside --min-workers and --max-workers");
  }

  if (options.http.client_timeout == absl::ZeroDuration()) {
    return absl::InvalidArgumentError("--client-timeout 0 would drop every client");
  }
  ABSL_ASSIGN_OR_RETURN(options.http.tls, flags.read_tls());
  ABSL_ASSIGN_OR_RETURN(options.http.cors, flags.read_cors());

  AdminOptions& admin = coordinator.admin;
  admin.host = options.http.host;
  options.http.admin_token = admin.token;
  admin.loopback = IsLoopback(admin.host);
  if (!admin.loopback && admin.token.empty()) {
    return absl::InvalidArgumentError(
        absl::StrCat("--host ", admin.host,
                     " lets other machines join and scale the group; set "
                     "--admin-token or SHOAL_ADMIN_TOKEN"));
  }
  return options;
}

}  // namespace

std::function<absl::StatusOr<ServeOptions>()> DefineServeFlags(CLI::App& app) {
  auto flags = std::make_shared<Flags>();
  AddConfigFile(app);
  AddModelFlags(app, *flags);
  AddGroupFlags(app, *flags);
  AddBalancingFlags(app, *flags);
  AddNetworkFlags(app, flags->options);
  flags->read_tls = DefineTlsFlags(app);
  flags->read_cors = DefineCorsFlags(app);
  AddFlagsOfVllm(app);
  return [flags] { return Complete(*flags); };
}

}  // namespace shoal
