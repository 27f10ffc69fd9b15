// The client's calls that look at the daemon and keep a workspace in order.

#include "client/src/connection.h"
#include "client/src/pipeline.h"
#include "client/src/state.h"
#include "client/src/wire.h"
#include "kiln/client.h"

namespace kiln {

std::vector<ListedArray> Client::List(const CallOptions& options) const {
  const v1::ListArraysResponse response = connection_->ListArrays({options.timeout, options.stop});
  std::vector<ListedArray> arrays;
  arrays.reserve(response.arrays_size());
  for (const v1::ArrayInfo& info : response.arrays()) {
    arrays.push_back({AnyArray(std::make_shared<internal::ArrayState>(
                          connection_, info.name(), internal::FromWire(info.dtype()),
                          internal::FromWire(info.shape()))),
                      info.incomplete()});
  }
  return arrays;
}

void Client::Remove(std::string_view name, const CallOptions& options) const {
  const internal::Limits limits(options.timeout, options.stop);
  v1::DeleteArrayRequest request;
  request.set_name(internal::WireText(name));
  connection_->pipeline().Settle(request.name(), internal::Use::kReplace, limits);
  connection_->DeleteArray(request, limits);
}

void Client::CloseWorkspace(const CallOptions& options) const {
  connection_->CloseWorkspace({options.timeout, options.stop});
}

Activity Client::GetActivity(const CallOptions& options) const {
  const v1::GetActivityResponse response =
      connection_->GetActivity({options.timeout, options.stop});
  Activity activity{.tenant = response.tenant(), .run_count = response.run_count()};
  for (const v1::DeviceLoad& device : response.devices()) {
    activity.devices.push_back({device.name(), device.model(), device.healthy(),
                                device.busy_percent(), device.memory_used_bytes(),
                                device.memory_capacity_bytes()});
  }
  for (const v1::WorkspaceUsage& each : response.workspaces()) {
    activity.workspaces.push_back({each.name(), each.device(), each.arrays(), each.bytes(),
                                   each.calls(), each.lease_left_seconds(), each.lost()});
  }
  for (const v1::ActiveRun& run : response.runs()) {
    activity.runs.push_back({run.id(), run.workspace(), run.entry(), run.device(),
                             run.age_seconds(), run.launches(), run.device_seconds()});
  }
  for (const v1::KernelUsage& kernel : response.kernels()) {
    activity.kernels.push_back(
        {kernel.name(), kernel.device(), kernel.launches(), kernel.device_seconds()});
  }
  return activity;
}

}  // namespace kiln
