#include "backends/vulkan/command_buffer.h"

#include "backends/vulkan/api.h"
#include "common/status.h"

namespace kiln::backend::vulkan {

CommandBuffer::~CommandBuffer() {
  if (pool_ != VK_NULL_HANDLE) vkDestroyCommandPool(device_, pool_, nullptr);
}

absl::Status CommandBuffer::Record(absl::FunctionRef<void(VkCommandBuffer)> write) {
  if (pool_ == VK_NULL_HANDLE) {
    const VkCommandPoolCreateInfo pool{.sType = VK_STRUCTURE_TYPE_COMMAND_POOL_CREATE_INFO,
                                       .queueFamilyIndex = family_};
    KILN_RETURN_IF_ERROR(
        Check(vkCreateCommandPool(device_, &pool, nullptr, &pool_), "create a command pool"));
  }
  if (handle_ == VK_NULL_HANDLE) {
    const VkCommandBufferAllocateInfo buffer{
        .sType = VK_STRUCTURE_TYPE_COMMAND_BUFFER_ALLOCATE_INFO,
        .commandPool = pool_,
        .commandBufferCount = 1};
    KILN_RETURN_IF_ERROR(
        Check(vkAllocateCommandBuffers(device_, &buffer, &handle_), "create a command buffer"));
  }
  KILN_RETURN_IF_ERROR(Check(vkResetCommandPool(device_, pool_, 0), "reset a command buffer"));
  const VkCommandBufferBeginInfo begin{.sType = VK_STRUCTURE_TYPE_COMMAND_BUFFER_BEGIN_INFO};
  KILN_RETURN_IF_ERROR(Check(vkBeginCommandBuffer(handle_, &begin), "begin a command buffer"));
  write(handle_);
  return Check(vkEndCommandBuffer(handle_), "record a command buffer");
}

void RecordBarrier(VkCommandBuffer commands, Scope before, Scope after) {
  const VkMemoryBarrier2 barrier{.sType = VK_STRUCTURE_TYPE_MEMORY_BARRIER_2,
                                 .srcStageMask = before.stages,
                                 .srcAccessMask = before.accesses,
                                 .dstStageMask = after.stages,
                                 .dstAccessMask = after.accesses};
  const VkDependencyInfo dependency{.sType = VK_STRUCTURE_TYPE_DEPENDENCY_INFO,
                                    .memoryBarrierCount = 1,
                                    .pMemoryBarriers = &barrier};
  vkCmdPipelineBarrier2(commands, &dependency);
}

}  // namespace kiln::backend::vulkan
