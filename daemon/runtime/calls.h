// The calls of ComputeService, apart from their transport. Each may take parts out of its request.
#pragma once

#include "daemon/runtime/job.h"
#include "daemon/runtime/lane.h"
#include "daemon/runtime/runtime.h"
#include "daemon/runtime/task.h"
#include "kiln/v1/compute.pb.h"

namespace kiln::daemon {

struct Call {
  Runtime& runtime;
  Job& job;
  // The workspace that the call names, or why there is none.
  absl::StatusOr<Workspaces::Hold> workspace;
  // How long a client may leave a stream, or an upload of several, standing still.
  Clock::duration stall_timeout = std::chrono::minutes(1);
};

// activity_calls.cc
Task<> GetActivity(Call& call, v1::GetActivityRequest& request, v1::GetActivityResponse& response);

// compute_calls.cc
Task<> ListDevices(Call& call, v1::ListDevicesRequest& request, v1::ListDevicesResponse& response);
Task<> Compile(Call& call, v1::CompileRequest& request, v1::CompileResponse& response);
Task<> Run(Call& call, v1::RunRequest& request, Sink<v1::RunResponse>& events);

// The steps of a run, which Execute takes too.
struct Entry {
  std::shared_ptr<const Module> module;
  const v1::Signature* signature = nullptr;
};
Task<absl::StatusOr<Entry>> FindEntry(Call& call, v1::RunRequest& request);
// The caller has claimed the arrays. It adds to `done` as far as it gets, and what the run holds is
// freed by the time it returns. `lane` is null outside a pipeline.
Task<> RunEntry(Call& call, const Entry& entry, v1::RunRequest& request,
                Sink<v1::RunResponse>& events, v1::Done& done, Lane* lane);
void CountRun(const Call& call, const absl::Status& status, const v1::Done& done, double seconds);
void LogRun(const Job& job, std::string_view entry, const absl::Status& status,
            const v1::Done& done, double seconds);

// The stream of Execute. Nothing here waits: the job is woken when an answer may have changed.
class Exchange {
 public:
  enum class Input : uint8_t { kNothing, kMessage, kEnd };

  virtual ~Exchange() = default;
  // `memory` gets what the message takes of its tenant's quota.
  virtual Input Read(v1::ExecuteRequest& message, Charge& memory) = 0;
  // It cancels the job if the client has read nothing for too long.
  virtual bool Writing() = 0;
  // Only while not `Writing`.
  virtual void Write(const v1::ExecuteResponse& message) = 0;
  virtual void WakeBy(Clock::time_point time) = 0;
};

// execute_call.cc
Task<> Execute(Call& call, Exchange& exchange);

// workspace_calls.cc
void DescribeArray(const std::string& name, const Array& array, v1::ArrayInfo& info);
Task<> OpenWorkspace(Call& call, v1::OpenWorkspaceRequest& request,
                     v1::OpenWorkspaceResponse& response);
Task<> CloseWorkspace(Call& call, v1::CloseWorkspaceRequest& request,
                      v1::CloseWorkspaceResponse& response);
Task<> CreateArray(Call& call, v1::CreateArrayRequest& request, v1::CreateArrayResponse& response);
Task<> ListArrays(Call& call, v1::ListArraysRequest& request, v1::ListArraysResponse& response);
Task<> DeleteArray(Call& call, v1::DeleteArrayRequest& request, v1::DeleteArrayResponse& response);

// upload_call.cc and download_call.cc
Task<> Upload(Call& call, Source<v1::UploadRequest>& requests, v1::UploadResponse& response);
Task<> Download(Call& call, v1::DownloadRequest& request, Sink<v1::DownloadResponse>& chunks);

// The device of the call's workspace, which `name` may only confirm; with no workspace, the device
// of that name.
absl::StatusOr<Scheduler*> ChooseDevice(const Call& call, std::string_view name);

}  // namespace kiln::daemon
