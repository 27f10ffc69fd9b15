// The coroutine type in which calls are written, so that one that waits holds no thread.
#pragma once

#include <atomic>
#include <coroutine>
#include <cstddef>
#include <optional>
#include <utility>

#include "common/status.h"
#include "daemon/errors.h"

// The macros of common/status.h, for coroutines.
#define KILN_CO_RETURN_IF_ERROR(...)              \
  do {                                            \
    absl::Status kiln_status = (__VA_ARGS__);     \
    if (!kiln_status.ok()) co_return kiln_status; \
  } while (false)

// NOLINTBEGIN(bugprone-macro-parentheses): `target` may be a declaration.
#define KILN_CO_ASSIGN_OR_RETURN(target, ...)                       \
  auto KILN_JOIN(kiln_result, __LINE__) = (__VA_ARGS__);            \
  if (!KILN_JOIN(kiln_result, __LINE__).ok()) {                     \
    co_return std::move(KILN_JOIN(kiln_result, __LINE__)).status(); \
  }                                                                 \
  target = *std::move(KILN_JOIN(kiln_result, __LINE__))
// NOLINTEND(bugprone-macro-parentheses)

namespace kiln::daemon {

// A small run makes some thirty coroutine frames, more and larger than malloc keeps at hand.
struct PooledFrame {
  static void* operator new(size_t bytes);
  static void operator delete(void* frame, size_t bytes);
};

// NOLINTBEGIN(readability-convert-member-functions-to-static): the language calls them on objects.

// Starts when it is awaited, and may end on another thread. `Result` is a Status or a StatusOr.
// Await one in the expression that makes it: it may refer to its arguments.
template <typename Result = absl::Status>
class [[nodiscard]] Task {
 public:
  struct promise_type;  // NOLINT(readability-identifier-naming)
  using Handle = std::coroutine_handle<promise_type>;

  // A task's end and its awaiter's suspension race, and the second to arrive goes on. Returning
  // the next handle would be shorter, but grows the stack wherever it is not a tail call.
  struct promise_type : PooledFrame {  // NOLINT(readability-identifier-naming)
    struct End : std::suspend_always {
      void await_suspend(Handle self) const noexcept {
        if (self.promise().arrived.exchange(true)) self.promise().awaiter.resume();
      }
    };
    Task get_return_object() { return Task(Handle::from_promise(*this)); }
    std::suspend_always initial_suspend() const { return {}; }
    End final_suspend() const noexcept { return {}; }
    void return_value(Result value) { result.emplace(std::move(value)); }
    void unhandled_exception() { result.emplace(CurrentException()); }

    std::coroutine_handle<> awaiter;
    std::atomic<bool> arrived = false;
    std::optional<Result> result;
  };

  Task(Task&& other) noexcept : handle_(std::exchange(other.handle_, nullptr)) {}
  ~Task() {
    if (handle_) handle_.destroy();
  }

  bool await_ready() const { return false; }
  bool await_suspend(std::coroutine_handle<> awaiter) {
    promise_type& promise = handle_.promise();
    promise.awaiter = awaiter;
    handle_.resume();
    return !promise.arrived.exchange(true);
  }
  Result await_resume() { return *std::move(handle_.promise().result); }

 private:
  explicit Task(Handle handle) : handle_(handle) {}

  Handle handle_;
};

// The outermost coroutine of a call: it starts when this result is discarded, and frees itself. It
// cannot start sooner: GCC counts the call that makes a coroutine as a user of its frame, and not
// atomically, so that call must have returned before another thread can end the coroutine.
class Detached {
 public:
  struct promise_type : PooledFrame {  // NOLINT(readability-identifier-naming)
    Detached get_return_object() {
      return Detached(std::coroutine_handle<promise_type>::from_promise(*this));
    }
    std::suspend_always initial_suspend() const { return {}; }
    std::suspend_never final_suspend() const noexcept { return {}; }
    void return_void() const {}
    void unhandled_exception() const { std::terminate(); }
  };

  Detached(Detached&& other) noexcept : handle_(std::exchange(other.handle_, nullptr)) {}
  ~Detached() {
    if (handle_) handle_.resume();
  }

 private:
  explicit Detached(std::coroutine_handle<> handle) : handle_(handle) {}

  std::coroutine_handle<> handle_;
};

// NOLINTEND(readability-convert-member-functions-to-static)

// The stream to a client.
template <typename Message>
class Sink {
 public:
  virtual ~Sink() = default;
  // Waits while the client is behind.
  virtual Task<> Send(Message message) = 0;
};

// The stream from a client.
template <typename Message>
class Source {
 public:
  virtual ~Source() = default;
  // False once the client has ended the stream.
  virtual Task<absl::StatusOr<bool>> Receive(Message& message) = 0;
};

}  // namespace kiln::daemon
