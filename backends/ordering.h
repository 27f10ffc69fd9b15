// Works out the least synchronisation under which commands on two queues take effect as if one at
// a time, in the order submitted.
#pragma once

#include <array>
#include <cstdint>
#include <span>
#include <variant>
#include <vector>

#include "backends/device.h"

namespace kiln::backend {

inline constexpr int kComputeQueue = 0;
inline constexpr int kTransferQueue = 1;
inline constexpr int kQueueCount = 2;

// Calls `visit` with each buffer that the command uses, and whether it writes that one.
template <typename Visit>
void ForEachBuffer(const Command& command, const Visit& visit) {
  if (const auto* dispatch = std::get_if<Dispatch>(&command)) {
    for (const Dispatch::Slot& slot : dispatch->slots) visit(slot.buffer.get(), slot.written);
  } else if (const auto* upload = std::get_if<Upload>(&command)) {
    visit(upload->buffer.get(), true);
  } else if (const auto* download = std::get_if<Download>(&command)) {
    visit(download->buffer.get(), false);
  } else if (const auto* copy = std::get_if<Copy>(&command)) {
    visit(copy->from.get(), false);
    visit(copy->to.get(), true);
  } else {
    visit(std::get<Zero>(command).buffer.get(), true);
  }
}

// A buffer that remembers its last uses. Only an Ordering touches them.
class OrderedBuffer : public Buffer {
  friend class Ordering;

  // A queue's batches are numbered from 1, and so are the stretches between its barriers.
  struct Use {
    uint64_t batch = 0;
    // The last by a dispatch, and the last by any other command.
    uint64_t kernel_stretch = 0;
    uint64_t copy_stretch = 0;
  };
  std::array<Use, kQueueCount> last_use_;
  std::array<Use, kQueueCount> last_write_;
};

// One that orders only dispatches takes an H100 less than half the time of a full one.
enum class Barrier : uint8_t { kNone, kKernels, kFull };

struct Placement {
  // The batch's number on its queue.
  uint64_t number = 0;
  // For each command, the barrier that must come before it.
  std::vector<Barrier> barriers;
  // The last batch of the other queue that this one conflicts with, and the last that it shares a
  // buffer with. Zero is none.
  uint64_t starts_after = 0;
  uint64_t finishes_after = 0;
};

// Not thread-safe. Every buffer must be an OrderedBuffer.
class Ordering {
 public:
  Placement Place(std::span<const Command> batch, int queue);

 private:
  std::array<uint64_t, kQueueCount> batches_ = {0, 0};
  std::array<uint64_t, kQueueCount> stretch_ = {1, 1};
  // The stretch that the last full barrier began.
  std::array<uint64_t, kQueueCount> full_stretch_ = {1, 1};
  // The last stretch that had a dispatch, and the last that had one which runs alone.
  uint64_t kernel_stretch_ = 0;
  uint64_t alone_stretch_ = 0;
};

}  // namespace kiln::backend
