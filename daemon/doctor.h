// `kilnd --doctor`
#pragma once

#include <ostream>

#include "absl/status/status.h"
#include "backends/discover.h"

namespace kiln::daemon {

// Writes what each GPU that is not in use lacks, then runs a kernel on each device as a request
// would. Fails if there is such a GPU, or if a device does not give the right result.
absl::Status Examine(backend::Discovery discovery, bool revalidate, std::ostream& report);

}  // namespace kiln::daemon
