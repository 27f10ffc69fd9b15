#include "daemon/runtime/compile_pool.h"

#include <algorithm>
#include <utility>

namespace kiln::daemon {

CompilePool::CompilePool()
    : cores_(std::clamp<size_t>(std::thread::hardware_concurrency(), 2, kMaxThreads / 2)) {}

CompilePool::~CompilePool() {
  std::unique_lock lock(mutex_);
  idle_.wait(lock, [&] { return threads_.empty(); });
  lock.unlock();
  if (ended_.joinable()) ended_.join();
}

void CompilePool::Post(const Tenant& tenant, Work work) {
  const std::scoped_lock lock(mutex_);
  awaited_.push_back({&tenant, std::move(work)});
  if (MayStart(tenant, /*ahead=*/false)) Grow();
}

void CompilePool::PostAhead(const Tenant& tenant, Work work) {
  const std::scoped_lock lock(mutex_);
  ahead_.push_back({&tenant, std::move(work)});
  if (MayStart(tenant, /*ahead=*/true)) Grow();
}

bool CompilePool::MayStart(const Tenant& tenant, bool ahead) {
  return (!ahead || running_ < cores_) && running_of_[&tenant] < kMaxThreads - running_;
}

std::optional<CompilePool::Posted> CompilePool::TakeNext() {
  for (std::list<Posted>* queue : {&awaited_, &ahead_}) {
    const auto next = std::ranges::find_if(
        *queue, [&](const Posted& posted) { return MayStart(*posted.tenant, queue == &ahead_); });
    if (next == queue->end()) continue;
    Posted posted = std::move(*next);
    queue->erase(next);
    ++running_;
    ++running_of_[posted.tenant];
    return posted;
  }
  return std::nullopt;
}

void CompilePool::Grow() {
  if (threads_.size() == kMaxThreads) return;
  // The list is joined on only once the thread has started, which may throw.
  Threads added(1);
  added.front() = std::thread(&CompilePool::Serve, this, added.begin());
  threads_.splice(threads_.end(), added);
}

void CompilePool::Serve(Threads::iterator self) {
  std::unique_lock lock(mutex_);
  while (std::optional<Posted> next = TakeNext()) {
    lock.unlock();
    std::exchange(next->work, nullptr)();
    lock.lock();
    --running_;
    --running_of_[next->tenant];
  }
  std::thread previous = std::exchange(ended_, std::move(*self));
  threads_.erase(self);
  idle_.notify_all();
  lock.unlock();
  if (previous.joinable()) previous.join();
}

}  // namespace kiln::daemon
