#pragma once

#include <chrono>

namespace kiln::backend {

// Several times what it costs to put a thread to sleep and wake it again.
inline constexpr std::chrono::duration<double> kPollTime = std::chrono::microseconds(200);

// Tests `ready` until it holds or kPollTime is over; the caller then waits in the usual way. It is
// for work on a GPU: on a CPU it would take a core from the work itself.
template <typename Ready>
void PollBriefly(const Ready& ready) {
  const auto start = std::chrono::steady_clock::now();
  while (!ready() && std::chrono::steady_clock::now() - start < kPollTime) {
  }
}

}  // namespace kiln::backend
