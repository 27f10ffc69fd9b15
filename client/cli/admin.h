// `kiln admin`.
#pragma once

#include "client/cli/commands.h"

namespace CLI {  // NOLINT(readability-identifier-naming)
class App;
}

namespace kiln::cli {

// The options that choose the daemon, which `admin` has, may come after its commands too.
void DefineAdminCommands(CLI::App& admin, const Options& options);

}  // namespace kiln::cli
