#pragma once

#include <sys/types.h>

#include <filesystem>
#include <stop_token>
#include <string>

namespace kiln::cli {

// A private `kilnd`, the one beside this program, on a Unix socket that only this user can reach.
// It watches a pipe from this process, so it ends however this process does.
class LocalDaemon {
 public:
  // Waits until it is ready. If it fails to start, the error has what it said.
  // With `tcp` it listens on a port of loopback instead, which any local user can reach.
  explicit LocalDaemon(const std::stop_token& stop, bool tcp = false);
  LocalDaemon(const LocalDaemon&) = delete;
  LocalDaemon& operator=(const LocalDaemon&) = delete;
  ~LocalDaemon();

  // Good in this process only.
  const std::string& address() const { return address_; }
  pid_t pid() const { return pid_; }

 private:
  void Start(const std::filesystem::path& program);
  bool AwaitReady(const std::stop_token& stop);
  void HideSocket();
  void RemoveFolder();
  // Tells how it ended, and what it said, if it did not end well.
  std::string Stop();

  std::filesystem::path folder_;
  std::string address_;
  int socket_ = -1;
  pid_t pid_ = -1;
  // This process's ends of the daemon's standard input, output and error.
  int input_ = -1;
  int output_ = -1;
  int log_ = -1;
};

}  // namespace kiln::cli
