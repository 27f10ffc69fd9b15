// NVIDIA's driver lets a card's clock fall to a sixth under Vulkan work that comes with pauses, but
// keeps it up while any CUDA context exists. A context and its library take over 100 MB, part of
// which never comes back, so it lives in a process of its own, and only while there is work.
#pragma once

#include <sys/types.h>

#include <chrono>
#include <memory>
#include <mutex>
#include <optional>
#include <string>
#include <vector>

#include "absl/status/status.h"
#include "backends/discover.h"

namespace kiln::backend {

// Keeps `command` running from the first work until there has been none for `linger`. Closing its
// standard input ends it. One that fails is not tried again before such a pause. Thread-safe.
class ClockKeeper {
 public:
  using Clock = std::chrono::steady_clock;

  ClockKeeper(std::vector<std::string> command, Clock::duration linger);
  ClockKeeper(const ClockKeeper&) = delete;
  ClockKeeper& operator=(const ClockKeeper&) = delete;
  ~ClockKeeper() { Tidy(Clock::time_point::max()); }

  void NoteWork();
  // Ends the process if it is due, and tells whether a later call has anything to do.
  bool Tidy(Clock::time_point now);

 private:
  // The pid, or -1. Needs `mutex_`.
  pid_t Spawn();

  std::vector<std::string> command_;
  const Clock::duration linger_;

  std::mutex mutex_;
  // Nothing during a pause.
  std::optional<Clock::time_point> last_work_;
  pid_t process_ = -1;
  int input_ = -1;
};

// For the NVIDIA card with that UUID. Null if the options turn it off.
std::unique_ptr<ClockKeeper> KeeperOf(const std::string& uuid, const DiscoverOptions& options);

// What that process does: holds a CUDA context on the card until standard input closes.
absl::Status HoldClocks(const std::string& uuid);

}  // namespace kiln::backend
