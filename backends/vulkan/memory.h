#pragma once

#include <atomic>
#include <cstdint>
#include <memory>

#include "absl/status/statusor.h"
#include "backends/buffer_pool.h"
#include "backends/vulkan/api.h"
#include "backends/vulkan/context.h"

namespace kiln::backend::vulkan {

// A VkBuffer with its memory.
class Allocation final : public Block {
 public:
  enum class Kind : uint8_t {
    // Device-local.
    kArray,
    // Pinned, mapped, and cached by the host, as downloads are read from it.
    kStaging,
    // Mapped, and device-local where the device has such memory: there a running kernel is
    // likeliest to see what the host writes. The host reads it slowly.
    kShared,
  };

  // `bytes` is above zero. Mapped memory is coherent.
  static absl::StatusOr<std::unique_ptr<Allocation>> Create(const Context& context, Kind kind,
                                                            int64_t bytes);
  Allocation(const Context& context, int64_t bytes) : Block(bytes), context_(context) {}
  ~Allocation() override { vmaDestroyBuffer(context_.allocator, handle_, memory_); }

  VkBuffer handle() const { return handle_; }
  uint64_t address() const { return address_; }
  // No other allocation of the process has had it.
  uint64_t serial() const { return serial_; }
  char* mapped() const { return mapped_; }

 private:
  static inline std::atomic<uint64_t> serials_ = 0;

  const Context& context_;
  const uint64_t serial_ = ++serials_;
  VkBuffer handle_ = VK_NULL_HANDLE;
  VmaAllocation memory_ = VK_NULL_HANDLE;
  uint64_t address_ = 0;
  char* mapped_ = nullptr;
};

}  // namespace kiln::backend::vulkan
