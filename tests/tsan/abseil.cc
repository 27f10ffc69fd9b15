// The packaged abseil is not instrumented, so ThreadSanitizer would miss the order that its locks
// give. The linker sends Kiln's calls to them through these, which tell it.

#include <sanitizer/tsan_interface.h>

#include "absl/base/internal/spinlock_wait.h"
#include "absl/synchronization/mutex.h"

namespace kiln::tsan {

using absl::base_internal::SchedulingMode;
using absl::base_internal::SpinLockWaitTransition;
using absl::synchronization_internal::KernelTimeout;

// CMakeLists.txt has the mangled names.
#define KILN_WRAP(name, symbol, ...)                                          \
  using name##Type = __VA_ARGS__;                                             \
  [[gnu::visibility("default")]] name##Type Real##name asm("__real_" symbol); \
  [[gnu::visibility("default")]] name##Type name asm("__wrap_" symbol)

KILN_WRAP(Lock, KILN_LOCK, void(absl::Mutex*));
KILN_WRAP(Unlock, KILN_UNLOCK, void(absl::Mutex*));
KILN_WRAP(LockWhen, KILN_LOCK_WHEN,
          bool(absl::Mutex*, const absl::Condition&, KernelTimeout, bool));
KILN_WRAP(AwaitOnce, KILN_AWAIT_ONCE,
          uint32_t(std::atomic<uint32_t>*, int, const SpinLockWaitTransition*, SchedulingMode));

void Lock(absl::Mutex* mutex) {
  RealLock(mutex);
  __tsan_acquire(mutex);
}

void Unlock(absl::Mutex* mutex) {
  __tsan_release(mutex);
  RealUnlock(mutex);
}

bool LockWhen(absl::Mutex* mutex, const absl::Condition& condition, KernelTimeout timeout,
              bool write) {
  // Whichever thread unlocks the mutex tests the condition, before it really lets go.
  struct Waiter {
    absl::Mutex* mutex;
    const absl::Condition& condition;
  } waiter = {mutex, condition};
  bool (*const test)(void*) = [](void* argument) {
    const Waiter& waiting = *static_cast<Waiter*>(argument);
    __tsan_acquire(waiting.mutex);
    __tsan_acquire(argument);
    const bool holds = waiting.condition.Eval();
    __tsan_release(waiting.mutex);
    return holds;
  };
  __tsan_release(&waiter);
  const bool holds =
      RealLockWhen(mutex, absl::Condition(test, static_cast<void*>(&waiter)), timeout, write);
  __tsan_acquire(mutex);
  return holds;
}

// The slow path of absl::call_once.
uint32_t AwaitOnce(std::atomic<uint32_t>* state, int count,
                   const SpinLockWaitTransition* transitions, SchedulingMode mode) {
  const uint32_t found = RealAwaitOnce(state, count, transitions, mode);
  __tsan_acquire(state);
  return found;
}

}  // namespace kiln::tsan
