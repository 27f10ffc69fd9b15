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
  return write_.emplace(device, context_.capabilities.stop_queue->family)
      .Record([&](VkCommandBuffer commands) {
        vkCmdFillBuffer(commands, status_.handle(), offsetof(abi::Status, stop), sizeof(uint32_t),
                        1);
        // The host clears the word afterwards.
        RecordBarrier(commands,
                      {VK_PIPELINE_STAGE_2_ALL_TRANSFER_BIT, VK_ACCESS_2_TRANSFER_WRITE_BIT},
                      {VK_PIPELINE_STAGE_2_HOST_BIT, VK_ACCESS_2_HOST_WRITE_BIT});
      });
}

StopFlag::~StopFlag() { vkDestroyFence(context_.device, written_, nullptr); }

void StopFlag::Raise() {
  // A sequentially consistent store also drains the processor's write-combining buffers.
  std::atomic_ref(reinterpret_cast<abi::Status*>(status_.mapped())->stop).store(1);
  if (!write_ || sent_) return;
  const VkCommandBufferSubmitInfo commands{.sType = VK_STRUCTURE_TYPE_COMMAND_BUFFER_SUBMIT_INFO,
                                           .commandBuffer = write_->handle()};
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
