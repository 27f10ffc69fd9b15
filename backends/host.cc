#include "backends/host.h"

#include <dlfcn.h>
#include <glob.h>
#include <sched.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <fstream>
#include <system_error>
#include <vector>

#include "absl/strings/match.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_split.h"

namespace kiln::backend {
namespace {

namespace fs = std::filesystem;

std::string FirstWord(const fs::path& file) {
  std::string word;
  std::ifstream(file) >> word;
  return word;
}

std::vector<fs::path> Glob(const fs::path& pattern) {
  glob_t found{};
  glob(pattern.c_str(), 0, nullptr, &found);  // NOLINT(concurrency-mt-unsafe): no GLOB_TILDE.
  std::vector<fs::path> paths(found.gl_pathv, found.gl_pathv + found.gl_pathc);
  globfree(&found);
  return paths;
}

bool IsNvidiaCard(const fs::path& pci_device) {
  return FirstWord(pci_device / "vendor") == "0x10de" &&
         FirstWord(pci_device / "class").starts_with("0x03");
}

std::string NvidiaCause(const fs::path& root, absl::FunctionRef<std::string(const char*)> load) {
  const fs::path control = root / "dev/nvidiactl";
  if (Glob(control).empty()) {
    return "/dev/nvidiactl is missing: load NVIDIA's kernel driver, or give the container the GPU";
  }
  if (access(control.c_str(), R_OK | W_OK) != 0) return "this user may not open /dev/nvidiactl";
  if (!Glob(root / "proc/driver/nvidia/capabilities/gpu*/mig/gi*").empty()) {
    return "it is in MIG mode, which has no Vulkan";
  }
  if (const std::string error = load("libGLX_nvidia.so.0"); !error.empty()) {
    if (absl::StartsWith(error, "libGLX_nvidia")) {
      return "its Vulkan driver, libGLX_nvidia.so.0, is missing: install NVIDIA's graphics "
             "libraries, or in a container add `graphics` to NVIDIA_DRIVER_CAPABILITIES";
    }
    return absl::StrCat("its Vulkan driver needs a library that does not load (", error, ")");
  }
  if (!load("libEGL.so.1").empty()) {
    return "its Vulkan driver needs libEGL.so.1: install libegl1 or libglvnd-egl";
  }
  return "its manifests were not found: set VK_DRIVER_FILES to the path of nvidia_icd.json, and "
         "__EGL_VENDOR_LIBRARY_FILENAMES to that of 10_nvidia.json";
}

// The folders of this process's cgroups that have that controller, and of their ancestors, whose
// limits hold too. A container sees its own group at the top.
std::vector<fs::path> ControlGroups(const fs::path& root, std::string_view controller) {
  std::vector<fs::path> folders;
  std::ifstream groups(root / "proc/self/cgroup");
  for (std::string line; std::getline(groups, line);) {
    // `id:controllers:path`, with no controllers in version 2.
    const std::vector<std::string> fields = absl::StrSplit(line, absl::MaxSplits(':', 2));
    if (fields.size() != 3) continue;
    const std::vector<std::string_view> controllers = absl::StrSplit(fields[1], ',');
    if (!fields[1].empty() && std::ranges::count(controllers, controller) == 0) continue;
    for (fs::path group = fs::path(fields[2]).relative_path();; group = group.parent_path()) {
      folders.push_back(root / "sys/fs/cgroup" / fields[1] / group);
      if (group.empty()) break;
    }
  }
  return folders;
}

}  // namespace

int64_t HostMemoryBytes(const fs::path& root) {
  int64_t bytes = sysconf(_SC_PHYS_PAGES) * sysconf(_SC_PAGESIZE);
  for (const fs::path& group : ControlGroups(root, "memory")) {
    for (const char* file : {"memory.max", "memory.limit_in_bytes"}) {
      int64_t limit = 0;
      if (absl::SimpleAtoi(FirstWord(group / file), &limit)) bytes = std::min(bytes, limit);
    }
  }
  return bytes;
}

int HostProcessors(const fs::path& root) {
  // Room for the most processors that Linux can be built for.
  std::array<cpu_set_t, 8> allowed{};
  sched_getaffinity(0, sizeof(allowed), allowed.data());
  int64_t count = std::max(CPU_COUNT_S(sizeof(allowed), allowed.data()), 1);
  for (const fs::path& group : ControlGroups(root, "cpu")) {
    // With no limit, the quota is `max` or -1.
    int64_t quota = 0;
    int64_t period = 0;
    std::ifstream(group / "cpu.max") >> quota >> period;
    std::ifstream(group / "cpu.cfs_quota_us") >> quota;
    std::ifstream(group / "cpu.cfs_period_us") >> period;
    if (quota > 0 && period > 0) count = std::min(count, (quota + period - 1) / period);
  }
  return static_cast<int>(count);
}

fs::path BundledFile(const std::string& name) {
  std::error_code error;
  const fs::path program = fs::read_symlink("/proc/self/exe", error);
  if (error) return {};
  return fs::canonical(program.parent_path() / "../lib/kiln" / name, error);
}

std::string LibraryError(const char* name) {
  void* library = dlopen(name, RTLD_NOW | RTLD_NODELETE);
  if (library == nullptr) return dlerror();  // NOLINT(concurrency-mt-unsafe): per thread in glibc.
  dlclose(library);
  return "";
}

std::string DiagnoseNvidia(const fs::path& root, absl::FunctionRef<std::string(const char*)> load) {
  if (Glob(root / "dev/nvidiactl").empty() &&
      std::ranges::none_of(Glob(root / "sys/bus/pci/devices/*"), IsNvidiaCard)) {
    return "";
  }
  return absl::StrCat("an NVIDIA card is present but unusable, most likely because ",
                      NvidiaCause(root, load));
}

}  // namespace kiln::backend
