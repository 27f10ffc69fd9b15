#pragma once

#include <atomic>
#include <list>
#include <memory>
#include <mutex>
#include <string>
#include <vector>

#include "backends/device.h"
#include "daemon/metrics.h"
#include "daemon/runtime/job.h"

namespace kiln::daemon {

// A batch that the device has been given.
struct Submission {
  backend::Device::Ticket ticket = 0;
  // Once it is set, the job is woken and the rest may be read.
  std::atomic<bool> done = false;
  backend::Outcome outcome;
  Clock::time_point finished;
};

// Owns one device and hands out turns on it, first come first served. A turn is one batch, and it
// ends when the device finishes, whatever the job is doing by then.
class Scheduler {
 public:
  Scheduler(std::unique_ptr<backend::Device> device, Metrics& metrics);

  backend::Device& device() const { return *device_; }
  const backend::DeviceInfo& info() const { return info_; }
  // A hash of all that programs and their speed depend on: the compiler, the device and its driver.
  const std::string& fingerprint() const { return fingerprint_; }
  bool healthy() const { return healthy_; }

  // Waits for a turn, not for the batch. If the job is cancelled first, nothing runs.
  Task<absl::StatusOr<std::shared_ptr<Submission>>> Submit(Job& job,
                                                           std::vector<backend::Command> batch);

 private:
  bool TakeTurn(Job& job);
  void EndTurn(const backend::Outcome& outcome);
  // Needs `mutex_`.
  void WakeNext();

  Metrics& metrics_;
  const backend::DeviceInfo info_;
  const std::string fingerprint_;
  std::atomic<bool> healthy_ = true;

  std::mutex mutex_;
  std::list<Job*> waiting_;
  int turns_ = 0;

  // Last, because its threads use the rest until it is destroyed.
  std::unique_ptr<backend::Device> device_;
};

}  // namespace kiln::daemon
