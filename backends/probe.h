#pragma once

#include "absl/status/status.h"
#include "backends/device.h"

namespace kiln::backend {

// Has one thread count to 100,000. Some drivers end a loop after 65,535 trips and report nothing.
absl::Status CheckLongLoops(Device& device);

}  // namespace kiln::backend
