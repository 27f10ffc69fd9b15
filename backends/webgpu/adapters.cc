#include "backends/webgpu/adapters.h"

#include <algorithm>
#include <cstdlib>
#include <filesystem>
#include <optional>
#include <utility>

#include "absl/strings/str_cat.h"
#include "backends/host.h"
#include "backends/uuid.h"
#include "backends/webgpu/api.h"
#include "compiler/targets.h"

namespace kiln::backend::webgpu {
namespace {

// Drivers state up to millions.
constexpr uint32_t kMostBindings = 256;

InstanceHandle CreateInstance() {
  const WGPUInstanceExtras extras = {
      .chain = {.sType = static_cast<WGPUSType>(WGPUSType_InstanceExtras)},
      .backends = WGPUInstanceBackend_Vulkan,
      // With no flag at all, each device would compile shaders for checking indirect calls.
      .flags = WGPUInstanceFlag_DiscardHalLabels};
  const WGPUInstanceDescriptor descriptor = {.nextInChain = &extras.chain};
  return InstanceHandle(wgpuCreateInstance(&descriptor));
}

// wgpu makes its own Vulkan instance, whose driver only the environment can choose.
WGPUInstance CreateBundledInstance() {
  constexpr const char* kVariable = "VK_DRIVER_FILES";
  const std::filesystem::path driver = BundledFile("libvulkan_lvp.so");
  const std::filesystem::path manifest = BundledFile("lavapipe.json");
  // Loaded by the manifest's path, which is a link, it would not find the libraries beside it.
  if (driver.empty() || manifest.empty() || !LibraryError(driver.c_str()).empty()) return nullptr;
  // NOLINTBEGIN(concurrency-mt-unsafe): see LoadBundledDriver.
  std::optional<std::string> before;
  if (const char* value = std::getenv(kVariable)) before = value;
  setenv(kVariable, manifest.c_str(), 1);
  InstanceHandle instance = CreateInstance();
  if (before) {
    setenv(kVariable, before->c_str(), 1);
  } else {
    unsetenv(kVariable);
  }
  // NOLINTEND(concurrency-mt-unsafe)
  return instance.release();
}

// It is kept for good, so that a lost device can be opened again while threads run.
WGPUInstance BundledInstance() {
  static WGPUInstanceImpl* const instance = CreateBundledInstance();
  return instance;
}

// WebGPU tells neither a device's identity nor its memory, so those come from Vulkan's `twin`.
DeviceInfo Describe(WGPUAdapter adapter, const WGPUAdapterInfo& facts, const DeviceInfo& twin) {
  WGPULimits limits = {};
  wgpuAdapterGetLimits(adapter, &limits);
  const uint32_t version = wgpuGetVersion();
  DeviceInfo info = {
      .uuid = UuidFrom(absl::StrCat("webgpu ", twin.uuid, " ", twin.model)),
      .model = twin.model,
      .driver = absl::StrCat("wgpu-native ", version >> 24, ".", (version >> 16) & 0xff, ".",
                             (version >> 8) & 0xff, " on ", Text(facts.vendor), " ",
                             Text(facts.description)),
      .gpu = facts.adapterType != WGPUAdapterType_CPU,
      .target = codegen::WgslTarget(),
      .processors = twin.processors,
      // A device from before Vulkan 1.3 is not asked for its memory.
      .memory_bytes =
          twin.memory_bytes > 0 ? twin.memory_bytes : static_cast<int64_t>(limits.maxBufferSize),
      .max_buffer_bytes =
          static_cast<int64_t>(std::min(limits.maxBufferSize, limits.maxStorageBufferBindingSize)),
      .max_groups = limits.maxComputeWorkgroupsPerDimension};
  ir::Target& target = info.target;
  target.max_threads =
      std::min(limits.maxComputeInvocationsPerWorkgroup, limits.maxComputeWorkgroupSizeX);
  target.shared_bytes = limits.maxComputeWorkgroupStorageSize;
  target.max_bindings = std::min(limits.maxStorageBuffersPerShaderStage, kMostBindings);
  if (!info.gpu) target.poll_interval = 1 << 13;
  // On Vulkan, wgpu gives the driver's name as the vendor.
  target.lavapipe = Text(facts.vendor) == "llvmpipe";
  target.nvidia = Text(facts.vendor) == "NVIDIA";
  return info;
}

// `twins` are Vulkan's devices on the drivers of `instance`.
std::vector<Adapter> ListAdapters(WGPUInstance instance, const std::vector<DeviceInfo>& twins) {
  if (instance == nullptr) return {};
  std::vector<WGPUAdapter> handles(wgpuInstanceEnumerateAdapters(instance, nullptr, nullptr));
  if (!handles.empty()) wgpuInstanceEnumerateAdapters(instance, nullptr, handles.data());
  std::vector<Adapter> adapters(twins.size());
  for (WGPUAdapter handle : handles) {
    const std::shared_ptr<WGPUAdapterImpl> owned(handle, wgpuAdapterRelease);
    WGPUAdapterInfo facts = {.adapterType = WGPUAdapterType_Unknown};
    wgpuAdapterGetInfo(handle, &facts);
    // Both lists have the cards of one model in the driver's order.
    for (size_t i = 0; i < twins.size(); ++i) {
      if (adapters[i].handle != nullptr || twins[i].model != Text(facts.device)) continue;
      adapters[i] = {owned, Describe(handle, facts, twins[i]), twins[i].uuid};
      break;
    }
    wgpuAdapterInfoFreeMembers(facts);
  }
  std::erase_if(adapters, [](const Adapter& adapter) { return adapter.handle == nullptr; });
  return adapters;
}

}  // namespace

void LoadBundledDriver() { BundledInstance(); }

std::vector<Adapter> FindAdapters(ListVulkan list_vulkan) {
  std::vector<Adapter> adapters = ListAdapters(CreateInstance().get(), list_vulkan(""));
  const auto software =
      std::ranges::stable_partition(adapters, [](const Adapter& one) { return one.info.gpu; });
  if (software.begin() == adapters.begin() && BundledInstance() != nullptr) {
    const auto bundled =
        ListAdapters(BundledInstance(), list_vulkan(BundledFile("libvulkan_lvp.so")));
    adapters.insert(adapters.begin(), bundled.begin(), bundled.end());
  }
  return adapters;
}

}  // namespace kiln::backend::webgpu
