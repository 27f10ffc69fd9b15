#include "daemon/rpc/admin_service.h"

#include <algorithm>
#include <functional>
#include <ranges>
#include <utility>

#include "daemon/log.h"
#include "kiln/v1/admin.grpc.pb.h"

namespace kiln::daemon {
namespace {

// So that a list stays under gRPC's usual limit of 4 MiB.
constexpr size_t kMostListed = 10'000;

void DescribeQuota(const Allowance& quota, v1::QuotaUsage& usage) {
  const Unit unit = quota.info().unit;
  usage.set_name(quota.info().key);
  usage.set_unit(unit == Unit::kCount   ? v1::QuotaUsage::UNIT_COUNT
                 : unit == Unit::kBytes ? v1::QuotaUsage::UNIT_BYTES
                                        : v1::QuotaUsage::UNIT_MILLISECONDS);
  usage.set_used(quota.used());
  if (const int64_t limit = quota.limit(); limit != kUnlimited) usage.set_limit(limit);
  usage.set_refusals(quota.refusals());
}

// Null, which stands for all, if `name` is empty.
absl::StatusOr<const Tenant*> SelectTenant(Runtime& runtime, const std::string& name) {
  if (name.empty()) return nullptr;
  for (const Tenant* const tenant : runtime.tenants().List()) {
    if (tenant->name() == name) return tenant;
  }
  return Error(absl::StatusCode::kNotFound, "TENANT_NOT_FOUND", "there is no tenant ", Quote(name));
}

Task<> ListTenants(const Gate& gate, Call& call, v1::ListTenantsRequest& request,
                   v1::ListTenantsResponse& response) {
  KILN_CO_ASSIGN_OR_RETURN(const Tenant* const only, SelectTenant(call.runtime, request.tenant()));
  const std::shared_ptr<const Access> access = gate.access();
  std::map<std::string_view, uint32_t> credentials;
  for (const auto& [hash, tenant] : access->tokens) ++credentials[tenant];
  for (const auto& [name, tenant] : access->certificates) ++credentials[tenant];
  for (const Tenant* const tenant : call.runtime.tenants().List()) {
    if (only != nullptr && tenant != only) continue;
    v1::TenantUsage& usage = *response.add_tenants();
    usage.set_name(tenant->name());
    usage.set_weight(tenant->weight());
    usage.set_admin(access->admins.contains(tenant->name()));
    usage.set_credentials(credentials[tenant->name()]);
    usage.set_device_seconds(tenant->device_seconds());
    for (const Allowance& quota : tenant->quotas()) DescribeQuota(quota, *usage.add_quotas());
  }
  for (const Allowance* const cap : call.runtime.caps().List()) {
    DescribeQuota(*cap, *response.add_caps());
  }
  co_return absl::OkStatus();
}

Task<> ListWorkspaces(Call& call, v1::ListWorkspacesRequest& request,
                      v1::ListWorkspacesResponse& response) {
  KILN_CO_ASSIGN_OR_RETURN(const Tenant* const only, SelectTenant(call.runtime, request.tenant()));
  std::vector<v1::WorkspaceUsage> all = call.runtime.workspaces().Describe(only);
  std::ranges::stable_sort(all, std::greater(), &v1::WorkspaceUsage::bytes);
  response.set_count(all.size());
  for (v1::WorkspaceUsage& each : all | std::views::take(kMostListed)) {
    *response.add_workspaces() = std::move(each);
  }
  co_return absl::OkStatus();
}

Task<> ListRuns(Call& call, v1::ListRunsRequest& request, v1::ListRunsResponse& response) {
  KILN_CO_ASSIGN_OR_RETURN(const Tenant* const only, SelectTenant(call.runtime, request.tenant()));
  ActiveRuns::Listing listing = call.runtime.active_runs().List(only, kMostListed);
  response.set_count(listing.count);
  for (v1::ActiveRun& run : listing.runs) *response.add_runs() = std::move(run);
  co_return absl::OkStatus();
}

Task<> CancelRun(Call& call, v1::CancelRunRequest& request, v1::CancelRunResponse& /*response*/) {
  const absl::Status reason =
      Error(absl::StatusCode::kCancelled, "CANCELLED_BY_ADMIN", "an admin cancelled the run");
  if (!call.runtime.active_runs().Cancel(request.id(), reason)) {
    co_return Error(absl::StatusCode::kNotFound, "RUN_NOT_FOUND", "no run ", request.id(),
                    " is in progress");
  }
  LogEvent("cancel_run",
           {{"admin", call.job.tenant()}, {"id", static_cast<int64_t>(request.id())}});
  co_return absl::OkStatus();
}

Task<> CloseAnyWorkspace(Call& call, v1::AdminServiceCloseWorkspaceRequest& request,
                         v1::AdminServiceCloseWorkspaceResponse& /*response*/) {
  if (request.tenant().empty() || request.name().empty()) {
    co_return Invalid("BAD_NAME", "give both the tenant and the name of the workspace");
  }
  KILN_CO_RETURN_IF_ERROR(SelectTenant(call.runtime, request.tenant()).status());
  KILN_CO_ASSIGN_OR_RETURN(const std::shared_ptr<Workspace> workspace,
                           call.runtime.workspaces().Remove(request.tenant(), request.name()));
  LogEvent(
      "close_workspace",
      {{"admin", call.job.tenant()}, {"tenant", request.tenant()}, {"workspace", request.name()}});
  co_return co_await workspace->Close(call.job);
}

Task<> Reload(const ReloadFunction& reload, Call& call, v1::ReloadRequest& /*request*/,
              v1::ReloadResponse& response) {
  LogEvent("reload", {{"admin", call.job.tenant()}});
  KILN_CO_ASSIGN_OR_RETURN(const std::vector<std::string> warnings, reload());
  for (const std::string& warning : warnings) response.add_warnings(Abridge(warning, 1024));
  co_return absl::OkStatus();
}

Task<> Deny(const Job& job) {
  co_return Error(absl::StatusCode::kPermissionDenied, "NOT_AN_ADMIN", "tenant ",
                  Quote(job.tenant()),
                  " is not an admin; that takes `admin = true` in the daemon's config file");
}

using AdminStubs = v1::AdminService;
using RawAdminService =
    AdminStubs::WithRawCallbackMethod_ListTenants<AdminStubs::WithRawCallbackMethod_ListWorkspaces<
        AdminStubs::WithRawCallbackMethod_ListRuns<AdminStubs::WithRawCallbackMethod_CancelRun<
            AdminStubs::WithRawCallbackMethod_CloseWorkspace<
                AdminStubs::WithRawCallbackMethod_Reload<AdminStubs::Service>>>>>>;

class AdminService : public RawAdminService {
 public:
  using Context = grpc::CallbackServerContext;
  using Bytes = grpc::ByteBuffer;
  using Unary = grpc::ServerUnaryReactor;

  AdminService(Serving serving, ReloadFunction reload)
      : serving_(std::move(serving)), reload_(std::move(reload)) {}

  Unary* ListTenants(Context* context, const Bytes* request, Bytes* response) override {
    return Start<v1::ListTenantsRequest, v1::ListTenantsResponse>(
        std::bind_front(daemon::ListTenants, std::cref(serving_.gate)), context, request, response);
  }
  Unary* ListWorkspaces(Context* context, const Bytes* request, Bytes* response) override {
    return Start<v1::ListWorkspacesRequest, v1::ListWorkspacesResponse>(daemon::ListWorkspaces,
                                                                        context, request, response);
  }
  Unary* ListRuns(Context* context, const Bytes* request, Bytes* response) override {
    return Start<v1::ListRunsRequest, v1::ListRunsResponse>(daemon::ListRuns, context, request,
                                                            response);
  }
  Unary* CancelRun(Context* context, const Bytes* request, Bytes* response) override {
    return Start<v1::CancelRunRequest, v1::CancelRunResponse>(daemon::CancelRun, context, request,
                                                              response);
  }
  Unary* CloseWorkspace(Context* context, const Bytes* request, Bytes* response) override {
    return Start<v1::AdminServiceCloseWorkspaceRequest, v1::AdminServiceCloseWorkspaceResponse>(
        CloseAnyWorkspace, context, request, response);
  }
  Unary* Reload(Context* context, const Bytes* request, Bytes* response) override {
    return Start<v1::ReloadRequest, v1::ReloadResponse>(
        std::bind_front(daemon::Reload, std::cref(reload_)), context, request, response);
  }

 private:
  // Every call comes through here, so none can do without the check.
  template <typename Request, typename Response>
  Unary* Start(const UnaryReactor<Request, Response>::Handler& handler, Context* context,
               const Bytes* request, Bytes* response) {
    const auto checked = [this, handler](Call& call, Request& in, Response& out) {
      const bool admin = serving_.gate.access()->admins.contains(call.job.tenant());
      return admin ? handler(call, in, out) : Deny(call.job);
    };
    auto* const reactor =
        new UnaryReactor<Request, Response>(serving_, *context, checked, *request, *response);
    reactor->Start();
    return reactor;
  }

  const Serving serving_;
  const ReloadFunction reload_;
};

}  // namespace

std::unique_ptr<grpc::Service> MakeAdminService(const Serving& serving, ReloadFunction reload) {
  return std::make_unique<AdminService>(serving, std::move(reload));
}

}  // namespace kiln::daemon
