#pragma once

#include <cstdint>
#include <memory>
#include <span>
#include <vector>

#include "absl/status/status.h"
#include "backends/device.h"
#include "backends/vulkan/context.h"
#include "backends/vulkan/heap.h"
#include "backends/vulkan/stop_flag.h"
#include "compiler/emit/abi.h"

namespace kiln::backend::vulkan {

inline constexpr int kMaxCommands = 2048;
inline constexpr int64_t kMaxTransferBytes = 4 << 20;

// All that one batch needs while it is in flight: a command buffer, timestamps, an abi::Status and
// a share of the staging ring. It serves one batch after another: Record, run, Collect.
class Frame {
 public:
  Frame(const Context& context, Heap& heap, int queue)
      : context_(context), heap_(heap), queue_(queue) {}
  Frame(const Frame&) = delete;
  Frame& operator=(const Frame&) = delete;
  ~Frame();

  absl::Status Open();

  // Makes room for arguments that do not fit in push constants.
  absl::Status ReserveArguments(std::span<const Command> batch);
  // With `dispatches` off only the transfers and fills are recorded, and no room is needed.
  absl::Status Record(std::span<const Command> batch, const std::vector<bool>& barriers,
                      bool dispatches);
  VkCommandBuffer commands() const { return commands_; }
  // One thread at a time for the whole device, and not during Collect.
  void Stop() { stop_->Raise(); }
  // Reads the results of the recorded batch, which the device has finished.
  absl::Status Collect(std::span<const Command> batch, Outcome& outcome);

 private:
  void RecordDispatch(const Dispatch& dispatch, uint32_t tag);
  void RecordBarrier(VkPipelineStageFlags2 stages, VkAccessFlags2 accesses);
  bool FitsPushConstants(const Dispatch& dispatch) const;
  absl::Status CollectTimes(size_t commands, Outcome& outcome);
  void CollectStatus(std::span<const Command> batch, Outcome& outcome);

  // Lavapipe's vkGetQueryPoolResults waits for later batches too, so there the queue itself resets
  // and copies the timestamps. A GPU's transfer queue can do neither.
  bool queue_copies_times() const { return !context_.capabilities.info.gpu; }

  const Context& context_;
  Heap& heap_;
  const int queue_;
  VkCommandPool pool_ = VK_NULL_HANDLE;
  VkCommandBuffer commands_ = VK_NULL_HANDLE;
  VkQueryPool timestamps_ = VK_NULL_HANDLE;
  // The data of the transfers in order, and at the end room for the timestamps.
  std::unique_ptr<Allocation> staging_;
  std::unique_ptr<Allocation> status_;
  std::unique_ptr<Allocation> arguments_;
  std::unique_ptr<StopFlag> stop_;

  // Of the batch that was recorded last. `bound_` is null if it had no dispatch.
  VkPipeline bound_ = VK_NULL_HANDLE;
  int64_t argument_bytes_ = 0;
};

}  // namespace kiln::backend::vulkan
