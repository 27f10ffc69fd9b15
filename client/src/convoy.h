#pragma once

#include <cstdint>
#include <exception>
#include <functional>
#include <mutex>
#include <stop_token>

#include "absl/functional/function_ref.h"
#include "client/src/connection.h"
#include "kiln/error.h"
#include "kiln/transfer.h"

namespace kiln::internal {

// Spreads one transfer over several connections, and sees it through their failures.
class Convoy {
 public:
  // What one lane has yet to move. Pieces are whole elements of any type, but for the last.
  struct Piece {
    int lane = 0;
    uint64_t begin = 0;
    uint64_t end = 0;
    // Breaks so far.
    int setbacks = 0;
  };

  Convoy(Connection& connection, uint64_t total, const TransferOptions& options,
         const Limits& limits);

  // For its calls, which are also stopped when one lane fails.
  const Limits& limits() const { return limits_; }
  bool single_piece() const;

  // Calls `move` until each piece is used up, from a thread for each lane. It must move the
  // piece's `begin` past what has arrived for certain, and tell `Report`.
  void Run(absl::FunctionRef<void(Piece&)> move);
  // For a call that carries no piece and is safe to repeat.
  void Persist(absl::FunctionRef<void()> call);
  void Report(uint64_t bytes);

 private:
  void Work(int lane, absl::FunctionRef<void(Piece&)> move);
  bool Take(Piece& piece);
  // In a handler. Rethrows unless the connection broke and another try is allowed.
  void Recover(const Error& error, int lane, int failures);

  Connection& connection_;
  const uint64_t total_;
  const TransferOptions& options_;
  std::stop_source stop_;
  std::stop_callback<std::function<void()>> forward_stop_;
  Limits limits_;

  std::mutex mutex_;
  uint64_t taken_ = 0;
  std::exception_ptr failure_;

  std::mutex progress_mutex_;
  uint64_t done_ = 0;
};

// Carries what a caller's own function threw past `Convoy`, which might take it for a failure of
// its connection and try again.
struct CallersException : std::nested_exception {};

template <typename Function, typename... Arguments>
void CallBack(const Function& function, const Arguments&... arguments) {
  try {
    function(arguments...);
  } catch (...) {
    throw CallersException();  // NOLINT(bugprone-std-exception-baseclass)
  }
}

}  // namespace kiln::internal
