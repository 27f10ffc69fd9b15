// The file that --config names. docs/daemon.md describes it.
#pragma once

#include <filesystem>
#include <map>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "daemon/access.h"
#include "daemon/runtime/caps.h"
#include "daemon/runtime/tenant.h"

namespace kiln::daemon {

struct ConfigFile {
  // A key outside any table. Whether there is such a flag is for the caller to say.
  struct Flag {
    std::string value;
    // FILE:LINE
    std::string place;
  };

  // By their names on the command line, such as `--cache-dir`. Paths are resolved.
  std::map<std::string, Flag> flags;
  Access access;
  std::map<std::string, TenantSettings> tenants;
  CapSettings caps = kDefaultCaps;
};

// Reads the certificates too. An error begins with FILE:LINE, and never repeats a secret.
absl::StatusOr<ConfigFile> ReadConfigFile(const std::filesystem::path& path);

}  // namespace kiln::daemon
