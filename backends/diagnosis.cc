#include "backends/diagnosis.h"

#include <glob.h>
#include <sys/stat.h>

#include <algorithm>
#include <array>
#include <cstdlib>
#include <string_view>
#include <system_error>

#include "absl/strings/match.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_split.h"

namespace kiln::backend {
namespace {

namespace fs = std::filesystem;
using Need = Diagnosis::Need;

struct MesaDriver {
  std::string_view gpu;
  std::string_view vendor;
  // How the name of its manifest begins.
  std::string_view manifest;
  const char* library;
};

constexpr auto kMesaDrivers = std::to_array<MesaDriver>({
    {"an AMD GPU", "0x1002", "radeon_icd", "libvulkan_radeon.so"},
    {"an Intel GPU", "0x8086", "intel_icd", "libvulkan_intel.so"},
});

// How a loader finds the manifests of drivers.
struct ManifestSearch {
  std::string_view loader;
  // The first of these that is set lists all that are read. Else it reads `folder` under each of
  // kSystemFolders.
  std::array<const char*, 2> variables;
  std::string_view folder;
};

constexpr ManifestSearch kVulkanSearch = {
    "Vulkan", {"VK_DRIVER_FILES", "VK_ICD_FILENAMES"}, "vulkan/icd.d"};
constexpr ManifestSearch kEglSearch = {
    "EGL", {"__EGL_VENDOR_LIBRARY_FILENAMES", "__EGL_VENDOR_LIBRARY_DIRS"}, "glvnd/egl_vendor.d"};
constexpr std::array kSystemFolders = {"etc", "usr/local/share", "usr/share"};

std::vector<fs::path> Glob(const fs::path& pattern) {
  glob_t found{};
  glob(pattern.c_str(), 0, nullptr, &found);  // NOLINT(concurrency-mt-unsafe): no GLOB_TILDE.
  std::vector<fs::path> paths(found.gl_pathv, found.gl_pathv + found.gl_pathc);
  globfree(&found);
  return paths;
}

std::string Variable(const char* name) {
  const char* value = std::getenv(name);  // NOLINT(concurrency-mt-unsafe): at start-up.
  return value == nullptr ? "" : value;
}

// The path as the machine's user knows it.
std::string Shown(const Machine& machine, const fs::path& path) {
  return "/" / path.lexically_relative(machine.root);
}

// The kernel's driver of each such display controller, which is empty if it has none.
std::vector<std::string> KernelDrivers(const Machine& machine, std::string_view vendor) {
  std::vector<std::string> drivers;
  for (const fs::path& device : Glob(machine.root / "sys/bus/pci/devices/*")) {
    if (FirstWord(device / "vendor") != vendor) continue;
    if (!FirstWord(device / "class").starts_with("0x03")) continue;
    std::error_code unbound;
    const std::string driver = fs::read_symlink(device / "driver", unbound).filename();
    if (driver != "vfio-pci") drivers.push_back(driver);
  }
  return drivers;
}

// One of the device nodes that match must be there, and open to this process.
Need NodeNeed(const Machine& machine, std::string_view pattern, std::string_view remedy) {
  const std::vector<fs::path> nodes = Glob(machine.root / pattern);
  if (nodes.empty()) {
    return {"a device node", absl::StrCat("/", pattern, " is missing: ", remedy)};
  }
  if (const auto open = std::ranges::find_if(nodes, machine.may_open); open != nodes.end()) {
    return {absl::StrCat("permission to use ", Shown(machine, *open))};
  }
  struct stat status = {};
  stat(nodes[0].c_str(), &status);
  return {"permission", absl::StrCat("this process may not open ", Shown(machine, nodes[0]),
                                     ": add its user to the node's group (", status.st_gid,
                                     "), and allow the device in its unit or container")};
}

Need LibraryNeed(const Machine& machine, const char* library, std::string_view remedy) {
  const std::string error = machine.load_error(library);
  Need need = {absl::StrCat("the library ", library)};
  if (absl::StartsWith(error, library)) {
    need.problem = absl::StrCat(library, " is missing: ", remedy);
  } else if (!error.empty()) {
    need.problem =
        absl::StrCat(library, ", or a library that it needs, does not load (", error, ")");
  }
  return need;
}

// A manifest whose name holds `word` must be where the loader looks.
Need ManifestNeed(const Machine& machine, const ManifestSearch& search, std::string_view word,
                  std::string_view remedy) {
  const std::string name = absl::StrCat(search.loader, "'s driver file");
  const std::string file = absl::StrCat("*", word, "*.json");
  const auto* const set =
      std::ranges::find_if(search.variables, [](const char* v) { return !Variable(v).empty(); });
  if (set != search.variables.end()) {
    const std::string list = Variable(*set);
    for (const std::string_view entry : absl::StrSplit(list, ':')) {
      std::error_code absent;
      if (!Glob(fs::path(entry) / file).empty() ||
          (absl::StrContains(entry, word) && fs::is_regular_file(entry, absent))) {
        return {absl::StrCat(name, ", in ", entry)};
      }
    }
    return {name, absl::StrCat(*set, " is ", list, ", which leads to no ", file,
                               ": correct or unset it")};
  }
  for (const char* system : kSystemFolders) {
    const std::vector<fs::path> found = Glob(machine.root / system / search.folder / file);
    if (!found.empty()) return {absl::StrCat(name, ", ", Shown(machine, found[0]))};
  }
  // Google's Kubernetes Engine, for one, mounts the driver there.
  const std::vector<fs::path> aside =
      Glob(machine.root / "usr/local/nvidia/share" / search.folder / file);
  if (!aside.empty()) {
    return {name, absl::StrCat(name, " is in an unusual place: set ", search.variables[0], "=",
                               Shown(machine, aside[0]))};
  }
  return {name, absl::StrCat("there is no ", file, " in /usr/share/", search.folder, " or /etc/",
                             search.folder, ": ", remedy)};
}

// The container toolkit mounts the graphics libraries and their manifests only if asked.
std::string NvidiaGraphicsRemedy() {
  const std::string capabilities = Variable("NVIDIA_DRIVER_CAPABILITIES");
  if (!capabilities.empty() && capabilities != "all" &&
      !absl::StrContains(capabilities, "graphics")) {
    return absl::StrCat("add `graphics` to the container's NVIDIA_DRIVER_CAPABILITIES, which is ",
                        capabilities);
  }
  return "install NVIDIA's graphics libraries, or in a container add `graphics` to "
         "NVIDIA_DRIVER_CAPABILITIES";
}

// An upgrade replaces the libraries at once, and the kernel's module only at the next boot.
Need VersionNeed(const Machine& machine, const std::string& version) {
  const std::string core = "libnvidia-glcore.so." + version;
  return {"libraries of the kernel driver's version, " + version,
          machine.load_error(core.c_str()).empty()
              ? ""
              : absl::StrCat("the kernel runs driver ", version,
                             ", and its libraries are of another: reboot after an upgrade")};
}

}  // namespace

std::string Diagnosis::Summary() const {
  const auto unmet = std::ranges::find_if(needs, [](const Need& n) { return !n.problem.empty(); });
  return absl::StrCat(gpu, " is present but unusable",
                      unmet == needs.end() ? "" : ", most likely because " + unmet->problem);
}

std::optional<Diagnosis> DiagnoseNvidia(const Machine& machine) {
  const std::vector<std::string> drivers = KernelDrivers(machine, "0x10de");
  if (drivers.empty() && Glob(machine.root / "dev/nvidiactl").empty()) return std::nullopt;
  const std::string_view no_node =
      std::ranges::count(drivers, "nouveau") > 0
          ? "the kernel drives the card with nouveau; install NVIDIA's driver"
          : "load NVIDIA's kernel driver and run nvidia-smi once, or give the container the GPU";
  // /proc shows only instances, and there are none after a boot.
  const bool mig = !Glob(machine.root / "proc/driver/nvidia/capabilities/gpu*/mig/gi*").empty() ||
                   machine.reports_mig();
  const std::string no_graphics = NvidiaGraphicsRemedy();
  std::vector<Need> needs = {NodeNeed(machine, "dev/nvidiactl", no_node),
                             NodeNeed(machine, "dev/nvidia[0-9]*", no_node),
                             {"MIG mode off", mig ? "it is in MIG mode, which has no Vulkan" : ""},
                             LibraryNeed(machine, "libGLX_nvidia.so.0", no_graphics)};
  const std::string version = FirstWord(machine.root / "sys/module/nvidia/version");
  if (needs.back().problem.empty() && !version.empty()) {
    needs.push_back(VersionNeed(machine, version));
  }
  needs.push_back(LibraryNeed(machine, "libEGL.so.1", "install libegl1 or libglvnd-egl"));
  needs.push_back(ManifestNeed(machine, kVulkanSearch, "nvidia", no_graphics));
  needs.push_back(ManifestNeed(machine, kEglSearch, "nvidia", no_graphics));
  return Diagnosis{"an NVIDIA card", std::move(needs)};
}

std::vector<Diagnosis> DiagnoseMesa(const Machine& machine) {
  constexpr std::string_view kInstall = "install Mesa's Vulkan drivers (mesa-vulkan-drivers)";
  std::vector<Diagnosis> found;
  for (const MesaDriver& driver : kMesaDrivers) {
    if (KernelDrivers(machine, driver.vendor).empty()) continue;
    found.push_back({std::string(driver.gpu),
                     {NodeNeed(machine, "dev/dri/renderD*",
                               "load the GPU's kernel driver, or give the container /dev/dri"),
                      LibraryNeed(machine, driver.library, kInstall),
                      ManifestNeed(machine, kVulkanSearch, driver.manifest, kInstall)}});
  }
  return found;
}

}  // namespace kiln::backend
