#pragma once

#include <list>
#include <memory>
#include <span>
#include <vector>

#include "absl/status/statusor.h"
#include "backends/vulkan/command_buffer.h"
#include "backends/vulkan/context.h"
#include "backends/vulkan/script.h"

namespace kiln::backend::vulkan {

// The command buffers of one frame's latest batches. Recording a tiny launch takes the host most of
// the time that a GPU needs to run it, so a batch whose script is among them is not recorded again.
class Recordings {
 public:
  // What every recording of the frame refers to.
  struct Fixtures {
    int queue = kComputeQueue;
    // One before the first step, and one after each that is timed.
    VkQueryPool timestamps = VK_NULL_HANDLE;
    VkBuffer status = VK_NULL_HANDLE;
    // If not null, the queue itself resets the timestamps and copies them here.
    VkBuffer times = VK_NULL_HANDLE;
  };
  struct Found {
    VkCommandBuffer commands = VK_NULL_HANDLE;
    bool replayed = false;
  };

  Recordings(const Context& context, Fixtures fixtures) : context_(context), fixtures_(fixtures) {}

  // `script` is that of `batch`. None of the recordings may be running.
  absl::StatusOr<Found> FindOrRecord(const Script& script, std::span<const Command> batch);
  void Clear() { recent_.clear(); }

 private:
  struct Recording {
    Recording(VkDevice device, uint32_t family) : commands(device, family) {}

    CommandBuffer commands;
    Script script;
    // Once one is gone the recording is invalid, and its handle may be another pipeline's.
    std::vector<std::weak_ptr<Pipeline>> pipelines;
  };

  void Record(const Script& script, VkCommandBuffer commands) const;

  const Context& context_;
  const Fixtures fixtures_;
  // The one that was used last comes first.
  std::list<Recording> recent_;
};

}  // namespace kiln::backend::vulkan
