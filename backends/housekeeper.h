#pragma once

#include <condition_variable>
#include <mutex>
#include <thread>

#include "absl/functional/any_invocable.h"

namespace kiln::backend {

// A thread for giving back what a device has kept. After a Notify it calls `tidy` once a second,
// for as long as that says there is more to do. Then it sleeps with no timer.
class Housekeeper {
 public:
  explicit Housekeeper(absl::AnyInvocable<bool()> tidy);

  // Safe from any thread, and after Stop.
  void Notify();
  // `tidy` is not called once this has returned.
  void Stop() { thread_ = {}; }

 private:
  void Work(const std::stop_token& stop);

  absl::AnyInvocable<bool()> tidy_;
  std::mutex mutex_;
  std::condition_variable_any notified_;
  bool needed_ = false;
  std::jthread thread_;
};

}  // namespace kiln::backend
