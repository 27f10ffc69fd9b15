#pragma once

#include <vulkan/vulkan_core.h>

#include <cstdint>

#include "absl/functional/function_ref.h"
#include "absl/status/status.h"

namespace kiln::backend::vulkan {

// A command buffer with a pool of its own, so that any thread may record it. Once recorded it may
// be submitted again and again, though not while it runs.
class CommandBuffer {
 public:
  CommandBuffer(VkDevice device, uint32_t family) : device_(device), family_(family) {}
  CommandBuffer(const CommandBuffer&) = delete;
  CommandBuffer& operator=(const CommandBuffer&) = delete;
  ~CommandBuffer();

  // Replaces what it holds with the commands that `write` records.
  absl::Status Record(absl::FunctionRef<void(VkCommandBuffer)> write);
  // Null until it has been recorded.
  VkCommandBuffer handle() const { return handle_; }

 private:
  VkDevice device_;
  uint32_t family_;
  VkCommandPool pool_ = VK_NULL_HANDLE;
  VkCommandBuffer handle_ = VK_NULL_HANDLE;
};

// One side of a barrier.
struct Scope {
  VkPipelineStageFlags2 stages = 0;
  VkAccessFlags2 accesses = 0;
};

void RecordBarrier(VkCommandBuffer commands, Scope before, Scope after);

}  // namespace kiln::backend::vulkan
