#pragma once

#include <functional>

#include "CLI/CLI.hpp"
#include "absl/status/status.h"

namespace shoal {

// Runs a subcommand once its flags are parsed. An error is printed as one line.
using Command = std::function<absl::Status()>;

// Each declares its flags on `app`, which is its own subcommand.
Command DefineServe(CLI::App& app);
Command DefinePlan(CLI::App& app);
Command DefineWorker(CLI::App& app);
Command DefineScale(CLI::App& app);
Command DefineStatus(CLI::App& app);
Command DefineEplb(CLI::App& app);
Command DefineChat(CLI::App& app);
Command DefineBench(CLI::App& app);

}  // namespace shoal
