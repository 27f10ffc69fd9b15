#include "client/src/admin.h"

#include "kiln/v1/admin.grpc.pb.h"

namespace kiln::internal {

using AdminStub = v1::AdminService::Stub;

template <typename Response, typename Method, typename Request>
Response Admin::Send(Method method, const Request& request) const {
  Response response;
  connection_.Invoke(
      [&](const std::shared_ptr<grpc::Channel>& channel, grpc::ClientContext* context) {
        return (AdminStub(channel).*method)(context, request, &response);
      },
      limits_);
  return response;
}

v1::ListTenantsResponse Admin::Call(const v1::ListTenantsRequest& request) const {
  return Send<v1::ListTenantsResponse>(&AdminStub::ListTenants, request);
}

v1::ListWorkspacesResponse Admin::Call(const v1::ListWorkspacesRequest& request) const {
  return Send<v1::ListWorkspacesResponse>(&AdminStub::ListWorkspaces, request);
}

v1::ListRunsResponse Admin::Call(const v1::ListRunsRequest& request) const {
  return Send<v1::ListRunsResponse>(&AdminStub::ListRuns, request);
}

void Admin::Call(const v1::CancelRunRequest& request) const {
  Send<v1::CancelRunResponse>(&AdminStub::CancelRun, request);
}

void Admin::Call(const v1::AdminServiceCloseWorkspaceRequest& request) const {
  Send<v1::AdminServiceCloseWorkspaceResponse>(&AdminStub::CloseWorkspace, request);
}

v1::ReloadResponse Admin::Call(const v1::ReloadRequest& request) const {
  return Send<v1::ReloadResponse>(&AdminStub::Reload, request);
}

}  // namespace kiln::internal
