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
  ForEachBuffer(command, [&](Buffer* buffer, bool written) {
    accesses.push_back({static_cast<OrderedBuffer*>(buffer), written});
  });
  return accesses;
}

}  // namespace

Placement Ordering::Place(std::span<const Command> batch, int queue) {
  const int other = 1 - queue;
  Placement placement{.number = ++batches_[queue]};
  placement.barriers.reserve(batch.size());
  for (const Command& command : batch) {
    const auto accesses = Accesses(command);
    const auto* dispatch = std::get_if<Dispatch>(&command);
    uint64_t& stretch = stretch_[queue];
    // The stretch of the last conflict between two dispatches, and of the last of any other kind.
    uint64_t with_kernel = 0;
    uint64_t with_copy = 0;
    if (dispatch != nullptr) with_kernel = dispatch->alone ? kernel_stretch_ : alone_stretch_;
    for (const auto& [buffer, written] : accesses) {
      const auto& conflict = written ? buffer->last_use_ : buffer->last_write_;
      uint64_t& last = dispatch != nullptr ? with_kernel : with_copy;
      last = std::max(last, conflict[queue].kernel_stretch);
      with_copy = std::max(with_copy, conflict[queue].copy_stretch);
      placement.starts_after = std::max(placement.starts_after, conflict[other].batch);
      placement.finishes_after = std::max(placement.finishes_after, buffer->last_use_[other].batch);
    }
    Barrier& barrier = placement.barriers.emplace_back(Barrier::kNone);
    if (with_copy >= full_stretch_[queue]) {
      barrier = Barrier::kFull;
      full_stretch_[queue] = ++stretch;
    } else if (with_kernel == stretch) {
      barrier = Barrier::kKernels;
      ++stretch;
    }

    if (dispatch != nullptr) kernel_stretch_ = stretch;
    if (dispatch != nullptr && dispatch->alone) alone_stretch_ = stretch;
    const auto note = [&](OrderedBuffer::Use& use) {
      use.batch = placement.number;
      (dispatch != nullptr ? use.kernel_stretch : use.copy_stretch) = stretch;
    };
    for (const auto& [buffer, written] : accesses) {
      note(buffer->last_use_[queue]);
      if (written) note(buffer->last_write_[queue]);
    }
  }
  return placement;
}

}  // namespace kiln::backend
