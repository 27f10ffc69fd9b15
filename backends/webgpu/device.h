#pragma once

#include <memory>
#include <string>

#include "absl/status/statusor.h"
#include "backends/device.h"
#include "backends/discover.h"
#include "backends/webgpu/adapters.h"

namespace kiln::backend::webgpu {

// Fails if the adapter has no timestamps, or cuts loops short.
absl::StatusOr<std::unique_ptr<Device>> OpenDevice(const Adapter& adapter, const std::string& name,
                                                   const DiscoverOptions& options);

}  // namespace kiln::backend::webgpu
