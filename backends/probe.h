#pragma once

#include <cstdint>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "backends/device.h"

namespace kiln::backend {

// Has one thread count to 100,000. Some drivers end a loop after 65,535 trips and report nothing.
absl::Status CheckLongLoops(Device& device);

// Tries to stop a kernel while it runs, which Vulkan does not promise to work. The kernel gives up
// after `looks` looks at the flag.
absl::StatusOr<bool> StopsRunningKernels(Device& device, uint32_t looks);

}  // namespace kiln::backend
