#pragma once

#include <vk_mem_alloc.h>
#include <vulkan/vulkan_core.h>

#include <memory>
#include <utility>

#include "absl/status/status.h"
#include "backends/vulkan/capabilities.h"
#include "backends/vulkan/instance.h"

namespace kiln::backend::vulkan {

// A logical device and what all of its objects share. It is constant once open.
struct Context {
  Context(std::shared_ptr<Instance> owner, Capabilities offered)
      : instance(std::move(owner)), capabilities(std::move(offered)) {}
  Context(const Context&) = delete;
  Context& operator=(const Context&) = delete;
  ~Context();

  absl::Status Open();

  std::shared_ptr<Instance> instance;
  Capabilities capabilities;
  VkDevice device = VK_NULL_HANDLE;
  VmaAllocator allocator = VK_NULL_HANDLE;
  // Of every pipeline: push constants and nothing else.
  VkPipelineLayout layout = VK_NULL_HANDLE;
  // Null if the device has none to spare. Used only under the mutex of Queues.
  VkQueue stop_queue = VK_NULL_HANDLE;
  // Null if the device cannot skip dispatches by a word in memory.
  PFN_vkCmdBeginConditionalRenderingEXT begin_conditional = nullptr;
  PFN_vkCmdEndConditionalRenderingEXT end_conditional = nullptr;
};

}  // namespace kiln::backend::vulkan
