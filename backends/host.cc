#include "backends/host.h"

#include <dlfcn.h>
#include <sched.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <fstream>
#include <system_error>
#include <vector>

#include "absl/strings/numbers.h"
#include "absl/strings/str_split.h"
#include "backends/call_library.h"

namespace kiln::backend {
namespace {

namespace fs = std::filesystem;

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

std::string FirstWord(const fs::path& file) {
  std::string word;
  std::ifstream(file) >> word;
  return word;
}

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

bool MayOpen(const fs::path& node) { return access(node.c_str(), R_OK | W_OK) == 0; }

bool NvmlReportsMig() {
  void* const nvml = dlopen("libnvidia-ml.so.1", RTLD_NOW);
  if (nvml == nullptr || !CallLibrary(nvml, "nvmlInit_v2").ok()) return false;
  unsigned count = 0;
  CallLibrary(nvml, "nvmlDeviceGetCount_v2", &count).IgnoreError();
  bool mig = false;
  for (unsigned i = 0; i < count && !mig; ++i) {
    void* card = nullptr;
    unsigned current = 0;
    unsigned pending = 0;
    // A card that has no such mode gives an error.
    mig = CallLibrary(nvml, "nvmlDeviceGetHandleByIndex_v2", i, &card).ok() &&
          CallLibrary(nvml, "nvmlDeviceGetMigMode", card, &current, &pending).ok() && current != 0;
  }
  CallLibrary(nvml, "nvmlShutdown").IgnoreError();
  return mig;
}

}  // namespace kiln::backend
