#pragma once

#include <atomic>
#include <functional>
#include <list>
#include <memory>
#include <mutex>
#include <string>
#include <vector>

#include "daemon/metrics.h"
#include "daemon/runtime/fair_queue.h"
#include "daemon/runtime/guarded_device.h"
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

// Owns one device, from its opening to its loss, and shares its memory and time out among tenants.
// A turn is one batch, and it ends when the device finishes, whatever the job is doing by then.
class Scheduler {
 public:
  // `on_loss` is called once, on any thread, and must not block.
  Scheduler(std::unique_ptr<backend::Device> device, Metrics& metrics,
            std::function<void()> on_loss);

  GuardedDevice& device() const { return device_; }
  const backend::DeviceInfo& info() const { return device_.info(); }
  // No other scheduler of the process has had it.
  uint64_t serial() const { return serial_; }
  // A hash of all that programs and their speed depend on: the compiler, the device and its driver.
  const std::string& fingerprint() const { return fingerprint_; }
  bool healthy() const { return device_.health().ok(); }
  // The share of the last several seconds for which it was busy.
  double RecentLoad();

  // Memory that counts against the tenant's quotas for as long as it lives.
  absl::StatusOr<std::shared_ptr<backend::Buffer>> Allocate(Tenant& tenant, int64_t bytes);
  // Waits for a turn, not for the batch. If the job is cancelled first, nothing runs.
  Task<absl::StatusOr<std::shared_ptr<Submission>>> Submit(Job& job,
                                                           std::vector<backend::Command> batch);
  // Stops the running batch if it has held the device for longer than its tenant may. Its outcome
  // is then kResourceExhausted.
  void StopOverrun();

 private:
  // A batch with kernels that the device has not finished.
  struct Turn {
    Tenant* tenant = nullptr;
    Submission* submission = nullptr;
    bool overran = false;
  };

  bool TryToBegin(FairQueue& queue, Job& job, const std::shared_ptr<Submission>& submission,
                  std::vector<backend::Command>& batch);
  void End(FairQueue& queue, Tenant& tenant, Submission& submission);
  // These need `mutex_`.
  static void WakeNext(const FairQueue& queue);
  int64_t MillisecondsHeld(Clock::time_point now) const;
  void AgeLoad(Clock::time_point now);

  static inline std::atomic<uint64_t> serials_ = 0;

  Metrics& metrics_;
  const uint64_t serial_ = ++serials_;
  const std::string fingerprint_;

  // Held from the beginning of a turn until the device has its batch, so that `turns_` is in the
  // device's order. It comes before `mutex_`.
  std::mutex handover_mutex_;
  std::mutex mutex_;
  // Batches of nothing but transfers run beside the others, and take turns among themselves.
  FairQueue computing_;
  FairQueue transferring_;
  // The first has had the device since `held_since_`.
  std::list<Turn> turns_;
  Clock::time_point held_since_;
  double load_ = 0;
  Clock::time_point load_time_;

  // Last, because its threads use the rest until it is destroyed.
  mutable GuardedDevice device_;
};

}  // namespace kiln::daemon
