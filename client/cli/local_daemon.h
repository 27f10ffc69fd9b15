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
  explicit LocalDaemon(const std::stop_token& stop);
  LocalDaemon(const LocalDaemon&) = delete;
  LocalDaemon& operator=(const LocalDaemon&) = delete;
  ~LocalDaemon();

  std::string address() const { return "unix:" + (folder_ / "sock").string(); }

  // Open connections go on working. With this done early, not even SIGKILL leaves a file behind.
  void RemoveSocket();

 private:
  void Start(const std::filesystem::path& program);
  bool AwaitReady(const std::stop_token& stop) const;
  // Tells how it ended, and what it said, if it did not end well.
  std::string Stop();

  std::filesystem::path folder_;
  pid_t pid_ = -1;
  // This process's ends of the daemon's standard input, output and error.
  int input_ = -1;
  int output_ = -1;
  int log_ = -1;
};

}  // namespace kiln::cli
