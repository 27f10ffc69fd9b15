#pragma once

#include <filesystem>
#include <memory>
#include <string>
#include <vector>

#include "absl/functional/function_ref.h"
#include "backends/device.h"

struct WGPUAdapterImpl;

namespace kiln::backend::webgpu {

struct Adapter {
  std::shared_ptr<WGPUAdapterImpl> handle;
  // All but the name and the limits that the backend sets.
  DeviceInfo info;
  // That of the Vulkan device beneath it.
  std::string vulkan_uuid;
};

// Points wgpu to the bundled software driver, if there is one. That takes a moment's change of the
// environment, so a program calls this before it starts a thread. Otherwise FindAdapters does it.
void LoadBundledDriver();

// Vulkan's devices on the driver in that shared library, or on all that are installed if it is
// empty.
using ListVulkan = absl::FunctionRef<std::vector<DeviceInfo>(const std::filesystem::path& driver)>;

// In the order of the Vulkan devices, and like them with the bundled driver if there is no GPU.
std::vector<Adapter> FindAdapters(ListVulkan list_vulkan);

}  // namespace kiln::backend::webgpu
