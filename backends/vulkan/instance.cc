#include "backends/vulkan/instance.h"

#include <dlfcn.h>

#include <algorithm>
#include <array>
#include <cstdio>
#include <cstdlib>
#include <string_view>

#include "absl/strings/match.h"
#include "absl/strings/str_cat.h"
#include "backends/host.h"
#include "backends/vulkan/api.h"
#include "common/status.h"

namespace kiln::backend::vulkan {
namespace {

constexpr const char* kValidationLayer = "VK_LAYER_KHRONOS_validation";

VkBool32 AbortOnMessage(VkDebugUtilsMessageSeverityFlagBitsEXT /*severity*/,
                        VkDebugUtilsMessageTypeFlagsEXT /*type*/,
                        const VkDebugUtilsMessengerCallbackDataEXT* data, void* /*user*/) {
  std::fprintf(stderr, "Vulkan validation failed: %s: %s\n",
               data->pMessageIdName ? data->pMessageIdName : "", data->pMessage);
  std::abort();
}

VkBool32 KeepLoaderError(VkDebugUtilsMessageSeverityFlagBitsEXT /*severity*/,
                         VkDebugUtilsMessageTypeFlagsEXT /*type*/,
                         const VkDebugUtilsMessengerCallbackDataEXT* data, void* user) {
  auto& errors = *static_cast<std::vector<std::string>*>(user);
  // An image has NVIDIA's driver file whatever the host. Where there is a card, the diagnosis says
  // what its driver lacks.
  if (absl::StrContains(data->pMessage, "libGLX_nvidia.so.0: cannot open") ||
      absl::StrContains(data->pMessage, "ICD JSON libGLX_nvidia.so.0")) {
    return VK_FALSE;
  }
  // The loader also reports having no driver at all, which explains nothing.
  if (absl::StrContains(data->pMessage, ".so") || absl::StrContains(data->pMessage, ".json")) {
    errors.push_back(absl::StrCat("Vulkan's loader says: ", data->pMessage));
  }
  return VK_FALSE;
}

absl::Status FindValidationLayer() {
  // Unlike a driver, a layer can be pointed out to the loader only through the environment.
  if (const auto layers = BundledFile("layers"); !layers.empty()) {
    setenv("VK_ADD_LAYER_PATH", layers.c_str(), 0);  // NOLINT(concurrency-mt-unsafe): at start-up.
  }
  for (const auto& layer : Enumerate(VkLayerProperties{}, vkEnumerateInstanceLayerProperties)) {
    if (std::string_view(layer.layerName) == kValidationLayer) return absl::OkStatus();
  }
  return absl::FailedPreconditionError(absl::StrCat(
      "validation needs ", kValidationLayer,
      ": install Vulkan's validation layers, or name their folder in VK_ADD_LAYER_PATH"));
}

}  // namespace

absl::StatusOr<std::shared_ptr<Instance>> Instance::Create(const std::filesystem::path& driver,
                                                           bool validate) {
  auto instance = std::make_shared<Instance>();
  const VkApplicationInfo application{.sType = VK_STRUCTURE_TYPE_APPLICATION_INFO,
                                      .pApplicationName = "Kiln",
                                      .apiVersion = VK_API_VERSION_1_3};
  VkInstanceCreateInfo info{.sType = VK_STRUCTURE_TYPE_INSTANCE_CREATE_INFO,
                            .pApplicationInfo = &application};
  std::vector<const char*> extensions = {VK_EXT_DEBUG_UTILS_EXTENSION_NAME};

  VkDebugUtilsMessengerCreateInfoEXT loader_errors{
      .sType = VK_STRUCTURE_TYPE_DEBUG_UTILS_MESSENGER_CREATE_INFO_EXT,
      .messageSeverity = VK_DEBUG_UTILS_MESSAGE_SEVERITY_ERROR_BIT_EXT,
      .messageType = VK_DEBUG_UTILS_MESSAGE_TYPE_GENERAL_BIT_EXT,
      .pfnUserCallback = KeepLoaderError,
      .pUserData = &instance->driver_errors_};
  Prepend(info.pNext, loader_errors);

  VkDirectDriverLoadingInfoLUNARG direct{.sType =
                                             VK_STRUCTURE_TYPE_DIRECT_DRIVER_LOADING_INFO_LUNARG};
  VkDirectDriverLoadingListLUNARG drivers{
      .sType = VK_STRUCTURE_TYPE_DIRECT_DRIVER_LOADING_LIST_LUNARG,
      .mode = VK_DIRECT_DRIVER_LOADING_MODE_EXCLUSIVE_LUNARG,
      .driverCount = 1,
      .pDrivers = &direct};
  if (!driver.empty()) {
    // It stays loaded for good: LLVM, which lavapipe brings, leaves exit handlers behind.
    void* library = dlopen(driver.c_str(), RTLD_NOW);
    if (library == nullptr) {
      instance->driver_errors_.push_back(LibraryError(driver.c_str()));
      return instance;
    }
    direct.pfnGetInstanceProcAddr = reinterpret_cast<PFN_vkGetInstanceProcAddrLUNARG>(
        dlsym(library, "vk_icdGetInstanceProcAddr"));
    extensions.push_back(VK_LUNARG_DIRECT_DRIVER_LOADING_EXTENSION_NAME);
    Prepend(info.pNext, drivers);
  }

  VkDebugUtilsMessengerCreateInfoEXT messenger{
      .sType = VK_STRUCTURE_TYPE_DEBUG_UTILS_MESSENGER_CREATE_INFO_EXT,
      .messageSeverity = VK_DEBUG_UTILS_MESSAGE_SEVERITY_WARNING_BIT_EXT |
                         VK_DEBUG_UTILS_MESSAGE_SEVERITY_ERROR_BIT_EXT,
      .messageType = VK_DEBUG_UTILS_MESSAGE_TYPE_VALIDATION_BIT_EXT |
                     VK_DEBUG_UTILS_MESSAGE_TYPE_PERFORMANCE_BIT_EXT,
      .pfnUserCallback = AbortOnMessage};
  const VkBool32 on = VK_TRUE;
  const VkBool32 off = VK_FALSE;
  const std::array reports = {"error", "warn", "perf"};
  const auto values = std::to_array<VkLayerSettingEXT>({
      {kValidationLayer, "validate_sync", VK_LAYER_SETTING_TYPE_BOOL32_EXT, 1, &on},
      {kValidationLayer, "check_shaders_caching", VK_LAYER_SETTING_TYPE_BOOL32_EXT, 1, &off},
      {kValidationLayer, "report_flags", VK_LAYER_SETTING_TYPE_STRING_EXT, reports.size(),
       static_cast<const void*>(reports.data())},
  });
  VkLayerSettingsCreateInfoEXT settings{.sType = VK_STRUCTURE_TYPE_LAYER_SETTINGS_CREATE_INFO_EXT,
                                        .settingCount = values.size(),
                                        .pSettings = values.data()};
  if (validate) {
    KILN_RETURN_IF_ERROR(FindValidationLayer());
    info.enabledLayerCount = 1;
    info.ppEnabledLayerNames = &kValidationLayer;
    extensions.push_back(VK_EXT_LAYER_SETTINGS_EXTENSION_NAME);
    Prepend(info.pNext, settings);
    Prepend(info.pNext, messenger);
  }

  info.enabledExtensionCount = extensions.size();
  info.ppEnabledExtensionNames = extensions.data();
  VkInstance handle = VK_NULL_HANDLE;
  const VkResult result = vkCreateInstance(&info, nullptr, &handle);
  if (result == VK_ERROR_INCOMPATIBLE_DRIVER) return instance;
  if (result == VK_ERROR_LAYER_NOT_PRESENT) {
    return absl::FailedPreconditionError(absl::StrCat(kValidationLayer, " does not load"));
  }
  if (result != VK_SUCCESS) {
    instance->driver_errors_.emplace_back(Check(result, "start Vulkan").message());
    return instance;
  }
  instance->handle_ = handle;
  if (validate) {
    // The one in the chain covers only the instance's creation and destruction.
    messenger.pNext = nullptr;
    const auto create = reinterpret_cast<PFN_vkCreateDebugUtilsMessengerEXT>(
        vkGetInstanceProcAddr(handle, "vkCreateDebugUtilsMessengerEXT"));
    KILN_RETURN_IF_ERROR(
        Check(create(handle, &messenger, nullptr, &instance->messenger_), "start validation"));
  }
  return instance;
}

Instance::~Instance() {
  if (messenger_ != VK_NULL_HANDLE) {
    reinterpret_cast<PFN_vkDestroyDebugUtilsMessengerEXT>(vkGetInstanceProcAddr(
        handle_, "vkDestroyDebugUtilsMessengerEXT"))(handle_, messenger_, nullptr);
  }
  vkDestroyInstance(handle_, nullptr);
}

std::vector<VkPhysicalDevice> Instance::devices() const {
  if (handle_ == VK_NULL_HANDLE) return {};
  return Enumerate(VkPhysicalDevice{}, vkEnumeratePhysicalDevices, handle_);
}

}  // namespace kiln::backend::vulkan
