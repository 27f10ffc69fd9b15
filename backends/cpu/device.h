// The device `cpu`, which runs programs as machine code on the daemon's own threads.
#pragma once

#include <memory>

#include "absl/status/statusor.h"
#include "backends/device.h"
#include "backends/discover.h"

namespace kiln::backend::cpu {

DeviceInfo Describe(const DiscoverOptions& options);

// `info` is from Describe.
absl::StatusOr<std::unique_ptr<Device>> OpenDevice(const DeviceInfo& info);

}  // namespace kiln::backend::cpu
