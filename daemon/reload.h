#pragma once

#include <mutex>
#include <string>
#include <vector>

#include "daemon/config.h"
#include "daemon/rpc/gate.h"
#include "daemon/runtime/runtime.h"
#include "daemon/service_manager.h"

namespace kiln::daemon {

// Brings a running daemon in line with its config file. Safe from any thread.
class Reloader {
 public:
  // `started` is what the daemon was started with.
  Reloader(const Config& started, Gate& gate, Runtime& runtime, const ServiceManager& manager)
      : started_(started), gate_(gate), runtime_(runtime), manager_(manager) {}

  // Changes all or nothing, and logs and counts which. Gives the warnings.
  absl::StatusOr<std::vector<std::string>> Reload();

 private:
  absl::StatusOr<std::vector<std::string>> Apply();

  const Config& started_;
  Gate& gate_;
  Runtime& runtime_;
  const ServiceManager& manager_;
  std::mutex mutex_;
};

}  // namespace kiln::daemon
