#include <algorithm>
#include <optional>
#include <tuple>
#include <utility>

#include "daemon/log.h"
#include "daemon/runtime/bind.h"
#include "daemon/runtime/calls.h"
#include "daemon/runtime/runner.h"

namespace kiln::daemon {
namespace {

void DescribeDevice(const Scheduler& scheduler, v1::Device& device) {
  const backend::DeviceInfo& info = scheduler.info();
  const ir::Target& target = info.target;
  device.set_name(info.name);
  device.set_uuid(info.uuid);
  device.set_model(Abridge(info.model, 256));
  device.set_driver(Abridge(info.driver, 512));
  device.set_gpu(info.gpu);
  device.set_lost(!scheduler.healthy());
  if (target.f16) device.add_features("f16");
  if (target.f64) device.add_features("f64");
  if (target.atomic_i64) device.add_features("atomic_i64");
  if (target.atomic_add_f32) device.add_features("atomic_add_f32");
  if (info.stops_running_kernels) device.add_features("stop");
  for (const ir::TileShape& tile : target.tiles) {
    device.add_features(absl::StrCat("tile_", tile.m, "x", tile.n, "x", tile.k, "_",
                                     ir::Name(tile.input), "_", ir::Name(tile.sum)));
  }
  auto& limits = *device.mutable_limits();
  limits["subgroup_size"] = target.subgroup_size;
  limits["max_threads"] = target.max_threads;
  limits["shared_bytes"] = target.shared_bytes;
  limits["max_array_bytes"] = info.max_buffer_bytes;
  device.set_memory_capacity_bytes(info.memory_bytes);
  device.set_memory_used_bytes(scheduler.device().memory_in_use());
}

void AddDiagnostics(const Module& module, const lang::Diagnostics& diagnostics,
                    v1::CompileResponse& response) {
  const std::vector<std::string> rendered = lang::Render(diagnostics, module.ir, module.source);
  for (size_t i = 0; i < diagnostics.size(); ++i) {
    const lang::Diagnostic& found = diagnostics[i];
    v1::Diagnostic& diagnostic = *response.add_diagnostics();
    diagnostic.set_severity(found.severity == lang::Diagnostic::Severity::kError
                                ? v1::Diagnostic::SEVERITY_ERROR
                                : v1::Diagnostic::SEVERITY_WARNING);
    diagnostic.mutable_position()->set_line(found.line);
    diagnostic.mutable_position()->set_column(found.column);
    diagnostic.mutable_position()->set_length(found.length);
    diagnostic.mutable_position()->set_file(found.file);
    diagnostic.set_message(Abridge(found.message, 2048));
    diagnostic.set_rendered(Abridge(rendered[i], 4096));
  }
}

absl::StatusOr<const v1::Signature*> FindSignature(const Module& module, std::string_view entry) {
  absl::StatusOr<const v1::Signature*> signature = check::FindEntry(module.signatures, entry);
  if (!signature.ok()) return WithReason(signature.status(), "UNKNOWN_ENTRY");
  return signature;
}

// A run that is a call of its own.
Task<> ClaimAndRun(Call& call, v1::RunRequest& request, Sink<v1::RunResponse>& events,
                   v1::Done& done) {
  KILN_CO_ASSIGN_OR_RETURN(const Charge counted, call.job.owner().quota(Quota::kRuns).Take(1));
  KILN_CO_ASSIGN_OR_RETURN(const Scheduler* const device, ChooseDevice(call, request.device()));
  done.set_device(device->info().name);
  const Clock::time_point start = Clock::now();
  KILN_CO_ASSIGN_OR_RETURN(const Entry entry, co_await FindEntry(call, request));
  const Clock::time_point found = Clock::now();
  done.set_compile_seconds(Seconds(found - start));
  const ActiveRuns::Member listed(call.runtime.active_runs(), call.job, entry.signature->name(),
                                  device->info().name);

  std::optional<Workspace::Claim> claim;
  if (call.workspace.ok()) {
    claim.emplace(**call.workspace, call.job, FindUses(*entry.signature, request));
    const absl::Status status = co_await claim->Wait();
    done.set_queue_seconds(Seconds(Clock::now() - found));
    KILN_CO_RETURN_IF_ERROR(status);
  }
  co_return co_await RunEntry(call, entry, request, events, done, nullptr);
}

}  // namespace

Task<absl::StatusOr<Entry>> FindEntry(Call& call, v1::RunRequest& request) {
  Entry entry;
  KILN_CO_ASSIGN_OR_RETURN(entry.module,
                           co_await call.runtime.programs().GetModule(call.job, request));
  KILN_CO_RETURN_IF_ERROR(entry.module->Summarize(entry.module->diagnostics));
  KILN_CO_ASSIGN_OR_RETURN(entry.signature, FindSignature(*entry.module, request.entry()));
  request.set_entry(entry.signature->name());
  co_return entry;
}

Task<> RunEntry(Call& call, const Entry& entry, v1::RunRequest& request,
                Sink<v1::RunResponse>& events, v1::Done& done, Lane* lane) {
  KILN_CO_ASSIGN_OR_RETURN(Scheduler* const device, ChooseDevice(call, request.device()));
  done.set_device(device->info().name);
  Workspace* const workspace = call.workspace.ok() ? call.workspace->get() : nullptr;
  KILN_CO_ASSIGN_OR_RETURN(Binding binding,
                           Bind(*entry.module, *entry.signature, request, workspace));
  request.clear_values();

  const Clock::time_point start = Clock::now();
  KILN_CO_ASSIGN_OR_RETURN(std::shared_ptr<const Plan> plan,
                           co_await call.runtime.programs().GetPlan(
                               call.job, entry.module, std::move(binding.instance), *device));
  done.set_compile_seconds(done.compile_seconds() + Seconds(Clock::now() - start));

  Runner runner({call.runtime, call.job, *device, workspace, *entry.module, *entry.signature,
                 events, request.raw(), request.progress(), lane},
                std::move(plan), std::move(binding.arguments));
  co_return co_await runner.Run(done);
}

void CountRun(const Call& call, const absl::Status& status, const v1::Done& done, double seconds) {
  const std::string& tenant = call.job.tenant();
  call.runtime.metrics().CountRun(tenant, status.code(), seconds);
  if (!done.device().empty()) {
    call.runtime.metrics().ObserveQueueWait({done.device(), tenant}, done.queue_seconds());
  }
}

void LogRun(const Job& job, std::string_view entry, const absl::Status& status,
            const v1::Done& done, double seconds) {
  LogEvent("run", {{"tenant", job.tenant()},
                   {"workspace", job.workspace()},
                   {"entry", entry},
                   {"device", done.device()},
                   {"status", status.code()},
                   {"launches", static_cast<int64_t>(done.launches())},
                   {"seconds", seconds},
                   {"queue_seconds", done.queue_seconds()},
                   {"compile_seconds", done.compile_seconds()},
                   {"device_seconds", done.device_seconds()},
                   {"reason", status.ok() ? std::string() : ReasonOf(status)},
                   {"error", status.message()}});
}

absl::StatusOr<Scheduler*> ChooseDevice(const Call& call, std::string_view name) {
  if (name.empty() && call.workspace.ok()) return &(*call.workspace)->scheduler();
  KILN_ASSIGN_OR_RETURN(Scheduler* const named, call.runtime.devices().Find(name));
  if (call.job.workspace().empty()) {
    call.job.set_device(*named);
    KILN_RETURN_IF_ERROR(named->device().health());
    return named;
  }
  KILN_RETURN_IF_ERROR(call.workspace.status());
  Scheduler& own = (*call.workspace)->scheduler();
  if (named == &own) return &own;
  return Error(absl::StatusCode::kFailedPrecondition, "WRONG_DEVICE", "workspace ",
               Quote(call.job.workspace()), " is on ", own.info().name, ", not on ",
               named->info().name);
}

Task<> ListDevices(Call& call, v1::ListDevicesRequest& /*request*/,
                   v1::ListDevicesResponse& response) {
  const Devices& devices = call.runtime.devices();
  for (const Scheduler* device : devices.List()) DescribeDevice(*device, *response.add_devices());
  KILN_CO_ASSIGN_OR_RETURN(const Scheduler* const first, devices.Find(""));
  response.set_default_device(first->info().name);
  response.set_note(Abridge(call.runtime.note(), 4096));
  co_return absl::OkStatus();
}

Task<> Compile(Call& call, v1::CompileRequest& request, v1::CompileResponse& response) {
  if (!v1::Emit_IsValid(request.emit())) {
    co_return Invalid("BAD_VALUE", "there is no form ", request.emit(), " to emit");
  }
  Programs& programs = call.runtime.programs();
  KILN_CO_ASSIGN_OR_RETURN(Scheduler* const device, call.runtime.devices().Find(request.device()));
  KILN_CO_ASSIGN_OR_RETURN(const std::shared_ptr<const Module> module,
                           co_await programs.GetModule(call.job, request));
  AddDiagnostics(*module, module->diagnostics, response);
  if (lang::HasErrors(module->diagnostics)) co_return absl::OkStatus();
  response.set_module_id(module->id);
  response.mutable_signatures()->Assign(module->signatures.begin(), module->signatures.end());
  if (request.entry() == kLibrary && request.module_case() == v1::CompileRequest::MODULE_NOT_SET) {
    for (v1::Signature& each : check::LibrarySignatures())
      *response.add_signatures() = std::move(each);
  }
  const bool emits = request.emit() != v1::EMIT_UNSPECIFIED;
  const bool library = check::IsLibraryName(request.entry());
  if (!emits && !library) co_return absl::OkStatus();

  KILN_CO_ASSIGN_OR_RETURN(const v1::Signature* const signature,
                           FindSignature(*module, request.entry()));
  if (library) *response.add_signatures() = *signature;
  if (!emits) co_return absl::OkStatus();
  KILN_CO_ASSIGN_OR_RETURN(auto generics, DecodeGenerics(*signature, request.generics()));
  check::Instance instance = check::TypicalInstance(module->ir, *signature, std::move(generics));
  KILN_CO_ASSIGN_OR_RETURN(
      const std::shared_ptr<const Listing> listing,
      co_await programs.GetListing(call.job, module, std::move(instance), request.emit(), *device));
  if (lang::HasErrors(listing->diagnostics)) {
    // The instance repeats the module's warnings.
    response.Clear();
    AddDiagnostics(*module, listing->diagnostics, response);
  }
  response.mutable_artifacts()->Assign(listing->artifacts.begin(), listing->artifacts.end());
  co_return absl::OkStatus();
}

Task<> Run(Call& call, v1::RunRequest& request, Sink<v1::RunResponse>& events) {
  const Clock::time_point start = Clock::now();
  v1::RunResponse last;
  v1::Done& done = *last.mutable_done();
  const absl::Status status = co_await ClaimAndRun(call, request, events, done);
  const double seconds = Seconds(Clock::now() - start);
  CountRun(call, status, done, seconds);
  LogRun(call.job, request.entry(), status, done, seconds);
  KILN_CO_RETURN_IF_ERROR(status);
  co_return co_await events.Send(std::move(last));
}

}  // namespace kiln::daemon
