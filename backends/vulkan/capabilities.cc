#include "backends/vulkan/capabilities.h"

#include <algorithm>
#include <optional>
#include <span>
#include <string_view>

#include "absl/strings/str_cat.h"
#include "backends/host.h"
#include "backends/uuid.h"
#include "backends/vulkan/api.h"

namespace kiln::backend::vulkan {
namespace {

struct Properties {
  VkPhysicalDeviceProperties2 v10{VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_PROPERTIES_2};
  VkPhysicalDeviceVulkan11Properties v11{VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_VULKAN_1_1_PROPERTIES};
  // NOLINTNEXTLINE(bugprone-invalid-enum-default-initialization): the driver fills it in.
  VkPhysicalDeviceVulkan12Properties v12{VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_VULKAN_1_2_PROPERTIES};
  VkPhysicalDeviceVulkan13Properties v13{VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_VULKAN_1_3_PROPERTIES};
};

bool HasExtension(const std::vector<const char*>& extensions, std::string_view name) {
  return std::ranges::find(extensions, name) != extensions.end();
}

int CountProcessors(VkPhysicalDevice physical) {
  VkPhysicalDeviceProperties2 properties{VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_PROPERTIES_2};
  VkPhysicalDeviceShaderSMBuiltinsPropertiesNV processors{
      VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_SHADER_SM_BUILTINS_PROPERTIES_NV};
  Prepend(properties.pNext, processors);
  vkGetPhysicalDeviceProperties2(physical, &properties);
  return static_cast<int>(processors.shaderSMCount);
}

void ChooseExtensions(Capabilities& device) {
  for (const VkExtensionProperties& offered :
       Enumerate(VkExtensionProperties{}, vkEnumerateDeviceExtensionProperties, device.physical,
                 nullptr)) {
    for (const char* name :
         {VK_EXT_CONDITIONAL_RENDERING_EXTENSION_NAME, VK_EXT_MEMORY_BUDGET_EXTENSION_NAME,
          VK_EXT_SHADER_ATOMIC_FLOAT_EXTENSION_NAME, VK_KHR_COOPERATIVE_MATRIX_EXTENSION_NAME,
          VK_KHR_SHADER_BFLOAT16_EXTENSION_NAME,
          VK_KHR_WORKGROUP_MEMORY_EXPLICIT_LAYOUT_EXTENSION_NAME}) {
      if (std::string_view(name) == offered.extensionName) device.extensions.push_back(name);
    }
    if (std::string_view(VK_NV_SHADER_SM_BUILTINS_EXTENSION_NAME) == offered.extensionName) {
      device.info.processors = CountProcessors(device.physical);
    }
  }
}

void ChooseFeatures(Capabilities& device) {
  Features offered;
  vkGetPhysicalDeviceFeatures2(device.physical, offered.Chain(device.extensions));
// NOLINTBEGIN(bugprone-macro-parentheses): the arguments are members' names.
#define KILN_ENABLE(group, name) device.features.group.name = offered.group.name
#define KILN_REQUIRE(group, name) \
  KILN_ENABLE(group, name);       \
  if (offered.group.name == VK_FALSE) device.missing.emplace_back(#name)
  // NOLINTEND(bugprone-macro-parentheses)
  KILN_REQUIRE(v10.features, shaderInt16);
  KILN_REQUIRE(v10.features, shaderInt64);
  KILN_REQUIRE(v11, storageBuffer16BitAccess);
  KILN_REQUIRE(v12, bufferDeviceAddress);
  KILN_REQUIRE(v12, hostQueryReset);
  KILN_REQUIRE(v12, scalarBlockLayout);
  KILN_REQUIRE(v12, shaderInt8);
  KILN_REQUIRE(v12, shaderSubgroupExtendedTypes);
  KILN_REQUIRE(v12, storageBuffer8BitAccess);
  KILN_REQUIRE(v12, timelineSemaphore);
  KILN_REQUIRE(v13, computeFullSubgroups);
  KILN_REQUIRE(v13, maintenance4);
  KILN_REQUIRE(v13, subgroupSizeControl);
  KILN_REQUIRE(v13, synchronization2);
  KILN_REQUIRE(shared, workgroupMemoryExplicitLayout);
  KILN_REQUIRE(shared, workgroupMemoryExplicitLayout16BitAccess);
  KILN_REQUIRE(shared, workgroupMemoryExplicitLayout8BitAccess);
  KILN_ENABLE(v10.features, shaderFloat64);
  KILN_ENABLE(v12, shaderBufferInt64Atomics);
  KILN_ENABLE(v12, shaderFloat16);
  KILN_ENABLE(v12, shaderSharedInt64Atomics);
  KILN_ENABLE(v12, subgroupBroadcastDynamicId);
  KILN_ENABLE(v12, vulkanMemoryModel);
  KILN_ENABLE(v12, vulkanMemoryModelDeviceScope);
  KILN_ENABLE(v13, shaderZeroInitializeWorkgroupMemory);
  KILN_ENABLE(atomics, shaderBufferFloat32AtomicAdd);
  KILN_ENABLE(atomics, shaderBufferFloat32Atomics);
  KILN_ENABLE(atomics, shaderSharedFloat32AtomicAdd);
  KILN_ENABLE(atomics, shaderSharedFloat32Atomics);
  KILN_ENABLE(bf16, shaderBFloat16CooperativeMatrix);
  KILN_ENABLE(bf16, shaderBFloat16Type);
  KILN_ENABLE(conditional, conditionalRendering);
  KILN_ENABLE(matrices, cooperativeMatrix);
#undef KILN_REQUIRE
#undef KILN_ENABLE
  // Without device scope, turning the memory model on would make ordinary atomics invalid.
  device.features.v12.vulkanMemoryModel &= offered.v12.vulkanMemoryModelDeviceScope;
}

void ChooseFamilies(Capabilities& device) {
  const auto families = Enumerate(VkQueueFamilyProperties{},
                                  vkGetPhysicalDeviceQueueFamilyProperties, device.physical);
  const auto add_first = [&](VkQueueFlags needed, VkQueueFlags allowed) {
    for (uint32_t i = 0; i < families.size(); ++i) {
      const VkQueueFlags flags = families[i].queueFlags;
      if ((flags & needed) != 0 && (flags & ~allowed) == 0 && families[i].timestampValidBits > 0) {
        device.families.push_back({i, static_cast<int>(families[i].timestampValidBits)});
        return;
      }
    }
  };
  // On a queue that can draw, all the groups on one of NVIDIA's multiprocessors have 48 KiB of
  // shared memory between them.
  add_first(VK_QUEUE_COMPUTE_BIT, ~VkQueueFlags{VK_QUEUE_GRAPHICS_BIT});
  if (device.families.empty()) add_first(VK_QUEUE_COMPUTE_BIT, ~0U);
  if (device.families.empty()) device.missing.emplace_back("a compute queue with timestamps");
  add_first(VK_QUEUE_TRANSFER_BIT,
            VK_QUEUE_TRANSFER_BIT | VK_QUEUE_SPARSE_BINDING_BIT | VK_QUEUE_PROTECTED_BIT);
  // The transfer family wins, as its engine does not take turns with kernels.
  for (const QueueFamily& family : device.families) {
    if (families[family.index].queueCount > 1) device.stop_queue = {family.index, 1};
  }
}

std::optional<ir::DType> ToDType(VkComponentTypeKHR type) {
  switch (type) {
    case VK_COMPONENT_TYPE_FLOAT16_KHR:
      return ir::DType::kF16;
    case VK_COMPONENT_TYPE_BFLOAT16_KHR:
      return ir::DType::kBF16;
    case VK_COMPONENT_TYPE_FLOAT32_KHR:
      return ir::DType::kF32;
    case VK_COMPONENT_TYPE_SINT8_KHR:
      return ir::DType::kI8;
    case VK_COMPONENT_TYPE_SINT32_KHR:
      return ir::DType::kI32;
    case VK_COMPONENT_TYPE_UINT8_KHR:
      return ir::DType::kU8;
    case VK_COMPONENT_TYPE_UINT32_KHR:
      return ir::DType::kU32;
    default:
      return std::nullopt;
  }
}

std::vector<ir::TileShape> TileShapes(VkInstance instance, const Capabilities& device) {
  if ((device.features.matrices.cooperativeMatrix & device.features.v12.vulkanMemoryModel) == 0) {
    return {};
  }
  const auto list = reinterpret_cast<PFN_vkGetPhysicalDeviceCooperativeMatrixPropertiesKHR>(
      vkGetInstanceProcAddr(instance, "vkGetPhysicalDeviceCooperativeMatrixPropertiesKHR"));
  const VkCooperativeMatrixPropertiesKHR blank{
      .sType = VK_STRUCTURE_TYPE_COOPERATIVE_MATRIX_PROPERTIES_KHR, .scope = VK_SCOPE_SUBGROUP_KHR};
  std::vector<ir::TileShape> shapes;
  for (const VkCooperativeMatrixPropertiesKHR& tile : Enumerate(blank, list, device.physical)) {
    const auto input = ToDType(tile.AType);
    const auto sum = ToDType(tile.CType);
    if (input && sum && tile.AType == tile.BType && tile.CType == tile.ResultType &&
        tile.scope == VK_SCOPE_SUBGROUP_KHR && tile.saturatingAccumulation == VK_FALSE &&
        (input != ir::DType::kF16 || device.info.target.f16) &&
        (input != ir::DType::kBF16 ||
         device.features.bf16.shaderBFloat16CooperativeMatrix != VK_FALSE)) {
      shapes.push_back({static_cast<int>(tile.MSize), static_cast<int>(tile.NSize),
                        static_cast<int>(tile.KSize), *input, *sum});
    }
  }
  return shapes;
}

void DescribeShaders(const Properties& properties, Capabilities& device) {
  const VkPhysicalDeviceLimits& limits = properties.v10.properties.limits;
  const Features& features = device.features;
  if (properties.v12.shaderSignedZeroInfNanPreserveFloat32 == VK_FALSE) {
    device.missing.emplace_back("shaderSignedZeroInfNanPreserveFloat32");
  }
  constexpr VkSubgroupFeatureFlags kOperations =
      VK_SUBGROUP_FEATURE_BASIC_BIT | VK_SUBGROUP_FEATURE_VOTE_BIT |
      VK_SUBGROUP_FEATURE_BALLOT_BIT | VK_SUBGROUP_FEATURE_SHUFFLE_BIT |
      VK_SUBGROUP_FEATURE_ARITHMETIC_BIT;
  if ((properties.v11.subgroupSupportedOperations & kOperations) != kOperations) {
    device.missing.emplace_back("subgroup vote, ballot, shuffle and arithmetic");
  }
  uint32_t threads =
      std::min(limits.maxComputeWorkGroupInvocations, limits.maxComputeWorkGroupSize[0]);
  device.subgroups_vary = properties.v13.minSubgroupSize != properties.v13.maxSubgroupSize;
  if (device.subgroups_vary) {
    if ((properties.v13.requiredSubgroupSizeStages & VK_SHADER_STAGE_COMPUTE_BIT) == 0) {
      device.missing.emplace_back("a fixed subgroup size");
    }
    threads = std::min<uint64_t>(threads, uint64_t{properties.v13.maxComputeWorkgroupSubgroups} *
                                              properties.v11.subgroupSize);
  }

  ir::Target& target = device.info.target;
  target.f16 =
      (features.v12.shaderFloat16 & properties.v12.shaderSignedZeroInfNanPreserveFloat16) != 0;
  target.f64 = (features.v10.features.shaderFloat64 &
                properties.v12.shaderSignedZeroInfNanPreserveFloat64) != 0;
  target.atomic_i64 =
      (features.v12.shaderBufferInt64Atomics & features.v12.shaderSharedInt64Atomics) != 0;
  target.atomic_add_f32 = (features.atomics.shaderBufferFloat32AtomicAdd &
                           features.atomics.shaderSharedFloat32AtomicAdd) != 0;
  target.subgroup_size = properties.v11.subgroupSize;
  target.max_threads = threads;
  // A CPU runs its threads one after another, and reads the flag cheaply.
  if (!device.info.gpu) target.poll_interval = 1 << 13;
  target.lavapipe = properties.v12.driverID == VK_DRIVER_ID_MESA_LLVMPIPE;
  target.nvidia = properties.v12.driverID == VK_DRIVER_ID_NVIDIA_PROPRIETARY;
  target.shared_bytes = limits.maxComputeSharedMemorySize;
  target.push_constant_bytes = std::min(limits.maxPushConstantsSize, kMaxPushConstantBytes);
}

// What is free of the largest device-local heap, less room for the driver's own needs.
int64_t GpuBudget(const Capabilities& device) {
  VkPhysicalDeviceMemoryProperties2 memory{VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_MEMORY_PROPERTIES_2};
  VkPhysicalDeviceMemoryBudgetPropertiesEXT budget{
      VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_MEMORY_BUDGET_PROPERTIES_EXT};
  const bool known = HasExtension(device.extensions, VK_EXT_MEMORY_BUDGET_EXTENSION_NAME);
  if (known) Prepend(memory.pNext, budget);
  vkGetPhysicalDeviceMemoryProperties2(device.physical, &memory);
  int64_t bytes = 0;
  for (uint32_t i = 0; i < memory.memoryProperties.memoryHeapCount; ++i) {
    const VkMemoryHeap& heap = memory.memoryProperties.memoryHeaps[i];
    if ((heap.flags & VK_MEMORY_HEAP_DEVICE_LOCAL_BIT) == 0) continue;
    bytes = std::max<int64_t>(bytes, known ? budget.heapBudget[i] : heap.size);
  }
  return bytes - std::min(bytes / 8, int64_t{1} << 30);
}

}  // namespace

VkPhysicalDeviceFeatures2* Features::Chain(const std::vector<const char*>& extensions) {
  v10.pNext = nullptr;
  Prepend(v10.pNext, v11);
  Prepend(v10.pNext, v12);
  Prepend(v10.pNext, v13);
  const auto link = [&](const char* extension, auto& structure) {
    if (HasExtension(extensions, extension)) Prepend(v10.pNext, structure);
  };
  link(VK_EXT_SHADER_ATOMIC_FLOAT_EXTENSION_NAME, atomics);
  link(VK_KHR_COOPERATIVE_MATRIX_EXTENSION_NAME, matrices);
  link(VK_KHR_SHADER_BFLOAT16_EXTENSION_NAME, bf16);
  link(VK_KHR_WORKGROUP_MEMORY_EXPLICIT_LAYOUT_EXTENSION_NAME, shared);
  link(VK_EXT_CONDITIONAL_RENDERING_EXTENSION_NAME, conditional);
  return &v10;
}

Capabilities Inspect(VkInstance instance, VkPhysicalDevice physical) {
  Properties properties;
  const VkPhysicalDeviceProperties& core = properties.v10.properties;
  vkGetPhysicalDeviceProperties(physical, &properties.v10.properties);
  Capabilities device{.physical = physical,
                      .vendor_id = core.vendorID,
                      .discrete = core.deviceType == VK_PHYSICAL_DEVICE_TYPE_DISCRETE_GPU};
  DeviceInfo& info = device.info;
  info.model = core.deviceName;
  info.gpu = core.deviceType != VK_PHYSICAL_DEVICE_TYPE_CPU;
  if (core.apiVersion < VK_API_VERSION_1_3) {
    device.missing.emplace_back("Vulkan 1.3");
    return device;
  }

  Prepend(properties.v10.pNext, properties.v11);
  Prepend(properties.v10.pNext, properties.v12);
  Prepend(properties.v10.pNext, properties.v13);
  vkGetPhysicalDeviceProperties2(physical, &properties.v10);
  info.uuid = FormatUuid(properties.v11.deviceUUID);
  info.driver = absl::StrCat(properties.v12.driverName, " ", properties.v12.driverInfo);
  info.cache_identity = absl::StrCat(core.vendorID, " ", core.deviceID, " ", core.driverVersion,
                                     " ", FormatUuid(core.pipelineCacheUUID));
  device.seconds_per_tick = core.limits.timestampPeriod * 1e-9;

  ChooseExtensions(device);
  ChooseFeatures(device);
  ChooseFamilies(device);
  DescribeShaders(properties, device);
  info.target.tiles = TileShapes(instance, device);
  info.memory_bytes = info.gpu ? GpuBudget(device) : HostMemoryBytes() / 2;
  info.max_buffer_bytes = std::min<uint64_t>(info.memory_bytes, properties.v13.maxBufferSize);
  device.max_allocation_bytes =
      std::min<uint64_t>(info.max_buffer_bytes, properties.v11.maxMemoryAllocationSize);
  info.max_groups = core.limits.maxComputeWorkGroupCount[0];
  return device;
}

}  // namespace kiln::backend::vulkan
