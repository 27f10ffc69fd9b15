#pragma once

#include <condition_variable>
#include <list>
#include <mutex>
#include <optional>
#include <thread>

#include "absl/container/flat_hash_map.h"
#include "absl/functional/any_invocable.h"
#include "daemon/runtime/tenant.h"

namespace kiln::daemon {

// Runs compiles, which may take minutes and cannot be interrupted. One that a call waits for gets a
// thread at once, unless its tenant has as many as are still free: so a tenant takes at most half
// of what the others leave. An idle pool has no threads. Destroying it waits for all that was
// posted.
class CompilePool {
 public:
  using Work = absl::AnyInvocable<void()>;

  // It bounds the memory that compiles take.
  static constexpr size_t kMaxThreads = 32;

  CompilePool();
  ~CompilePool();

  void Post(const Tenant& tenant, Work work);
  // For what nobody waits for yet. It runs, in the order posted, only while a core is spare.
  void PostAhead(const Tenant& tenant, Work work);

 private:
  using Threads = std::list<std::thread>;

  struct Posted {
    const Tenant* tenant = nullptr;
    Work work;
  };

  // These three need `mutex_`.
  bool MayStart(const Tenant& tenant, bool ahead);
  // The first that may start, which then counts as running.
  std::optional<Posted> TakeNext();
  // Adds a thread, which ends at once if another has taken the work.
  void Grow();
  void Serve(Threads::iterator self);

  const size_t cores_;

  std::mutex mutex_;
  std::condition_variable idle_;
  std::list<Posted> awaited_;
  std::list<Posted> ahead_;
  Threads threads_;
  size_t running_ = 0;
  absl::flat_hash_map<const Tenant*, size_t> running_of_;
  // The thread that ended last. The next to end joins it.
  std::thread ended_;
};

}  // namespace kiln::daemon
