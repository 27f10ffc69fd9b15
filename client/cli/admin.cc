#include "client/cli/admin.h"

#include <CLI/CLI.hpp>
#include <memory>

#include "absl/strings/numbers.h"
#include "absl/strings/str_cat.h"
#include "client/cli/console.h"
#include "client/cli/format.h"
#include "client/cli/session.h"
#include "client/cli/table.h"
#include "client/src/admin.h"
#include "client/src/wire.h"
#include "google/protobuf/json/json.h"

namespace kiln::cli {
namespace {

using Quotas = google::protobuf::RepeatedPtrField<v1::QuotaUsage>;

struct AdminWords {
  std::string tenant;
  std::string name;
  bool json = false;
};

std::string FormatAmount(uint64_t amount, v1::QuotaUsage::Unit unit) {
  if (unit == v1::QuotaUsage::UNIT_BYTES) return FormatSize(amount);
  if (unit == v1::QuotaUsage::UNIT_COUNT) return absl::StrCat(amount);
  return absl::StrCat(static_cast<double>(amount) / 1000, " s");
}

std::string FormatUsed(const v1::QuotaUsage& quota) {
  const bool held = quota.unit() != v1::QuotaUsage::UNIT_MILLISECONDS;
  return held ? FormatAmount(quota.used(), quota.unit()) : "-";
}

std::string FormatQuotas(const char* heading, const Quotas& quotas) {
  Table table({heading, ">USED", ">LIMIT", ">REFUSALS"});
  for (const v1::QuotaUsage& quota : quotas) {
    table.Add({quota.name(), FormatUsed(quota),
               quota.has_limit() ? FormatAmount(quota.limit(), quota.unit()) : "unlimited",
               absl::StrCat(quota.refusals())});
  }
  return table.Format();
}

std::string FormatListing(const v1::ListTenantsResponse& listing, const AdminWords& words) {
  Table table({"TENANT", "ROLE", ">WEIGHT", ">DEVICE TIME", ">DEVICE MEMORY", ">HOST MEMORY",
               ">WORKSPACES", ">RUNS", ">REFUSALS"});
  for (const v1::TenantUsage& tenant : listing.tenants()) {
    std::map<std::string, std::string> used;
    uint64_t refusals = 0;
    for (const v1::QuotaUsage& quota : tenant.quotas()) {
      used[quota.name()] = FormatUsed(quota);
      refusals += quota.refusals();
    }
    table.Add(
        {tenant.name(), tenant.admin() ? "admin" : (tenant.credentials() > 0 ? "user" : "none"),
         absl::StrCat(tenant.weight()), FormatTime(tenant.device_seconds()), used["device_memory"],
         used["host_memory"], used["workspaces"], used["runs"], absl::StrCat(refusals)});
  }
  const bool one = !words.tenant.empty() && listing.tenants_size() == 1;
  return absl::StrCat(table.Format(), "\n",
                      one ? FormatQuotas("QUOTA", listing.tenants(0).quotas())
                          : FormatQuotas("CAP", listing.caps()));
}

std::string FormatListing(const v1::ListWorkspacesResponse& listing, const AdminWords& /*words*/) {
  Table table({"TENANT", "WORKSPACE", "DEVICE", ">ARRAYS", ">SIZE", ">LEASE"});
  for (const v1::WorkspaceUsage& each : listing.workspaces()) {
    table.Add({each.tenant(), each.name(), each.lost() ? "lost" : each.device(),
               absl::StrCat(each.arrays()), FormatSize(each.bytes()),
               each.calls() > 0 ? "in use" : FormatAge(each.lease_left_seconds())});
  }
  table.set_omitted(listing.count() - table.size());
  return table.Format();
}

std::string FormatListing(const v1::ListRunsResponse& listing, const AdminWords& /*words*/) {
  Table table(
      {">RUN", "TENANT", "ENTRY", "DEVICE", ">AGE", ">LAUNCHES", ">DEVICE TIME", "WORKSPACE"});
  for (const v1::ActiveRun& run : listing.runs()) {
    table.Add({absl::StrCat(run.id()), run.tenant(), run.entry(), run.device(),
               FormatAge(run.age_seconds()), absl::StrCat(run.launches()),
               FormatTime(run.device_seconds()), run.workspace()});
  }
  table.set_omitted(listing.count() - table.size());
  return table.Format();
}

std::string ToJson(const google::protobuf::Message& message) {
  std::string text;
  const absl::Status status =
      google::protobuf::json::MessageToJsonString(message, &text,
                                                  {.add_whitespace = true,
                                                   .always_print_fields_with_no_presence = true,
                                                   .preserve_proto_field_names = true});
  if (!status.ok()) throw std::runtime_error(std::string(status.message()));
  return text;
}

template <typename Request>
auto AskAdmin(const Options& options, const Request& request) {
  if (options.local) throw UsageError("a daemon that --local starts has nothing to administer");
  const Session session(options);
  return internal::Admin(session.client(), session.limits()).Call(request);
}

template <typename Request>
void ShowListing(const Options& options, const AdminWords& words) {
  Request request;
  request.set_tenant(internal::WireText(words.tenant));
  const auto listing = AskAdmin(options, request);
  Print(words.json ? ToJson(listing) : FormatListing(listing, words));
}

void CancelRun(const Options& options, const AdminWords& words) {
  uint64_t id = 0;
  if (!absl::SimpleAtoi(words.name, &id)) {
    throw UsageError("a run is named by its number in `kiln admin runs`");
  }
  v1::CancelRunRequest request;
  request.set_id(id);
  AskAdmin(options, request);
}

void CloseWorkspace(const Options& options, const AdminWords& words) {
  v1::AdminServiceCloseWorkspaceRequest request;
  request.set_tenant(internal::WireText(words.tenant));
  request.set_name(internal::WireText(words.name));
  AskAdmin(options, request);
}

void Reload(const Options& options, const AdminWords& /*words*/) {
  const v1::ReloadResponse response = AskAdmin(options, v1::ReloadRequest());
  for (const std::string& warning : response.warnings()) Note(warning);
}

}  // namespace

void DefineAdminCommands(CLI::App& admin, const Options& options) {
  const auto words = std::make_shared<AdminWords>();
  using Body = void (*)(const Options&, const AdminWords&);
  const auto define = [&](const char* name, const char* help, Body body) {
    return admin.add_subcommand(name, help)->fallthrough()->callback([&options, words, body] {
      body(options, *words);
    });
  };
  admin.require_subcommand(1);
  for (CLI::App* const list :
       {define("tenants", "List tenants with their usage, or one with its quotas",
               ShowListing<v1::ListTenantsRequest>),
        define("workspaces", "List workspaces, the largest first",
               ShowListing<v1::ListWorkspacesRequest>),
        define("runs", "List runs in progress, the oldest first",
               ShowListing<v1::ListRunsRequest>)}) {
    list->add_option("TENANT", words->tenant, "Only this one's")->type_name("");
    list->add_flag("--json", words->json, "Print JSON, for scripts");
  }
  define("cancel", "Cancel a run", CancelRun)
      ->add_option("RUN", words->name, "Its number in `kiln admin runs`")
      ->required()
      ->type_name("");
  CLI::App& close = *define("close", "Close a workspace, which frees its arrays", CloseWorkspace);
  close.add_option("TENANT", words->tenant)->required()->type_name("");
  close.add_option("WORKSPACE", words->name)->required()->type_name("");
  define("reload", "Have the daemon read its config file again", Reload);
}

}  // namespace kiln::cli
