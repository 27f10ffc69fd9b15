#pragma once

#include <condition_variable>
#include <functional>
#include <mutex>
#include <string>
#include <thread>
#include <vector>

#include "backends/discover.h"
#include "daemon/runtime/devices.h"

namespace kiln::daemon {

// Deals with lost devices: it ends their work, closes them and opens them again. Each device has a
// thread, since a driver may take long over that.
class Recovery {
 public:
  struct Hooks {
    // Ends all that uses the device. It is called again for as long as anything does.
    std::function<void(const Scheduler& lost)> evacuate;
    backend::Discovery::Reopen reopen;
  };
  // Called on those threads, one at a time.
  struct Observer {
    // A device has been lost, or reopened.
    std::function<void()> changed;
    // One could not be reopened; `failure` says why.
    std::function<void()> gave_up;
  };

  Recovery(Devices& devices, Metrics& metrics, Hooks hooks)
      : devices_(devices), metrics_(metrics), hooks_(std::move(hooks)) {}

  // Losses are dealt with from `Start` until `Stop`, or until it gives up.
  void Start(Observer observer);
  void Stop() { threads_.clear(); }
  // Has it look for a lost device. Safe from any thread.
  void Notify();
  absl::Status failure() const;

 private:
  void Watch(size_t position, const std::stop_token& stop);
  // `unclosed` has the lost devices that are still open.
  absl::Status Recover(Scheduler& lost, std::vector<Scheduler*>& unclosed,
                       const std::stop_token& stop);
  // Closes those that nothing uses any more.
  void Sweep(std::vector<Scheduler*>& unclosed) const;
  void Tell(const std::function<void()>& event);
  // False if it is told to stop.
  bool Pause(Clock::duration time, const std::stop_token& stop);

  Devices& devices_;
  Metrics& metrics_;
  const Hooks hooks_;
  Observer observer_;
  std::mutex telling_;

  mutable std::mutex mutex_;
  std::condition_variable_any notified_;
  absl::Status failure_;
  std::vector<std::jthread> threads_;
};

}  // namespace kiln::daemon
