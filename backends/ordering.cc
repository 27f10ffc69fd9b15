#include "backends/ordering.h"

#include <algorithm>
#include <variant>

#include "absl/container/inlined_vector.h"

namespace kiln::backend {
namespace {

struct Access {
  OrderedBuffer* buffer;
  bool written;
};

absl::InlinedVector<Access, 8> Accesses(const Command& command) {
  absl::InlinedVector<Access, 8> accesses;
  const auto add = [&](const std::shared_ptr<Buffer>& buffer, bool written) {
    accesses.push_back({static_cast<OrderedBuffer*>(buffer.get()), written});
  };
  if (const auto* dispatch = std::get_if<Dispatch>(&command)) {
    for (const Dispatch::Slot& slot : dispatch->slots) add(slot.buffer, slot.written);
  } else if (const auto* upload = std::get_if<Upload>(&command)) {
    add(upload->buffer, true);
  } else if (const auto* download = std::get_if<Download>(&command)) {
    add(download->buffer, false);
  } else if (const auto* copy = std::get_if<Copy>(&command)) {
    add(copy->from, false);
    add(copy->to, true);
  } else {
    add(std::get<Zero>(command).buffer, true);
  }
  return accesses;
}

}  // namespace

Placement Ordering::Place(std::span<const Command> batch, int queue) {
  const int other = 1 - queue;
  Placement placement{.number = ++batches_[queue]};
  placement.barriers.reserve(batch.size());
  for (const Command& command : batch) {
    const auto accesses = Accesses(command);
    bool barrier = false;
    for (const auto& [buffer, written] : accesses) {
      const auto& conflict = written ? buffer->last_use_ : buffer->last_write_;
      barrier = barrier || conflict[queue].stretch == stretch_[queue];
      placement.starts_after = std::max(placement.starts_after, conflict[other].batch);
      placement.finishes_after = std::max(placement.finishes_after, buffer->last_use_[other].batch);
    }
    placement.barriers.push_back(barrier);
    if (barrier) ++stretch_[queue];
    for (const auto& [buffer, written] : accesses) {
      buffer->last_use_[queue] = {placement.number, stretch_[queue]};
      if (written) buffer->last_write_[queue] = buffer->last_use_[queue];
    }
  }
  return placement;
}

}  // namespace kiln::backend
