#pragma once

#include <chrono>
#include <cstdint>
#include <map>
#include <optional>
#include <string>
#include <variant>
#include <vector>

#include "absl/status/statusor.h"
#include "daemon/access.h"
#include "daemon/log.h"
#include "daemon/runtime/caps.h"
#include "daemon/runtime/tenant.h"

namespace kiln::daemon {

// HOST:PORT, or a Unix socket.
struct Address {
  // With `chosen_port` in place of the port.
  std::string Text(int chosen_port) const;
  std::string Text() const { return Text(port); }

  // For a Unix socket, `unix:PATH`.
  std::string host;
  int port = 0;
};

struct Config {
  Address listen;
  std::optional<Address> metrics_listen;
  std::vector<std::string> devices;
  int cpu_lanes = 0;
  bool webgpu = false;
  int64_t loop_budget = 0;
  bool require_gpu = false;
  bool require_gpu_if_present = false;
  bool validate = false;
  bool exit_with_stdin = false;
  std::string cache_directory;
  int64_t cache_bytes = 0;
  int64_t memory_limit_bytes = 0;
  std::chrono::milliseconds hold_clocks = {};
  std::chrono::milliseconds stall_timeout = {};
  std::chrono::milliseconds shutdown_grace = {};
  LogFormat log_format = LogFormat::kText;

  // A reload changes these three.
  Access access;
  std::map<std::string, TenantSettings> tenants;
  CapSettings caps = kDefaultCaps;

  // The config file, if there is one.
  std::string file;
  bool only_check = false;
  bool doctor = false;
  // What is allowed, but may not be meant.
  std::vector<std::string> warnings;
  // The command line, and the text of each flag, wherever it came from.
  std::vector<std::string> arguments;
  std::map<std::string, std::string> flags;
};

// Reads the flags, then the environment, then the config file; the first to give a value decides.
// If the program has no more to do, because it has printed help, its version, an error or the
// result of --check-config, the result is its exit status.
std::variant<Config, int> ReadConfig(int argc, char** argv);

// What the same command line gives now.
absl::StatusOr<Config> ReadConfigAgain(const Config& earlier);

}  // namespace kiln::daemon
