// The calls of ComputeService, apart from their transport. Each may take parts out of its request.
#pragma once

#include "daemon/runtime/job.h"
#include "daemon/runtime/runtime.h"
#include "daemon/runtime/task.h"
#include "kiln/v1/compute.pb.h"

namespace kiln::daemon {

struct Call {
  Runtime& runtime;
  Job& job;
  // The workspace that the call names, or why there is none.
  absl::StatusOr<Workspaces::Hold> workspace;
};

// compute_calls.cc
Task<> ListDevices(Call& call, v1::ListDevicesRequest& request, v1::ListDevicesResponse& response);
Task<> Compile(Call& call, v1::CompileRequest& request, v1::CompileResponse& response);
Task<> Run(Call& call, v1::RunRequest& request, Sink<v1::RunResponse>& events);

// workspace_calls.cc
Task<> OpenWorkspace(Call& call, v1::OpenWorkspaceRequest& request,
                     v1::OpenWorkspaceResponse& response);
Task<> CloseWorkspace(Call& call, v1::CloseWorkspaceRequest& request,
                      v1::CloseWorkspaceResponse& response);
Task<> CreateArray(Call& call, v1::CreateArrayRequest& request, v1::CreateArrayResponse& response);
Task<> ListArrays(Call& call, v1::ListArraysRequest& request, v1::ListArraysResponse& response);
Task<> DeleteArray(Call& call, v1::DeleteArrayRequest& request, v1::DeleteArrayResponse& response);
Task<> Upload(Call& call, Source<v1::UploadRequest>& requests, v1::UploadResponse& response);
Task<> Download(Call& call, v1::DownloadRequest& request, Sink<v1::DownloadResponse>& chunks);

// The device of the call's workspace, which `name` may only confirm; with no workspace, the device
// of that name.
absl::StatusOr<Scheduler*> ChooseDevice(const Call& call, std::string_view name);

}  // namespace kiln::daemon
