#pragma once

#include <cstdint>
#include <memory>

#include "absl/status/statusor.h"
#include "backends/buffer_pool.h"
#include "backends/vulkan/context.h"
#include "backends/vulkan/memory.h"

namespace kiln::backend::vulkan {

// A pool whose blocks are Allocations.
class Heap : public BufferPool {
 public:
  Heap(const Context& context, Housekeeper& housekeeper)
      : BufferPool(context.capabilities.info, housekeeper,
                   [&context](int64_t bytes) -> absl::StatusOr<std::unique_ptr<Block>> {
                     return Allocation::Create(context, Allocation::Kind::kArray, bytes);
                   }),
        context_(context) {}

  // For the backend's own needs, which are outside the budget.
  absl::StatusOr<std::unique_ptr<Allocation>> Create(Allocation::Kind kind, int64_t bytes) {
    return WithRoom([&] { return Allocation::Create(context_, kind, bytes); });
  }

  static const Allocation& AllocationOf(const Buffer& buffer) {
    return static_cast<const Allocation&>(BlockOf(buffer));
  }

 private:
  const Context& context_;
};

}  // namespace kiln::backend::vulkan
