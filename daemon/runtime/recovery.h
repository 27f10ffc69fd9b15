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

// Deals with lost devices, on a thread of its own: it ends their work, closes them and opens them
// again.
class Recovery {
 public:
  struct Hooks {
    // Ends all that uses the device. It is called again for as long as anything does.
    std::function<void(const Scheduler& lost)> evacuate;
    backend::Discovery::Reopen reopen;
  };
  // Called on that thread.
  struct Observer {
    // A device has been lost, or reopened.
    std::function<void()> changed;
    // One could not be reopened.
    std::function<void(absl::Status why)> gave_up;
  };

  Recovery(Devices& devices, Metrics& metrics, Hooks hooks)
      : devices_(devices), metrics_(metrics), hooks_(std::move(hooks)) {}

  // Losses are dealt with from `Start` until `Stop`, or until it gives up.
  void Start(Observer observer);
  void Stop() { thread_ = {}; }
  // Has it look for a lost device. Safe from any thread.
  void Notify();

 private:
  void Watch(const std::stop_token& stop);
  absl::Status Recover(Scheduler& lost, const std::stop_token& stop);
  // Closes the lost devices that nothing uses any more.
  void Sweep();
  // False if it is told to stop.
  bool Pause(Clock::duration time, const std::stop_token& stop);

  Devices& devices_;
  Metrics& metrics_;
  const Hooks hooks_;
  Observer observer_;
  // Lost, and not closed yet.
  std::vector<Scheduler*> unclosed_;

  std::mutex mutex_;
  std::condition_variable_any notified_;
  bool look_ = false;
  std::jthread thread_;
};

}  // namespace kiln::daemon
