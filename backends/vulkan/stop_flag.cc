#include "backends/vulkan/stop_flag.h"

#include <atomic>
#include <cstddef>
#include <cstdint>
#include <utility>

#include "backends/vulkan/api.h"
#include "common/status.h"
#include "compiler/emit/abi.h"

namespace kiln::backend::vulkan {

absl::Status StopFlag::Open() {
  if (context_.stop_queue == VK_NULL_HANDLE) return absl::OkStatus();
  VkDevice device = context_.device;
  const VkFenceCreateInfo fence{.sType = VK_STRUCTURE_TYPE_FENCE_CREATE_INFO};
  KILN_RETURN_IF_ERROR(Check(vkCreateFence(device, &fence, nullptr, &written_), "create a fence"));
  const VkCommandPoolCreateInfo pool{.sType = VK_STRUCTURE_TYPE_COMMAND_POOL_CREATE_INFO,
                                     .queueFamilyIndex = context_.capabilities.stop_queue->family};
  KILN_RETURN_IF_ERROR(
      Check(vkCreateCommandPool(device, &pool, nullptr, &pool_), "create a command pool"));
  const VkCommandBufferAllocateInfo buffer{.sType = VK_STRUCTURE_TYPE_COMMAND_BUFFER_ALLOCATE_INFO,
                                           .commandPool = pool_,
                                           .commandBufferCount = 1};
  KILN_RETURN_IF_ERROR(
      Check(vkAllocateCommandBuffers(device, &buffer, &write_), "create a command buffer"));

  const VkCommandBufferBeginInfo begin{.sType = VK_STRUCTURE_TYPE_COMMAND_BUFFER_BEGIN_INFO};
  KILN_RETURN_IF_ERROR(Check(vkBeginCommandBuffer(write_, &begin), "begin a stop"));
  vkCmdFillBuffer(write_, status_.handle(), offsetof(abi::Status, stop), sizeof(uint32_t), 1);
  // The host clears the word afterwards.
  const VkMemoryBarrier2 barrier{.sType = VK_STRUCTURE_TYPE_MEMORY_BARRIER_2,
                                 .srcStageMask = VK_PIPELINE_STAGE_2_ALL_TRANSFER_BIT,
                                 .srcAccessMask = VK_ACCESS_2_TRANSFER_WRITE_BIT,
                                 .dstStageMask = VK_PIPELINE_STAGE_2_HOST_BIT,
                                 .dstAccessMask = VK_ACCESS_2_HOST_WRITE_BIT};
  const VkDependencyInfo dependency{.sType = VK_STRUCTURE_TYPE_DEPENDENCY_INFO,
                                    .memoryBarrierCount = 1,
                                    .pMemoryBarriers = &barrier};
  vkCmdPipelineBarrier2(write_, &dependency);
  return Check(vkEndCommandBuffer(write_), "record a stop");
}

StopFlag::~StopFlag() {
  vkDestroyCommandPool(context_.device, pool_, nullptr);
  vkDestroyFence(context_.device, written_, nullptr);
}

void StopFlag::Raise() {
  // A sequentially consistent store also drains the processor's write-combining buffers.
  std::atomic_ref(reinterpret_cast<abi::Status*>(status_.mapped())->stop).store(1);
  if (write_ == VK_NULL_HANDLE || sent_) return;
  const VkCommandBufferSubmitInfo commands{.sType = VK_STRUCTURE_TYPE_COMMAND_BUFFER_SUBMIT_INFO,
                                           .commandBuffer = write_};
  const VkSubmitInfo2 submit{.sType = VK_STRUCTURE_TYPE_SUBMIT_INFO_2,
                             .commandBufferInfoCount = 1,
                             .pCommandBufferInfos = &commands};
  // If this fails the host's write stands alone, and the batch's own wait reports a lost device.
  sent_ = vkQueueSubmit2(context_.stop_queue, 1, &submit, written_) == VK_SUCCESS;
}

absl::Status StopFlag::Settle() {
  if (!std::exchange(sent_, false)) return absl::OkStatus();
  KILN_RETURN_IF_ERROR(Check(vkWaitForFences(context_.device, 1, &written_, VK_TRUE, UINT64_MAX),
                             "wait for a stop"));
  return Check(vkResetFences(context_.device, 1, &written_), "reset a fence");
}

}  // namespace kiln::backend::vulkan
