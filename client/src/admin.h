#pragma once

#include "client/src/connection.h"
#include "kiln/v1/admin.pb.h"

namespace kiln::internal {

// The calls of AdminService, for the `kiln` command. They throw as a client's do.
class Admin {
 public:
  // `client` must outlive it.
  Admin(const Client& client, const CallOptions& options)
      : connection_(*client.connection_), limits_(options.timeout, options.stop) {}

  v1::ListTenantsResponse Call(const v1::ListTenantsRequest& request) const;
  v1::ListWorkspacesResponse Call(const v1::ListWorkspacesRequest& request) const;
  v1::ListRunsResponse Call(const v1::ListRunsRequest& request) const;
  void Call(const v1::CancelRunRequest& request) const;
  void Call(const v1::AdminServiceCloseWorkspaceRequest& request) const;
  v1::ReloadResponse Call(const v1::ReloadRequest& request) const;

 private:
  template <typename Response, typename Method, typename Request>
  Response Send(Method method, const Request& request) const;

  Connection& connection_;
  Limits limits_;
};

}  // namespace kiln::internal
