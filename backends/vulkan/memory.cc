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

}  // namespace kiln::backend::vulkan
