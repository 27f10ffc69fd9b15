#pragma once

#include <vulkan/vulkan_core.h>

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "backends/device.h"

namespace kiln::backend::vulkan {

inline constexpr uint32_t kNvidiaVendorId = 0x10de;
inline constexpr uint32_t kMaxPushConstantBytes = 256;

struct Features {
  // Links the structures that belong to the core or to one of `extensions`, until the next copy.
  VkPhysicalDeviceFeatures2* Chain(const std::vector<const char*>& extensions);

  VkPhysicalDeviceFeatures2 v10{VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_FEATURES_2};
  VkPhysicalDeviceVulkan11Features v11{VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_VULKAN_1_1_FEATURES};
  VkPhysicalDeviceVulkan12Features v12{VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_VULKAN_1_2_FEATURES};
  VkPhysicalDeviceVulkan13Features v13{VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_VULKAN_1_3_FEATURES};
  VkPhysicalDeviceShaderAtomicFloatFeaturesEXT atomics{
      VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_SHADER_ATOMIC_FLOAT_FEATURES_EXT};
  VkPhysicalDeviceCooperativeMatrixFeaturesKHR matrices{
      VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_COOPERATIVE_MATRIX_FEATURES_KHR};
  VkPhysicalDeviceShaderBfloat16FeaturesKHR bf16{
      VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_SHADER_BFLOAT16_FEATURES_KHR};
  VkPhysicalDeviceWorkgroupMemoryExplicitLayoutFeaturesKHR shared{
      VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_WORKGROUP_MEMORY_EXPLICIT_LAYOUT_FEATURES_KHR};
  VkPhysicalDeviceConditionalRenderingFeaturesEXT conditional{
      VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_CONDITIONAL_RENDERING_FEATURES_EXT};
};

struct QueueFamily {
  uint32_t index = 0;
  int timestamp_bits = 0;
};

struct QueuePlace {
  uint32_t family = 0;
  uint32_t index = 0;
};

// What a physical device offers, and which of it to turn on.
struct Capabilities {
  VkPhysicalDevice physical = VK_NULL_HANDLE;
  // The essentials that it lacks. If there are any, only what identifies it can be relied on.
  std::vector<std::string> missing;
  // All but the name and the limits that the backend sets.
  DeviceInfo info;
  uint32_t vendor_id = 0;
  bool discrete = false;

  std::vector<const char*> extensions;
  Features features;
  // Indexed by kComputeQueue and, if it has a transfer-only family, kTransferQueue.
  std::vector<QueueFamily> families;
  // A queue that runs no batches, and so is free to stop them.
  std::optional<QueuePlace> stop_queue;
  double seconds_per_tick = 0;
  // As the driver states it.
  int64_t max_allocation_bytes = 0;
  // Whether a pipeline has to ask for Target::subgroup_size.
  bool subgroups_vary = false;
};

Capabilities Inspect(VkInstance instance, VkPhysicalDevice physical);

}  // namespace kiln::backend::vulkan
