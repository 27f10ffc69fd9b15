#pragma once

#include <chrono>
#include <cstdint>
#include <optional>
#include <string>
#include <variant>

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
  bool require_gpu = false;
  bool validate = false;
  bool exit_with_stdin = false;
  std::string cache_directory;
  int64_t cache_bytes = 0;
  int64_t memory_limit_bytes = 0;
  std::chrono::milliseconds hold_clocks = {};
  std::chrono::milliseconds stall_timeout = {};
  std::chrono::milliseconds shutdown_grace = {};
};

// Reads the flags and the environment. If the program has no more to do, because it has printed
// help, its version or an error, the result is its exit status.
std::variant<Config, int> ReadConfig(int argc, char** argv);

}  // namespace kiln::daemon
