#include "backends/discover.h"

#include <algorithm>
#include <utility>

#include "absl/log/log.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "backends/host.h"
#include "backends/vulkan/capabilities.h"
#include "backends/vulkan/device.h"
#include "backends/vulkan/instance.h"
#include "common/status.h"

namespace kiln::backend {
namespace {

struct Candidate {
  std::shared_ptr<vulkan::Instance> instance;
  vulkan::Capabilities capabilities;
};

bool SameDevice(const DeviceInfo& a, const DeviceInfo& b) {
  return a.uuid == b.uuid && a.model == b.model;
}

class Search {
 public:
  explicit Search(const DiscoverOptions& options) : options_(options) {}

  absl::StatusOr<Discovery> Run() && {
    KILN_ASSIGN_OR_RETURN(const std::vector<Candidate> installed, List(""));
    for (const Candidate& candidate : installed) {
      if (candidate.capabilities.info.gpu) Open(candidate);
    }
    const bool gpu = !found_.devices.empty();
    if (std::ranges::none_of(installed, [](const Candidate& candidate) {
          return candidate.capabilities.vendor_id == vulkan::kNvidiaVendorId;
        })) {
      if (std::string cause = DiagnoseNvidia(); !cause.empty()) {
        reasons_.insert(reasons_.begin(), std::move(cause));
      }
    }
    if (const auto lavapipe = BundledFile("libvulkan_lvp.so"); !gpu && !lavapipe.empty()) {
      KILN_ASSIGN_OR_RETURN(const std::vector<Candidate> bundled, List(lavapipe));
      for (const Candidate& candidate : bundled) Open(candidate);
    }
    for (const Candidate& candidate : installed) {
      if (!candidate.capabilities.info.gpu) Open(candidate);
    }

    const std::string why =
        reasons_.empty() ? "no Vulkan driver offers one" : absl::StrJoin(reasons_, "; ");
    if (found_.devices.empty()) {
      return absl::FailedPreconditionError(absl::StrCat(
          "no usable device: ", why,
          ". Install the GPU's Vulkan driver, or Mesa's lavapipe to run on the CPU, or name a "
          "driver's manifest in VK_DRIVER_FILES"));
    }
    if (!gpu) found_.note = absl::StrCat("no usable GPU: ", why);
    LOG_IF(WARNING, gpu && !reasons_.empty()) << why;
    found_.reopen = [options = options_](const DeviceInfo& lost) {
      return Search(options).Reopen(lost);
    };
    return std::move(found_);
  }

  // On a new instance, as Vulkan allows a loss to take the physical device with it.
  absl::StatusOr<std::unique_ptr<Device>> Reopen(const DeviceInfo& lost) && {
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
    const DeviceInfo& info = candidate.capabilities.info;
    // Two manifests, or a manifest and the bundled driver, can lead to one device.
    if (std::ranges::any_of(found_.devices,
                            [&](const auto& device) { return SameDevice(device->info(), info); })) {
      return;
    }
    auto device = vulkan::OpenDevice(candidate.instance, candidate.capabilities,
                                     absl::StrCat("vulkan:", found_.devices.size()), options_);
    if (device.ok()) {
      found_.devices.push_back(*std::move(device));
    } else {
      reasons_.push_back(absl::StrCat(info.model, " was skipped: ", device.status().message()));
    }
  }

  const DiscoverOptions& options_;
  Discovery found_;
  std::vector<std::string> reasons_;
};

}  // namespace

absl::StatusOr<Discovery> Discover(const DiscoverOptions& options) { return Search(options).Run(); }

}  // namespace kiln::backend
