#include "backends/vulkan/context.h"

#include <array>
#include <optional>
#include <vector>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "backends/vulkan/api.h"
#include "common/status.h"

namespace kiln::backend::vulkan {

absl::Status Context::Open() {
  if (!capabilities.missing.empty()) {
    return absl::FailedPreconditionError(
        absl::StrCat("it lacks ", absl::StrJoin(capabilities.missing, ", ")));
  }
  const std::array<float, 2> priorities = {1, 1};
  const std::optional<QueuePlace>& stop = capabilities.stop_queue;
  std::vector<VkDeviceQueueCreateInfo> queues;
  queues.reserve(capabilities.families.size());
  for (const QueueFamily& family : capabilities.families) {
    queues.push_back({.sType = VK_STRUCTURE_TYPE_DEVICE_QUEUE_CREATE_INFO,
                      .queueFamilyIndex = family.index,
                      .queueCount = stop && stop->family == family.index ? 2U : 1U,
                      .pQueuePriorities = priorities.data()});
  }
  const VkDeviceCreateInfo device_info{
      .sType = VK_STRUCTURE_TYPE_DEVICE_CREATE_INFO,
      .pNext = capabilities.features.Chain(capabilities.extensions),
      .queueCreateInfoCount = static_cast<uint32_t>(queues.size()),
      .pQueueCreateInfos = queues.data(),
      .enabledExtensionCount = static_cast<uint32_t>(capabilities.extensions.size()),
      .ppEnabledExtensionNames = capabilities.extensions.data()};
  KILN_RETURN_IF_ERROR(Check(vkCreateDevice(capabilities.physical, &device_info, nullptr, &device),
                             "open the device"));
  if (stop) vkGetDeviceQueue(device, stop->family, stop->index, &stop_queue);
  if (capabilities.features.conditional.conditionalRendering == VK_TRUE) {
    begin_conditional = reinterpret_cast<PFN_vkCmdBeginConditionalRenderingEXT>(
        vkGetDeviceProcAddr(device, "vkCmdBeginConditionalRenderingEXT"));
    end_conditional = reinterpret_cast<PFN_vkCmdEndConditionalRenderingEXT>(
        vkGetDeviceProcAddr(device, "vkCmdEndConditionalRenderingEXT"));
  }

  const VmaAllocatorCreateInfo allocator_info{
      .flags = VMA_ALLOCATOR_CREATE_BUFFER_DEVICE_ADDRESS_BIT,
      .physicalDevice = capabilities.physical,
      .device = device,
      .instance = instance->handle(),
      .vulkanApiVersion = VK_API_VERSION_1_3};
  KILN_RETURN_IF_ERROR(Check(vmaCreateAllocator(&allocator_info, &allocator), "start VMA"));

  const VkPushConstantRange range{
      .stageFlags = VK_SHADER_STAGE_COMPUTE_BIT,
      .size = static_cast<uint32_t>(capabilities.info.target.push_constant_bytes)};
  const VkPipelineLayoutCreateInfo layout_info{
      .sType = VK_STRUCTURE_TYPE_PIPELINE_LAYOUT_CREATE_INFO,
      .pushConstantRangeCount = 1,
      .pPushConstantRanges = &range};
  return Check(vkCreatePipelineLayout(device, &layout_info, nullptr, &layout),
               "create the pipeline layout");
}

Context::~Context() {
  if (device == VK_NULL_HANDLE) return;
  vkDestroyPipelineLayout(device, layout, nullptr);
  vmaDestroyAllocator(allocator);
  vkDestroyDevice(device, nullptr);
}

}  // namespace kiln::backend::vulkan
