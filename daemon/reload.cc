#include "daemon/reload.h"

#include <utility>

#include "absl/log/log.h"
#include "common/status.h"

namespace kiln::daemon {

absl::StatusOr<std::vector<std::string>> Reloader::Reload() {
  const std::scoped_lock lock(mutex_);
  manager_.Reloading();
  absl::StatusOr<std::vector<std::string>> warnings = Apply();
  runtime_.metrics().CountReload(warnings.ok());
  if (warnings.ok()) {
    for (const std::string& warning : *warnings) LOG(WARNING) << warning;
    LOG(INFO) << "reloaded " << started_.file;
  } else {
    warnings = Error(absl::StatusCode::kFailedPrecondition, "BAD_CONFIG",
                     "not reloaded, so the old settings stay: ", warnings.status().message());
    LOG(ERROR) << warnings.status().message();
  }
  manager_.Ready(runtime_.devices(), warnings.status().message());
  return warnings;
}

absl::StatusOr<std::vector<std::string>> Reloader::Apply() {
  if (started_.file.empty()) {
    return absl::FailedPreconditionError("kilnd was started without --config");
  }
  KILN_ASSIGN_OR_RETURN(Config next, ReadConfigAgain(started_));
  KILN_RETURN_IF_ERROR(gate_.access()->CheckChangeTo(next.access));
  // A new tenant has its quotas before it can call.
  runtime_.tenants().Configure(std::move(next.tenants));
  runtime_.caps().Configure(next.caps);
  KILN_RETURN_IF_ERROR(gate_.Configure(std::move(next.access)));
  for (const auto& [flag, value] : next.flags) {
    if (value == started_.flags.at(flag)) continue;
    next.warnings.push_back(absl::StrCat("the change to ", flag, " needs a restart"));
  }
  return std::move(next.warnings);
}

}  // namespace kiln::daemon
