#include "client/cli/session.h"

#include <algorithm>
#include <cstdlib>

#include "absl/strings/str_cat.h"
#include "absl/time/time.h"
#include "client/cli/console.h"
#include "client/cli/identity.h"
#include "kiln/error.h"

namespace kiln::cli {

std::string ServerAddress(const Options& options) {
  if (!options.server.empty()) return options.server;
  const char* const variable = std::getenv("KILN_SERVER");  // NOLINT(concurrency-mt-unsafe)
  return std::string(variable != nullptr && *variable != '\0' ? variable : kDefaultAddress);
}

void RethrowIfWrongCall(const Error& error) {
  if (error.reason() == "BAD_ADDRESS" || error.reason() == "BAD_NAME" ||
      error.reason() == "BAD_CREDENTIALS") {
    throw UsageError(error.what());
  }
}

Timeout ParseTime(std::string_view option, const std::string& text) {
  if (text.empty()) return std::nullopt;
  absl::Duration duration;
  if ((!absl::ParseDuration(text, &duration) && !absl::ParseDuration(text + "s", &duration)) ||
      duration <= absl::ZeroDuration()) {
    throw UsageError(
        absl::StrCat(option, " takes a time such as 2s, 500ms or 1m30s, not '", text, "'"));
  }
  return std::chrono::duration<double>(absl::ToDoubleSeconds(duration));
}

void RequireWorkspace(const Options& options) {
  if (options.workspace.empty()) {
    throw UsageError("name a workspace with --workspace or KILN_WORKSPACE; `kiln ls` lists them");
  }
}

Session::Session(const Options& options, Workspace workspace)
    : options_(options), timeout_(ParseTime("--timeout", options.timeout)) {
  if (options.local && !options.server.empty()) {
    throw UsageError("--local and --server each choose the daemon; give one of them");
  }
  if (options.local && !options.workspace.empty()) {
    throw UsageError("a --workspace would end with the daemon that --local starts; use --server");
  }
  ClientOptions settings{
      .device = options.device, .workspace = options.workspace, .stop = options.stop};
  if (const Timeout lease = ParseTime("--lease", options.lease)) {
    RequireWorkspace(options);
    settings.lease = std::chrono::ceil<std::chrono::seconds>(
        std::min<Timeout::value_type>(*lease, std::chrono::years(100)));
  }
  settings.create_workspace = workspace == Workspace::kAny;
  if (options.local) {
    local_.emplace(options.stop);
  } else if (timeout_) {
    settings.connect_timeout = std::min(settings.connect_timeout, *timeout_);
  }
  try {
    settings.credentials = local_ ? Credentials() : WithEnvironment(options.credentials);
    client_.emplace(local_ ? local_->address() : ServerAddress(options), settings);
  } catch (const Error& error) {
    RethrowIfWrongCall(error);
    if (error.reason() != "NO_DAEMON" || local_) throw;
    throw Error(error.code(), error.reason(),
                absl::StrCat(error.what(), " (--server or KILN_SERVER), or add --local"));
  }
  start_ = std::chrono::steady_clock::now();
}

CallOptions Session::limits() const {
  CallOptions limits{.stop = options_.stop};
  if (timeout_) limits.timeout = *timeout_ - (std::chrono::steady_clock::now() - start_);
  return limits;
}

Module Session::Compile(const Source& source) const {
  Module module = client_->Compile(
      source.text, {.file_name = source.path, .timeout = limits().timeout, .stop = options_.stop});
  for (const std::string& warning : module.warnings()) Say(warning);
  if (local_) NoteIfNoGpu();
  return module;
}

const Signature& Session::FindEntry(const Module& module, std::string_view entry) const {
  try {
    return module.signature(entry, limits());
  } catch (const Error& error) {
    if (error.reason() != "UNKNOWN_ENTRY") throw;
    throw UsageError(error.what());
  }
}

AnyArray Session::Upload(const StoredArray& array, const std::string& name,
                         const Progress& progress) const {
  return client_->UploadFrom(
      [&](uint64_t offset, std::span<std::byte> into) { array.ReadBytes(offset, into); },
      array.dtype(), array.shape(),
      {.name = name,
       .timeout = limits().timeout,
       .stop = options_.stop,
       .progress = progress,
       .connections = array.sequential() ? 1 : kDefaultConnections});
}

void Session::NoteIfNoGpu() const {
  const DeviceList list = client_->Devices(limits());
  const std::string& chosen = options_.device.empty() ? list.default_device : options_.device;
  for (const Device& device : list.devices) {
    if (device.gpu || (device.name != chosen && device.uuid != chosen)) continue;
    Note(absl::StrCat(device.name, ", ", device.model, ", is not a GPU",
                      list.note.empty() ? "" : "; ", list.note));
  }
}

}  // namespace kiln::cli
