#pragma once

#include <optional>

#include "absl/status/status.h"
#include "backends/vulkan/command_buffer.h"
#include "backends/vulkan/context.h"
#include "backends/vulkan/memory.h"

namespace kiln::backend::vulkan {

// Sets abi::Status::stop. A GPU may go on reading the word from its cache after the host has
// written it, so the GPU writes it too, from a queue that no batch can hold up.
class StopFlag {
 public:
  StopFlag(const Context& context, const Allocation& status) : context_(context), status_(status) {}
  StopFlag(const StopFlag&) = delete;
  StopFlag& operator=(const StopFlag&) = delete;
  ~StopFlag();

  absl::Status Open();

  // Does not wait for the device. The flags of one device share a queue, so one thread at a time.
  void Raise();
  // Waits for the device's write, which would otherwise stop the next batch that uses the word.
  absl::Status Settle();

 private:
  const Context& context_;
  const Allocation& status_;
  // Nothing if the device has no queue for it.
  std::optional<CommandBuffer> write_;
  VkFence written_ = VK_NULL_HANDLE;
  bool sent_ = false;
};

}  // namespace kiln::backend::vulkan
