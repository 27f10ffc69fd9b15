#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <span>

#include "absl/status/status.h"
#include "backends/device.h"
#include "backends/vulkan/context.h"
#include "backends/vulkan/heap.h"
#include "backends/vulkan/recordings.h"
#include "backends/vulkan/script.h"
#include "backends/vulkan/stop_flag.h"

namespace kiln::backend::vulkan {

inline constexpr int kMaxCommands = 2048;
inline constexpr int64_t kMaxTransferBytes = 4 << 20;

// All that one batch needs while it is in flight: a command buffer, timestamps, an abi::Status and
// pinned memory for its transfers. It serves one batch after another: Prepare, run, Collect.
class Frame {
 public:
  Frame(const Context& context, Heap& heap, int queue)
      : context_(context), heap_(heap), queue_(queue) {}
  Frame(const Frame&) = delete;
  Frame& operator=(const Frame&) = delete;
  ~Frame();

  absl::Status Open();

  // A batch that is `stopped` runs without its dispatches. If there is no memory for its transfers
  // or arguments, neither transfers nor dispatches run, and the outcome says so. Fills are never
  // left out, as that would lay old data bare.
  absl::StatusOr<VkCommandBuffer> Prepare(std::span<const Command> batch,
                                          std::span<const Barrier> barriers, bool stopped);
  // One thread at a time for the whole device, and not during Collect.
  void Stop() { stop_->Raise(); }
  // Reads the results of the prepared batch, which the device has finished.
  absl::Status Collect(std::span<const Command> batch, Outcome& outcome);
  // Between batches: frees what it keeps only for speed.
  void Shed();

 private:
  absl::Status Reserve(std::unique_ptr<Allocation>& memory, Allocation::Kind kind, int64_t bytes);
  absl::Status CollectTimes(std::span<const Command> batch, Outcome& outcome);

  const Context& context_;
  Heap& heap_;
  const int queue_;
  VkQueryPool timestamps_ = VK_NULL_HANDLE;
  // Lavapipe's vkGetQueryPoolResults waits for later batches too, so there the queue copies the
  // timestamps here. It is null on a GPU, whose transfer queue cannot.
  std::unique_ptr<Allocation> times_;
  std::unique_ptr<Allocation> status_;
  std::unique_ptr<StopFlag> stop_;

  // These grow as batches need them.
  std::unique_ptr<Allocation> staging_;
  std::unique_ptr<Allocation> arguments_;
  std::optional<Recordings> recordings_;

  // Of the batch that was prepared last.
  Script script_;
  absl::Status shortage_;
  bool replayed_ = false;
};

}  // namespace kiln::backend::vulkan
