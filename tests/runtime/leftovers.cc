#include "tests/runtime/leftovers.h"

#include <thread>

#include "absl/strings/str_cat.h"

namespace kiln::daemon {
namespace {

std::string FindLeftover(Runtime& runtime) {
  for (Tenant* tenant : runtime.tenants().List()) {
    for (const Allowance& quota : tenant->quotas()) {
      const int64_t used = quota.used();
      if (used == 0 || &quota == &tenant->quota(Quota::kModules)) continue;
      return absl::StrCat(tenant->name(), " still has ", used, " of ", quota.info().key);
    }
  }
  for (const Scheduler* device : runtime.devices().List()) {
    const int64_t used = device->device().memory_in_use();
    if (used != 0) return absl::StrCat(device->info().name, " still holds ", used, " bytes");
  }
  return runtime.active_runs().List(nullptr, 1).count == 0 ? "" : "a run is still listed";
}

}  // namespace

std::string AwaitLeftovers(Runtime& runtime) {
  // A compile goes on after its call has been cancelled.
  const Clock::time_point end = Clock::now() + std::chrono::minutes(1);
  while (true) {
    std::string leftover = FindLeftover(runtime);
    if (leftover.empty() || Clock::now() > end) return leftover;
    std::this_thread::sleep_for(std::chrono::milliseconds(1));
  }
}

}  // namespace kiln::daemon
