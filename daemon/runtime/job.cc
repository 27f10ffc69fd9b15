#include "daemon/runtime/job.h"

#include <utility>

namespace kiln::daemon {

ThreadPool::ThreadPool(unsigned threads) {
  for (unsigned i = 0; i < threads; ++i) {
    threads_.emplace_back([this](const std::stop_token& stop) { Work(stop); });
  }
}

void ThreadPool::Post(absl::AnyInvocable<void()> work) {
  const std::scoped_lock lock(mutex_);
  queue_.push_back(std::move(work));
  posted_.notify_one();
}

void ThreadPool::Work(const std::stop_token& stop) {
  while (true) {
    std::unique_lock lock(mutex_);
    if (!posted_.wait(lock, stop, [&] { return !queue_.empty(); })) return;
    absl::AnyInvocable<void()> work = std::move(queue_.front());
    queue_.pop_front();
    lock.unlock();
    work();
  }
}

bool Job::Parking::await_suspend(std::coroutine_handle<> coroutine) const {
  const std::scoped_lock lock(job.mutex_);
  if (std::exchange(job.woken_, false)) return false;
  job.parked_ = coroutine;
  return true;
}

std::coroutine_handle<> Job::Unpark() {
  const std::scoped_lock lock(mutex_);
  woken_ = !parked_;
  return std::exchange(parked_, nullptr);
}

void Job::Post(std::coroutine_handle<> coroutine) {
  if (parent_ == nullptr) {
    pool_.Post(coroutine);
    return;
  }
  {
    const std::scoped_lock lock(parent_->mutex_);
    parent_->woken_children_.push_back(coroutine);
    if (parent_->woken_children_.size() > 1) return;
  }
  parent_->Wake();
}

void Job::Wake() {
  if (const std::coroutine_handle<> coroutine = Unpark()) Post(coroutine);
}

void Job::Resume() {
  if (const std::coroutine_handle<> coroutine = Unpark()) coroutine.resume();
}

bool Job::ResumeChildren() {
  std::vector<std::coroutine_handle<>> woken;
  {
    const std::scoped_lock lock(mutex_);
    woken.swap(woken_children_);
  }
  for (const std::coroutine_handle<> coroutine : woken) coroutine.resume();
  return !woken.empty();
}

void Job::Cancel(absl::Status reason) {
  {
    const std::scoped_lock lock(mutex_);
    reason_.Update(std::move(reason));
    cancelled_ = true;
  }
  Wake();
}

absl::Status Job::status() const {
  const std::scoped_lock lock(mutex_);
  return reason_;
}

Task<> Job::Until(absl::FunctionRef<bool()> ready) {
  while (!cancelled()) {
    if (ready()) co_return absl::OkStatus();
    co_await Park();
  }
  co_return status();
}

}  // namespace kiln::daemon
