#pragma once

#include <atomic>
#include <chrono>
#include <condition_variable>
#include <coroutine>
#include <cstdint>
#include <deque>
#include <memory>
#include <mutex>
#include <string>
#include <thread>
#include <vector>

#include "absl/functional/any_invocable.h"
#include "absl/functional/function_ref.h"
#include "absl/status/status.h"
#include "daemon/runtime/task.h"
#include "daemon/runtime/tenant.h"

namespace kiln::daemon {

class Scheduler;

using Clock = std::chrono::steady_clock;

inline double Seconds(Clock::duration duration) {
  return std::chrono::duration<double>(duration).count();
}

// Runs work in the order posted. Destroying it waits for all that was posted.
class ThreadPool {
 public:
  explicit ThreadPool(unsigned threads);

  void Post(absl::AnyInvocable<void()> work);

 private:
  void Work(const std::stop_token& stop);

  std::mutex mutex_;
  std::condition_variable_any posted_;
  std::deque<absl::AnyInvocable<void()>> queue_;
  std::vector<std::jthread> threads_;
};

// One call in progress. Its coroutine waits in one way only: it tests a condition and parks, and
// whatever changes the condition wakes it. A needless wake is harmless.
class Job : public std::enable_shared_from_this<Job> {
 public:
  struct Parking : std::suspend_always {
    bool await_suspend(std::coroutine_handle<> coroutine) const;
    Job& job;
  };
  struct Yielding : std::suspend_always {
    void await_suspend(std::coroutine_handle<> coroutine) const { job.Post(coroutine); }
    Job& job;
  };

  Job(ThreadPool& pool, Tenant& owner, std::string workspace)
      : pool_(pool), owner_(owner), workspace_(std::move(workspace)) {}
  // A part of `parent`'s call. It has no turns of its own: it is resumed in the parent's.
  explicit Job(std::shared_ptr<Job> parent)
      : pool_(parent->pool_), owner_(parent->owner_), parent_(std::move(parent)) {}

  Tenant& owner() const { return owner_; }
  const std::string& tenant() const { return owner_.name(); }
  // The name that the call gave, if any.
  const std::string& workspace() const { return parent_ ? parent_->workspace_ : workspace_; }

  // The device whose loss is to cancel it; null until it has one.
  const Scheduler* device() const { return device_; }
  void set_device(const Scheduler& device) { device_ = &device; }

  // What the device has finished for it. Any thread may look, and only its coroutine adds.
  uint64_t launches() const { return launches_.load(std::memory_order_relaxed); }
  double device_seconds() const { return device_seconds_.load(std::memory_order_relaxed); }
  void AddFinished(uint64_t count, double seconds) {
    launches_.store(launches() + count, std::memory_order_relaxed);
    device_seconds_.store(device_seconds() + seconds, std::memory_order_relaxed);
  }

  // These four are safe from any thread. The first reason to cancel is the one that stays.
  void Wake();
  void Cancel(absl::Status reason);
  bool cancelled() const { return cancelled_.load(std::memory_order_relaxed); }
  absl::Status status() const;
  // A Wake that goes on with the coroutine on this thread. For a child, only in its parent's turn.
  void Resume();
  // For the job's own coroutine. False if no child had been woken.
  bool ResumeChildren();

  // Awaiting it waits for the next Wake, unless there has been one since the last time.
  Parking Park() { return {{}, *this}; }
  // Awaiting it lets other jobs have the thread.
  Yielding Yield() { return {{}, *this}; }
  // Waits until `ready` returns true, or fails if the job is cancelled first.
  Task<> Until(absl::FunctionRef<bool()> ready);

 private:
  std::coroutine_handle<> Unpark();
  void Post(std::coroutine_handle<> coroutine);

  ThreadPool& pool_;
  Tenant& owner_;
  const std::shared_ptr<Job> parent_;
  const std::string workspace_;
  std::atomic<const Scheduler*> device_ = nullptr;
  std::atomic<bool> cancelled_ = false;
  std::atomic<uint64_t> launches_ = 0;
  std::atomic<double> device_seconds_ = 0;

  mutable std::mutex mutex_;
  absl::Status reason_;
  std::coroutine_handle<> parked_;
  bool woken_ = false;
  std::vector<std::coroutine_handle<>> woken_children_;
};

}  // namespace kiln::daemon
