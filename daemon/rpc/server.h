#pragma once

#include <functional>
#include <memory>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "daemon/rpc/gate.h"
#include "daemon/runtime/runtime.h"

namespace kiln::daemon {

// Reads the config file again, and gives its warnings.
using ReloadFunction = std::function<absl::StatusOr<std::vector<std::string>>()>;

// Serves ComputeService, AdminService, health and reflection.
class Server {
 public:
  // `address` is HOST:PORT or unix:PATH.
  static absl::StatusOr<std::unique_ptr<Server>> Start(Runtime& runtime, Gate& gate,
                                                       const ReloadFunction& reload,
                                                       const std::string& address,
                                                       Clock::duration stall_timeout);
  virtual ~Server() = default;

  virtual int port() const = 0;
  // Has the health service say how the devices are now.
  virtual void ShowHealth() = 0;
  // Admits no more calls, gives those in progress `grace` to finish and cancels the rest. All have
  // ended when it returns.
  virtual void Shutdown(Clock::duration grace) = 0;
};

}  // namespace kiln::daemon
