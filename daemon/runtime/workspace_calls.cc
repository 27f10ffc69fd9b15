#include <optional>

#include "daemon/runtime/array_call.h"
#include "daemon/runtime/calls.h"
#include "daemon/runtime/values.h"

namespace kiln::daemon {
namespace {

constexpr std::chrono::seconds kLongestLease = std::chrono::days(30);

absl::StatusOr<std::optional<Clock::duration>> DecodeLease(
    const v1::OpenWorkspaceRequest& request) {
  if (!request.has_lease()) return std::nullopt;
  const std::chrono::seconds seconds(request.lease().seconds());
  const std::chrono::nanoseconds rest(request.lease().nanos());
  if (seconds.count() < 0 || rest.count() < 0 || seconds > kLongestLease ||
      (seconds + rest).count() == 0) {
    return Invalid("BAD_VALUE", "a lease must be above zero and at most 30 days");
  }
  return seconds + rest;
}

Task<> Create(ArrayCall& call, const v1::CreateArrayRequest& request, v1::ArrayInfo& info) {
  KILN_CO_ASSIGN_OR_RETURN(const std::shared_ptr<Array> array,
                           co_await call.Allocate(request.dtype(), request.shape()));
  KILN_CO_RETURN_IF_ERROR(co_await call.Clear(*array));
  call.workspace().Replace(call.name(), array);
  DescribeArray(call.name(), *array, info);
  co_return absl::OkStatus();
}

Task<> Delete(ArrayCall& call) {
  KILN_CO_RETURN_IF_ERROR(call.workspace().Find(call.name()).status());
  call.workspace().Replace(call.name(), nullptr);
  co_return absl::OkStatus();
}

}  // namespace

void DescribeArray(const std::string& name, const Array& array, v1::ArrayInfo& info) {
  info.set_name(name);
  info.set_dtype(EncodeDType(array.storage().dtype));
  info.mutable_shape()->Assign(array.shape().begin(), array.shape().end());
  info.set_incomplete(array.Incomplete());
}

Task<> OpenWorkspace(Call& call, v1::OpenWorkspaceRequest& request,
                     v1::OpenWorkspaceResponse& response) {
  Workspaces& workspaces = call.runtime.workspaces();
  KILN_CO_ASSIGN_OR_RETURN(const std::optional<Clock::duration> asked, DecodeLease(request));
  KILN_CO_ASSIGN_OR_RETURN(Scheduler* const named,
                           request.device().empty()
                               ? call.runtime.LeastLoadedDevice()
                               : call.runtime.devices().Find(request.device()));
  KILN_CO_ASSIGN_OR_RETURN(call.workspace, workspaces.Open(call.job, *named));
  KILN_CO_ASSIGN_OR_RETURN(const Scheduler* const device, ChooseDevice(call, request.device()));
  const std::chrono::nanoseconds lease = workspaces.SetLease(**call.workspace, asked);
  response.set_device(device->info().name);
  response.mutable_lease()->set_seconds(lease / std::chrono::seconds(1));
  response.mutable_lease()->set_nanos((lease % std::chrono::seconds(1)).count());
  co_return absl::OkStatus();
}

Task<> CloseWorkspace(Call& call, v1::CloseWorkspaceRequest& /*request*/,
                      v1::CloseWorkspaceResponse& /*response*/) {
  KILN_CO_ASSIGN_OR_RETURN(
      const std::shared_ptr<Workspace> workspace,
      call.runtime.workspaces().Remove(call.job.tenant(), call.job.workspace()));
  co_return co_await workspace->Close(call.job);
}

Task<> CreateArray(Call& call, v1::CreateArrayRequest& request, v1::CreateArrayResponse& response) {
  KILN_CO_RETURN_IF_ERROR(call.workspace.status());
  ArrayCall array(call, request.name(), Workspace::Use::kWrite);
  co_return co_await array.Run([&] { return Create(array, request, *response.mutable_array()); });
}

Task<> ListArrays(Call& call, v1::ListArraysRequest& /*request*/,
                  v1::ListArraysResponse& response) {
  KILN_CO_RETURN_IF_ERROR(call.workspace.status());
  for (const auto& [name, array] : (*call.workspace)->List()) {
    DescribeArray(name, *array, *response.add_arrays());
  }
  co_return absl::OkStatus();
}

Task<> DeleteArray(Call& call, v1::DeleteArrayRequest& request,
                   v1::DeleteArrayResponse& /*response*/) {
  KILN_CO_RETURN_IF_ERROR(call.workspace.status());
  ArrayCall array(call, request.name(), Workspace::Use::kWrite);
  co_return co_await array.Run([&] { return Delete(array); });
}

}  // namespace kiln::daemon
