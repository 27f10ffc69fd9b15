#pragma once

#include <vulkan/vulkan_core.h>

#include <cstdint>
#include <span>
#include <string>
#include <vector>

#include "backends/device.h"
#include "backends/ordering.h"
#include "backends/vulkan/memory.h"

namespace kiln::backend::vulkan {

// All that goes into a batch's command buffer, so that batches with equal scripts can share one.
// What is uploaded, and arguments that are passed in a buffer, are no part of it.
struct Script {
  struct Place {
    VkBuffer buffer = VK_NULL_HANDLE;
    // The allocation's, as a handle may be given out again.
    uint64_t serial = 0;
    uint64_t offset = 0;

    friend bool operator==(const Place&, const Place&) = default;
  };
  struct Step {
    enum class Kind : uint8_t { kSkipped, kDispatch, kCopy, kFill };
    Kind kind = Kind::kSkipped;
    Barrier barrier = Barrier::kNone;
    // A timestamp follows it. That holds up the next step, so none stands between dispatches that
    // may overlap.
    bool timed = true;
    uint32_t constant_bytes = 0;
    // Groups or bytes.
    uint64_t amount = 0;
    VkPipeline pipeline = VK_NULL_HANDLE;
    Place from;
    Place to;

    friend bool operator==(const Step&, const Step&) = default;
  };

  // One for each command.
  std::vector<Step> steps;
  // The push constants of the dispatches, end to end.
  std::string constants;

  friend bool operator==(const Script&, const Script&) = default;
};

// The memory that goes with a batch. Where it lacks `staging` the transfers are skipped, and where
// it lacks `status` the dispatches.
struct Props {
  const Allocation* status = nullptr;
  const Allocation* staging = nullptr;
  const Allocation* arguments = nullptr;
};

// What a command takes of Props::staging, and of Props::arguments.
int64_t StagedBytes(const Command& command);
int64_t SpilledBytes(const Command& command, const ir::Target& target);

// Replaces `script`, and puts the batch's uploads and spilled arguments in their places.
void WriteScript(std::span<const Command> batch, std::span<const Barrier> barriers,
                 const Props& props, const ir::Target& target, Script& script);

// Each command's seconds, from the intervals that end at the timed steps.
std::vector<double> ShareTime(std::span<const Command> batch, const Script& script,
                              std::span<const double> intervals);

}  // namespace kiln::backend::vulkan
