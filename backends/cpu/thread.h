#pragma once

#include <pthread.h>

#include <cstddef>
#include <memory>
#include <optional>
#include <utility>

#include "absl/functional/any_invocable.h"
#include "absl/status/statusor.h"

namespace kiln::backend::cpu {

// A thread with a stack of a known size; that of a std::thread is whatever `ulimit -s` says. It is
// joined when it is destroyed.
class Thread {
 public:
  static absl::StatusOr<std::unique_ptr<Thread>> Start(size_t stack_bytes,
                                                       absl::AnyInvocable<void()> work);
  explicit Thread(absl::AnyInvocable<void()> work) : work_(std::move(work)) {}
  Thread(const Thread&) = delete;
  Thread& operator=(const Thread&) = delete;
  ~Thread();

 private:
  absl::AnyInvocable<void()> work_;
  std::optional<pthread_t> handle_;
};

}  // namespace kiln::backend::cpu
