#include "backends/vulkan/memory.h"

#include <algorithm>
#include <array>

#include "absl/strings/str_cat.h"
#include "backends/vulkan/api.h"
#include "common/status.h"

namespace kiln::backend::vulkan {
namespace {

// From this size a buffer has memory of its own, which goes back to the driver with it.
constexpr int64_t kDedicatedBytes = 32 << 20;
// More than kernels need, so that a subgroup's loads do not straddle cache lines.
constexpr int64_t kBufferAlignment = 256;

class HeapBuffer final : public OrderedBuffer {
 public:
  HeapBuffer(std::unique_ptr<Allocation> allocation, int64_t bytes, std::atomic<int64_t>& in_use)
      : allocation_(std::move(allocation)), bytes_(bytes), in_use_(in_use) {}
  // The memory goes first, so that whoever sees room in the budget finds it in the driver too.
  ~HeapBuffer() override {
    const int64_t charged = allocation_->bytes();
    allocation_.reset();
    in_use_ -= charged;
  }

  int64_t bytes() const override { return bytes_; }
  const Allocation& allocation() const { return *allocation_; }

 private:
  std::unique_ptr<Allocation> allocation_;
  int64_t bytes_;
  std::atomic<int64_t>& in_use_;
};

}  // namespace

absl::StatusOr<std::unique_ptr<Allocation>> Allocation::Create(const Context& context, Kind kind,
                                                               int64_t bytes) {
  VkBufferCreateInfo buffer{
      .sType = VK_STRUCTURE_TYPE_BUFFER_CREATE_INFO,
      .size = static_cast<VkDeviceSize>(bytes),
      .usage = VK_BUFFER_USAGE_STORAGE_BUFFER_BIT | VK_BUFFER_USAGE_SHADER_DEVICE_ADDRESS_BIT |
               VK_BUFFER_USAGE_TRANSFER_SRC_BIT | VK_BUFFER_USAGE_TRANSFER_DST_BIT};
  VmaAllocationCreateInfo memory{};
  std::array<uint32_t, kQueueCount> families{};
  if (kind != Kind::kStaging && context.capabilities.families.size() == kQueueCount) {
    std::ranges::transform(context.capabilities.families, families.begin(), &QueueFamily::index);
    buffer.sharingMode = VK_SHARING_MODE_CONCURRENT;
    buffer.queueFamilyIndexCount = families.size();
    buffer.pQueueFamilyIndices = families.data();
  }
  if (kind == Kind::kArray) {
    memory.requiredFlags = VK_MEMORY_PROPERTY_DEVICE_LOCAL_BIT;
    if (bytes >= kDedicatedBytes) memory.flags = VMA_ALLOCATION_CREATE_DEDICATED_MEMORY_BIT;
  } else {
    // Pooling would pin, or take from the small mappable heap, far more than is asked for.
    memory.flags = VMA_ALLOCATION_CREATE_MAPPED_BIT | VMA_ALLOCATION_CREATE_DEDICATED_MEMORY_BIT;
    memory.requiredFlags =
        VK_MEMORY_PROPERTY_HOST_VISIBLE_BIT | VK_MEMORY_PROPERTY_HOST_COHERENT_BIT;
    memory.preferredFlags = kind == Kind::kStaging ? VK_MEMORY_PROPERTY_HOST_CACHED_BIT
                                                   : VK_MEMORY_PROPERTY_DEVICE_LOCAL_BIT;
    if (kind == Kind::kShared && context.begin_conditional != nullptr) {
      buffer.usage |= VK_BUFFER_USAGE_CONDITIONAL_RENDERING_BIT_EXT;
    }
  }

  auto allocation = std::make_unique<Allocation>(context, bytes);
  VmaAllocationInfo placed{};
  KILN_RETURN_IF_ERROR(
      Check(vmaCreateBufferWithAlignment(context.allocator, &buffer, &memory, kBufferAlignment,
                                         &allocation->handle_, &allocation->memory_, &placed),
            absl::StrCat("allocate ", bytes, " bytes on ", context.capabilities.info.name)));
  const VkBufferDeviceAddressInfo address{.sType = VK_STRUCTURE_TYPE_BUFFER_DEVICE_ADDRESS_INFO,
                                          .buffer = allocation->handle_};
  allocation->address_ = vkGetBufferDeviceAddress(context.device, &address);
  allocation->mapped_ = static_cast<char*>(placed.pMappedData);
  return allocation;
}

absl::StatusOr<std::shared_ptr<Buffer>> Heap::Allocate(int64_t bytes) {
  const DeviceInfo& info = context_.capabilities.info;
  if (bytes > info.max_buffer_bytes) {
    return absl::ResourceExhaustedError(absl::StrCat("an array of ", bytes,
                                                     " bytes is too large for ", info.name,
                                                     ", whose largest is ", info.max_buffer_bytes));
  }
  const int64_t padded = RoundUp(std::max<int64_t>(bytes, 1), kAlignment);
  int64_t used = in_use_;
  do {
    if (padded > info.memory_bytes - used) {
      return absl::ResourceExhaustedError(
          absl::StrCat(info.name, " is out of memory: ", bytes, " bytes are needed, and ",
                       info.memory_bytes - used, " of ", info.memory_bytes, " are free"));
    }
  } while (!in_use_.compare_exchange_weak(used, used + padded));

  auto allocation = Allocation::Create(context_, Allocation::Kind::kArray, padded);
  if (!allocation.ok()) {
    in_use_ -= padded;
    return allocation.status();
  }
  return std::make_shared<HeapBuffer>(*std::move(allocation), bytes, in_use_);
}

const Allocation& Heap::AllocationOf(const Buffer& buffer) {
  return static_cast<const HeapBuffer&>(buffer).allocation();
}

}  // namespace kiln::backend::vulkan
