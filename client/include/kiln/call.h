#pragma once

#include <chrono>
#include <optional>
#include <stop_token>

namespace kiln {

// Any `std::chrono` duration. With none, a call may take as long as it needs.
using Timeout = std::optional<std::chrono::duration<double>>;

// What ends a call early, here and on the daemon.
struct CallOptions {
  // The call then throws kDeadlineExceeded.
  Timeout timeout = std::nullopt;
  // The call then throws kCancelled.
  std::stop_token stop{};  // NOLINT(readability-redundant-member-init): may be left out.
};

}  // namespace kiln
