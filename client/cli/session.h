#pragma once

#include <chrono>
#include <optional>

#include "client/cli/commands.h"
#include "client/cli/local_daemon.h"
#include "client/cli/source.h"
#include "kiln/client.h"

namespace kiln::cli {

// The daemon that the command line chooses, for the length of one command.
class Session {
 public:
  explicit Session(const Options& options);

  const Client& client() const { return *client_; }

  // What is left of `--timeout`, which counts from when the daemon answered.
  CallOptions limits() const;

  // Shows the source's warnings and, with `--local`, whether the device is no GPU.
  Module Compile(const Source& source) const;

 private:
  void NoteIfNoGpu() const;

  const Options& options_;
  Timeout timeout_;
  std::chrono::steady_clock::time_point start_;
  std::optional<LocalDaemon> local_;
  std::optional<Client> client_;
};

}  // namespace kiln::cli
