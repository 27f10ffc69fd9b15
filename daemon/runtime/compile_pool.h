#pragma once

#include <condition_variable>
#include <deque>
#include <list>
#include <mutex>
#include <thread>

#include "absl/functional/any_invocable.h"

namespace kiln::daemon {

// Runs compiles, which may take minutes and cannot be interrupted. One that a call waits for gets a
// thread at once, so that it is never behind another; a call waits for one at a time. An idle pool
// has no threads. Destroying it waits for all that was posted.
class CompilePool {
 public:
  using Work = absl::AnyInvocable<void()>;

  // It bounds the memory that compiles take.
  static constexpr size_t kMaxThreads = 32;

  CompilePool();
  ~CompilePool();

  void Post(Work work);
  // For what nobody waits for yet. It runs, in the order posted, only while a core is spare.
  void PostAhead(Work work);

 private:
  using Threads = std::list<std::thread>;

  // Where a thread beside so many others takes its work from; null if it is not needed. These two
  // need `mutex_`.
  std::deque<Work>* QueueFor(size_t others);
  void Grow();
  void Serve(Threads::iterator self);

  const size_t cores_;

  std::mutex mutex_;
  std::condition_variable idle_;
  std::deque<Work> awaited_;
  std::deque<Work> ahead_;
  Threads threads_;
  // The thread that ended last. The next to end joins it.
  std::thread ended_;
};

}  // namespace kiln::daemon
