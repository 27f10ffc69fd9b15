#pragma once

#include <chrono>
#include <optional>

#include "client/cli/commands.h"
#include "client/cli/local_daemon.h"
#include "client/cli/source.h"
#include "kiln/client.h"
#include "kiln/error.h"
#include "kiln/files.h"

namespace kiln::cli {

// `--server`, or else $KILN_SERVER, or else the default.
std::string ServerAddress(const Options& options);

// As a UsageError, if what failed in connecting was the address, a name or the credentials.
void RethrowIfWrongCall(const Error& error);

// Nothing if `text` is empty. `option` is for the message.
Timeout ParseTime(std::string_view option, const std::string& text);

void RequireWorkspace(const Options& options);

// The daemon that the command line chooses, for the length of one command.
class Session {
 public:
  // Whether a `--workspace` that is not there is made.
  enum class Workspace : uint8_t { kAny, kExisting };

  explicit Session(const Options& options, Workspace workspace = Workspace::kAny);

  const Client& client() const { return *client_; }

  // What is left of `--timeout`, which counts from when the daemon answered.
  CallOptions limits() const;

  // Shows the source's warnings and, with `--local`, whether the device is no GPU.
  Module Compile(const Source& source) const;
  const Signature& FindEntry(const Module& module, std::string_view entry) const;

  // In pieces. With no name, the array lasts as long as the handle.
  AnyArray Upload(const StoredArray& array, const std::string& name,
                  const Progress& progress) const;

 private:
  void NoteIfNoGpu() const;

  const Options& options_;
  Timeout timeout_;
  std::chrono::steady_clock::time_point start_;
  std::optional<LocalDaemon> local_;
  std::optional<Client> client_;
};

}  // namespace kiln::cli
