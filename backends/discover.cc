#include "backends/discover.h"

#include <algorithm>
#include <iterator>
#include <utility>

#include "absl/log/log.h"
#include "absl/strings/match.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "backends/cpu/device.h"
#include "backends/host.h"
#include "backends/vulkan/capabilities.h"
#include "backends/vulkan/device.h"
#include "backends/vulkan/instance.h"
#include "backends/webgpu/device.h"
#include "common/status.h"
#include "kiln/options.h"

namespace kiln::backend {
namespace {

struct Candidate {
  std::shared_ptr<vulkan::Instance> instance;
  vulkan::Capabilities capabilities;
};

bool SameDevice(const DeviceInfo& a, const DeviceInfo& b) {
  return a.uuid == b.uuid && a.model == b.model;
}

bool IsCalled(const DeviceInfo& info, std::string_view name) {
  return name == info.name || absl::EqualsIgnoreCase(name, info.uuid);
}

class Search {
 public:
  explicit Search(const DiscoverOptions& options) : options_(options) {}

  void Prepare() const {
#if KILN_WEBGPU
    if (MayWantWebGpu()) webgpu::LoadBundledDriver();
#endif
  }

  absl::StatusOr<Discovery> Run() && {
    Prepare();
    FindCpu();
    if (MayWant("vulkan:")) KILN_RETURN_IF_ERROR(FindVulkan());
    if (MayWantWebGpu()) KILN_RETURN_IF_ERROR(FindWebGpu());
    KILN_RETURN_IF_ERROR(options_.devices.empty() ? ArrangeAll() : ArrangeAsNamed());
    found_.reopen = [options = options_](const DeviceInfo& lost) {
      return Search(options).Reopen(lost);
    };
    return std::move(found_);
  }

  // On a new instance, as Vulkan allows a loss to take the physical device with it.
  absl::StatusOr<std::unique_ptr<Device>> Reopen(const DeviceInfo& lost) && {
#if KILN_CPU
    if (lost.target.language == ir::Language::kLlvm) return cpu::OpenDevice(lost);
#endif
#if KILN_WEBGPU
    if (lost.target.language == ir::Language::kWgsl) {
      for (webgpu::Adapter& adapter : ListAdapters()) {
        if (!SameDevice(adapter.info, lost)) continue;
        adapter.info.memory_bytes = lost.memory_bytes;
        return webgpu::OpenDevice(adapter, lost.name, options_);
      }
      return absl::UnavailableError("wgpu does not offer it now");
    }
#endif
    std::vector<std::filesystem::path> drivers = {""};
    if (auto lavapipe = BundledFile("libvulkan_lvp.so"); !lost.gpu && !lavapipe.empty()) {
      drivers.insert(drivers.begin(), std::move(lavapipe));
    }
    for (const std::filesystem::path& driver : drivers) {
      KILN_ASSIGN_OR_RETURN(std::vector<Candidate> candidates, List(driver));
      for (Candidate& candidate : candidates) {
        DeviceInfo& info = candidate.capabilities.info;
        if (!SameDevice(info, lost)) continue;
        // The lost one may still hold memory.
        info.memory_bytes = lost.memory_bytes;
        return vulkan::OpenDevice(candidate.instance, candidate.capabilities, lost.name, options_);
      }
    }
    reasons_.insert(reasons_.begin(), "no Vulkan driver offers it now");
    return absl::UnavailableError(absl::StrJoin(reasons_, "; "));
  }

 private:
  // Whether a device that is wanted may have a name that starts so. Any may have a given UUID.
  bool MayWant(std::string_view prefix) const {
    return options_.devices.empty() ||
           std::ranges::any_of(options_.devices, [&](const std::string& name) {
             return name.starts_with(prefix) ||
                    (!IsOpen(name) && name != "cpu" && !absl::StrContains(name, ':'));
           });
  }

  bool MayWantWebGpu() const {
    return options_.devices.empty() ? options_.webgpu : MayWant("webgpu:");
  }

  bool IsOpen(std::string_view name) const {
    return std::ranges::any_of(found_.devices,
                               [&](const auto& device) { return IsCalled(device->info(), name); });
  }

  // Opens the device if it is wanted. False if that fails.
  bool Offer(const DeviceInfo& info,
             absl::FunctionRef<absl::StatusOr<std::unique_ptr<Device>>()> open) {
    const auto names_it = [&](const std::string& name) { return IsCalled(info, name); };
    if (options_.devices.empty() || std::ranges::any_of(options_.devices, names_it)) {
      absl::StatusOr<std::unique_ptr<Device>> device = open();
      if (!device.ok()) {
        reasons_.push_back(absl::StrCat(info.model, " was skipped: ", device.status().message()));
        return false;
      }
      found_.devices.push_back(*std::move(device));
    }
    return true;
  }

  void FindCpu() {
#if KILN_CPU
    const DeviceInfo info = cpu::Describe(options_);
    Offer(info, [&] { return cpu::OpenDevice(info); });
#endif
  }

  absl::Status FindVulkan() {
    KILN_ASSIGN_OR_RETURN(const std::vector<Candidate> installed, List(""));
    bool nvidia = false;
    for (const Candidate& candidate : installed) {
      if (!candidate.capabilities.info.gpu) continue;
      const size_t before = vulkan_.size();
      Open(candidate);
      nvidia |=
          vulkan_.size() > before && candidate.capabilities.vendor_id == vulkan::kNvidiaVendorId;
    }
    const bool gpu = !vulkan_.empty();
    Diagnose(gpu, nvidia);
    if (const auto lavapipe = BundledFile("libvulkan_lvp.so"); !gpu && !lavapipe.empty()) {
      KILN_ASSIGN_OR_RETURN(const std::vector<Candidate> bundled, List(lavapipe));
      for (const Candidate& candidate : bundled) Open(candidate);
    }
    for (const Candidate& candidate : installed) {
      if (!candidate.capabilities.info.gpu) Open(candidate);
    }
    return absl::OkStatus();
  }

  // The arguments say whether any GPU, and any of NVIDIA's, can be used.
  void Diagnose(bool gpu, bool nvidia) {
    if (auto card = nvidia ? std::nullopt : DiagnoseNvidia()) {
      found_.unusable.push_back(*std::move(card));
    }
    if (!gpu) std::ranges::move(DiagnoseMesa(), std::back_inserter(found_.unusable));
    std::ranges::transform(found_.unusable, std::inserter(reasons_, reasons_.begin()),
                           &Diagnosis::Summary);
  }

#if KILN_WEBGPU
  absl::Status FindWebGpu() {
    // What is wrong with these devices does not explain a missing GPU.
    std::vector<std::string> earlier = std::exchange(reasons_, {});
    std::vector<DeviceInfo> numbered;
    for (const webgpu::Adapter& adapter : ListAdapters()) {
      if (std::ranges::any_of(numbered,
                              [&](const auto& other) { return SameDevice(other, adapter.info); })) {
        continue;
      }
      DeviceInfo info = adapter.info;
      info.name = absl::StrCat("webgpu:", numbered.size());
      if (Offer(info, [&] { return webgpu::OpenDevice(adapter, info.name, options_); })) {
        numbered.push_back(std::move(info));
      }
    }
    if (numbered.empty()) reasons_.emplace_back("wgpu has no usable device");
    if (options_.devices.empty()) {
      LOG_IF(WARNING, !reasons_.empty()) << "--webgpu: " << absl::StrJoin(reasons_, "; ");
      reasons_.clear();
    }
    reasons_.insert(reasons_.begin(), earlier.begin(), earlier.end());
    return absl::OkStatus();
  }

  std::vector<webgpu::Adapter> ListAdapters() const {
    return webgpu::FindAdapters([&](const std::filesystem::path& driver) {
      std::vector<DeviceInfo> devices;
      if (const auto candidates = Search(options_).List(driver); candidates.ok()) {
        for (const Candidate& candidate : *candidates)
          devices.push_back(candidate.capabilities.info);
      }
      return devices;
    });
  }
#else
  absl::Status FindWebGpu() {
    reasons_.emplace_back("this kilnd was built without the webgpu devices (KILN_WEBGPU=OFF)");
    if (!options_.webgpu) return absl::OkStatus();
    return absl::FailedPreconditionError(absl::StrCat("--webgpu: ", reasons_.back()));
  }
#endif

  absl::Status ArrangeAll() {
    const std::string why =
        reasons_.empty() ? "no Vulkan driver offers one" : absl::StrJoin(reasons_, "; ");
    if (found_.devices.empty()) {
      return absl::FailedPreconditionError(absl::StrCat(
          "no usable device: ", why,
          ". Install the GPU's Vulkan driver, or Mesa's lavapipe to run on the CPU, or name a "
          "driver's manifest in VK_DRIVER_FILES"));
    }
    std::ranges::stable_partition(found_.devices, [](const auto& device) {
      return device->info().gpu && device->info().target.language == ir::Language::kSpirv;
    });
    const bool gpu = found_.devices.front()->info().gpu;
    if (!gpu) found_.note = absl::StrCat("no usable GPU: ", why);
    LOG_IF(WARNING, gpu && !reasons_.empty()) << why;
    return absl::OkStatus();
  }

  absl::Status ArrangeAsNamed() {
    for (const std::string& name : options_.devices) {
      if (IsOpen(name)) continue;
      reasons_.emplace_back("without --devices, `kiln devices` lists those that there are");
      return absl::FailedPreconditionError(absl::StrCat(
          "--devices: there is no usable device \"", name, "\"; ", absl::StrJoin(reasons_, "; ")));
    }
    std::ranges::sort(found_.devices, {}, [&](const auto& device) {
      return std::ranges::find_if(options_.devices, [&](const std::string& name) {
        return IsCalled(device->info(), name);
      });
    });
    if (!found_.devices.front()->info().gpu) {
      found_.note =
          absl::StrCat("kilnd was given --devices ", absl::StrJoin(options_.devices, ","));
    }
    return absl::OkStatus();
  }

  // The devices of one driver, or of all that are installed, with discrete GPUs first.
  absl::StatusOr<std::vector<Candidate>> List(const std::filesystem::path& driver) {
    KILN_ASSIGN_OR_RETURN(const std::shared_ptr<vulkan::Instance> instance,
                          vulkan::Instance::Create(driver, options_.validate));
    for (std::string& error : instance->TakeDriverErrors()) reasons_.push_back(std::move(error));
    std::vector<Candidate> candidates;
    for (VkPhysicalDevice device : instance->devices()) {
      candidates.push_back({instance, vulkan::Inspect(instance->handle(), device)});
    }
    std::ranges::stable_sort(candidates, {}, [](const Candidate& candidate) {
      return !candidate.capabilities.discrete;
    });
    return candidates;
  }

  void Open(const Candidate& candidate) {
    DeviceInfo info = candidate.capabilities.info;
    info.name = absl::StrCat("vulkan:", vulkan_.size());
    // Two manifests, or a manifest and the bundled driver, can lead to one device.
    if (std::ranges::any_of(vulkan_, [&](const auto& other) { return SameDevice(other, info); })) {
      return;
    }
    const auto open = [&] {
      return vulkan::OpenDevice(candidate.instance, candidate.capabilities, info.name, options_);
    };
    // One that is not wanted keeps its number, so that the others have their usual names.
    if (Offer(info, open) && candidate.capabilities.missing.empty()) vulkan_.push_back(info);
  }

  const DiscoverOptions& options_;
  Discovery found_;
  // Those that have a number.
  std::vector<DeviceInfo> vulkan_;
  std::vector<std::string> reasons_;
};

}  // namespace

void PrepareToDiscover(const DiscoverOptions& options) { Search(options).Prepare(); }

absl::StatusOr<Discovery> Discover(const DiscoverOptions& options) { return Search(options).Run(); }

}  // namespace kiln::backend
