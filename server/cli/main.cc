#include "server/cli/main.h"

#include <sys/resource.h>

#include <algorithm>
#include <csignal>
#include <map>
#include <optional>
#include <string>
#include <vector>

#include "absl/strings/str_format.h"
#include "server/cli/commands.h"
#include "server/cli/log_flags.h"
#include "server/cli/nearest_flag.h"
#include "server/log/one_line.h"

namespace shoal {
namespace {

// In reverse, as CLI11 takes them, with vLLM's spellings of flags made plain.
std::vector<std::string> Arguments(int argc, char** argv) {
  static const std::map<std::string, std::string> short_forms = {
      {"-dp", "--data-parallel-size"},
      {"-dpl", "--data-parallel-size-local"},
      {"-tp", "--tensor-parallel-size"},
      {"-pp", "--pipeline-parallel-size"}};
  std::vector<std::string> arguments;
  for (int index = argc - 1; index > 0; --index) {
    std::string& word = arguments.emplace_back(argv[index]);
    const size_t name_size = std::min(word.find('='), word.size());
    if (word.starts_with("--")) std::replace(word.begin(), word.begin() + name_size, '_', '-');
    const auto form = short_forms.find(word.substr(0, name_size));
    if (form != short_forms.end()) word.replace(0, name_size, form->second);
  }
  return arguments;
}

std::optional<std::string> UnknownFlag(const CLI::App& app) {
  for (const std::string& word : app.remaining()) {
    if (!word.starts_with("--") || word.size() == 2) continue;
    const std::string flag = word.substr(0, word.find('='));
    return absl::StrFormat("%s is not a flag; the nearest is --%s", flag,
                           NearestFlag(app, flag.substr(2)));
  }
  return app.get_subcommands().empty() ? std::nullopt : UnknownFlag(*app.get_subcommands().front());
}

void SetUpProcess() {
  StartLog(ChosenLogFormat());
  std::signal(SIGPIPE, SIG_IGN);
  // Every stream, link and shard has descriptors, and the usual soft limit is 1,024.
  if (rlimit files{}; getrlimit(RLIMIT_NOFILE, &files) == 0) {
    files.rlim_cur = files.rlim_max;
    setrlimit(RLIMIT_NOFILE, &files);
  }
}

int Fail(std::string_view message, int exit_status) {
  absl::FPrintF(stderr, "shoal: %s\n", OneLine(message));
  return exit_status;
}

}  // namespace

int Main(int argc, char** argv) {
  CLI::App app("Serves Mixture-of-Experts language models from a group of workers.", "shoal");
  app.set_version_flag("--version", SHOAL_VERSION);
  app.require_subcommand(1);
  std::map<const CLI::App*, Command> commands;
  const auto add = [&](const char* name, Command (*define)(CLI::App&), const char* help) {
    CLI::App* subcommand = app.add_subcommand(name, help);
    commands[subcommand] = define(*subcommand);
  };
  add("serve", DefineServe, "Serve a model");
  add("plan", DefinePlan, "Show the memory that a model takes, and the fewest workers that fit");
  add("worker", DefineWorker, "Add a worker to a server; SIGTERM makes it leave");
  add("scale", DefineScale, "Change the number of workers");
  add("status", DefineStatus, "Show the workers");
  add("eplb", DefineEplb, "Study the balancing of experts on a load trace");
  add("chat", DefineChat, "Talk to a server");
  add("bench", DefineBench, "Load any OpenAI-compatible server, and measure it");
  for (const char* name : {"serve", "plan", "worker"}) AddLogFormat(*app.get_subcommand(name));
  try {
    app.parse(Arguments(argc, argv));
  } catch (const CLI::Success& request) {
    return app.exit(request);
  } catch (const CLI::ParseError& error) {
    return Fail(UnknownFlag(app).value_or(error.what()) + " (see --help)", 2);
  }

  SetUpProcess();
  const absl::Status status = commands.at(app.get_subcommands().front())();
  return status.ok() ? 0 : Fail(status.message(), 1);
}

}  // namespace shoal
