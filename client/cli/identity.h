// Credentials on the command line, and `kiln token`.
#pragma once

#include "kiln/credentials.h"

namespace CLI {  // NOLINT(readability-identifier-naming)
class App;
}

namespace kiln::cli {

void AddCredentialOptions(CLI::App& command, Credentials& typed);

// The environment's credentials, but for those that were typed.
Credentials WithEnvironment(const Credentials& typed);

void DefineTokenCommand(CLI::App& app);

}  // namespace kiln::cli
