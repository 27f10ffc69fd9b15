#pragma once

#include <memory>
#include <string>

#include "absl/status/statusor.h"
#include "backends/device.h"
#include "backends/discover.h"
#include "backends/vulkan/capabilities.h"
#include "backends/vulkan/instance.h"

namespace kiln::backend::vulkan {

// Fails, naming them, if the device lacks any of the essentials; and if it cuts loops short.
absl::StatusOr<std::unique_ptr<Device>> OpenDevice(std::shared_ptr<Instance> instance,
                                                   Capabilities capabilities,
                                                   const std::string& name,
                                                   const DiscoverOptions& options);

}  // namespace kiln::backend::vulkan
