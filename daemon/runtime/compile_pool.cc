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

void CompilePool::Post(Work work) {
  const std::scoped_lock lock(mutex_);
  awaited_.push_back(std::move(work));
  Grow();
}

void CompilePool::PostAhead(Work work) {
  const std::scoped_lock lock(mutex_);
  ahead_.push_back(std::move(work));
  Grow();
}

std::deque<CompilePool::Work>* CompilePool::QueueFor(size_t others) {
  if (!awaited_.empty() && others < kMaxThreads) return &awaited_;
  return !ahead_.empty() && others < cores_ ? &ahead_ : nullptr;
}

void CompilePool::Grow() {
  if (QueueFor(threads_.size()) == nullptr) return;
  // The list is joined on only once the thread has started, which may throw.
  Threads added(1);
  added.front() = std::thread(&CompilePool::Serve, this, added.begin());
  threads_.splice(threads_.end(), added);
}

void CompilePool::Serve(Threads::iterator self) {
  std::unique_lock lock(mutex_);
  while (std::deque<Work>* queue = QueueFor(threads_.size() - 1)) {
    Work work = std::move(queue->front());
    queue->pop_front();
    lock.unlock();
    std::exchange(work, nullptr)();
    lock.lock();
  }
  std::thread previous = std::exchange(ended_, std::move(*self));
  threads_.erase(self);
  idle_.notify_all();
  lock.unlock();
  if (previous.joinable()) previous.join();
}

}  // namespace kiln::daemon
