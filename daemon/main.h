#pragma once

#include "backends/discover.h"

namespace kiln::daemon {

using DiscoverFunction = absl::StatusOr<backend::Discovery> (*)(const backend::DiscoverOptions&);

// All of kilnd, on the devices that `discover` finds. Gives the exit status.
int Main(int argc, char** argv, DiscoverFunction discover);

}  // namespace kiln::daemon
