#pragma once

#include <atomic>
#include <cstddef>
#include <cstdint>
#include <memory>
#include <utility>

#include "absl/status/statusor.h"
#include "backends/ordering.h"
#include "backends/vulkan/context.h"

namespace kiln::backend::vulkan {

inline constexpr int64_t kAlignment = 16;

// A VkBuffer with its memory.
class Allocation {
 public:
  enum class Kind : uint8_t {
    // Device-local.
    kArray,
    // Pinned, mapped, and cached by the host, as downloads are read from it.
    kStaging,
    // Mapped, and device-local where the device has such memory: there a running kernel is
    // likeliest
    // to see what the host writes. The host reads it slowly.
    kShared,
  };

  // `bytes` is above zero. Mapped memory is coherent.
  static absl::StatusOr<std::unique_ptr<Allocation>> Create(const Context& context, Kind kind,
                                                            int64_t bytes);
  Allocation(const Context& context, int64_t bytes) : context_(context), bytes_(bytes) {}
  Allocation(const Allocation&) = delete;
  Allocation& operator=(const Allocation&) = delete;
  ~Allocation() { vmaDestroyBuffer(context_.allocator, handle_, memory_); }

  VkBuffer handle() const { return handle_; }
  int64_t bytes() const { return bytes_; }
  uint64_t address() const { return address_; }
  char* mapped() const { return mapped_; }

 private:
  const Context& context_;
  int64_t bytes_;
  VkBuffer handle_ = VK_NULL_HANDLE;
  VmaAllocation memory_ = VK_NULL_HANDLE;
  uint64_t address_ = 0;
  char* mapped_ = nullptr;
};

// Hands out a device's buffers, within its budget. Thread-safe.
class Heap {
 public:
  explicit Heap(const Context& context) : context_(context) {}

  absl::StatusOr<std::shared_ptr<Buffer>> Allocate(int64_t bytes);
  int64_t in_use() const { return in_use_; }

  // `buffer` must have come from a Heap.
  static const Allocation& AllocationOf(const Buffer& buffer);

 private:
  const Context& context_;
  std::atomic<int64_t> in_use_ = 0;
};

}  // namespace kiln::backend::vulkan
