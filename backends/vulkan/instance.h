#pragma once

#include <vulkan/vulkan_core.h>

#include <filesystem>
#include <memory>
#include <string>
#include <utility>
#include <vector>

#include "absl/status/statusor.h"

namespace kiln::backend::vulkan {

class Instance {
 public:
  // Over the driver in the shared library `driver`, or over all that are installed if it is empty.
  // A driver that does not work is no error: it leaves a driver error and no devices.
  static absl::StatusOr<std::shared_ptr<Instance>> Create(const std::filesystem::path& driver,
                                                          bool validate);
  Instance() = default;
  Instance(const Instance&) = delete;
  Instance& operator=(const Instance&) = delete;
  ~Instance();

  VkInstance handle() const { return handle_; }
  std::vector<VkPhysicalDevice> devices() const;
  std::vector<std::string> TakeDriverErrors() { return std::exchange(driver_errors_, {}); }

 private:
  VkInstance handle_ = VK_NULL_HANDLE;
  VkDebugUtilsMessengerEXT messenger_ = VK_NULL_HANDLE;
  std::vector<std::string> driver_errors_;
};

}  // namespace kiln::backend::vulkan
