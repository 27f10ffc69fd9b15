#include <algorithm>
#include <cmath>
#include <functional>
#include <utility>

#include "daemon/runtime/calls.h"

namespace kiln::daemon {

Task<> GetActivity(Call& call, v1::GetActivityRequest& /*request*/,
                   v1::GetActivityResponse& response) {
  constexpr size_t kMostRuns = 1000;
  Runtime& runtime = call.runtime;
  const Tenant& tenant = call.job.owner();
  response.set_tenant(tenant.name());
  for (Scheduler* scheduler : runtime.devices().List()) {
    v1::DeviceLoad& device = *response.add_devices();
    device.set_name(scheduler->info().name);
    device.set_model(Abridge(scheduler->info().model, 256));
    device.set_healthy(scheduler->healthy());
    // It is all tenants' load, so it is kept too coarse to time a launch of theirs by.
    device.set_busy_percent(std::lround(100 * scheduler->RecentLoad()));
    device.set_memory_used_bytes(scheduler->device().memory_in_use());
    device.set_memory_capacity_bytes(scheduler->info().memory_bytes);
  }
  for (v1::WorkspaceUsage& workspace : runtime.workspaces().Describe(&tenant)) {
    *response.add_workspaces() = std::move(workspace);
  }
  ActiveRuns::Listing listing = runtime.active_runs().List(&tenant, kMostRuns);
  response.set_run_count(listing.count);
  for (v1::ActiveRun& run : listing.runs) *response.add_runs() = std::move(run);
  std::vector<KernelTotal> kernels = runtime.metrics().KernelTotals(tenant.name());
  std::ranges::sort(kernels, std::greater(), &KernelTotal::seconds);
  for (const KernelTotal& total : kernels) {
    v1::KernelUsage& kernel = *response.add_kernels();
    kernel.set_name(total.kernel);
    kernel.set_device(total.device);
    kernel.set_launches(total.launches);
    kernel.set_device_seconds(total.seconds);
  }
  co_return absl::OkStatus();
}

}  // namespace kiln::daemon
