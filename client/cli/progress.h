#pragma once

#include <chrono>
#include <cstdint>
#include <mutex>
#include <stop_token>
#include <string>
#include <thread>

namespace kiln::cli {

// Shows on standard error how some work is going, if that is a terminal and the work is not over at
// once. It leaves nothing on the screen. Thread-safe.
class ProgressBar {
 public:
  explicit ProgressBar(std::string label);
  ProgressBar(const ProgressBar&) = delete;
  ProgressBar& operator=(const ProgressBar&) = delete;
  ~ProgressBar();

  bool visible() const { return painter_.joinable(); }

  void SetLabel(std::string label);
  // With a `total` of zero, how much is left is not known.
  void Set(uint64_t done, uint64_t total, std::string detail);
  void SetBytes(uint64_t done, uint64_t total);

 private:
  using Clock = std::chrono::steady_clock;

  void Paint(const std::stop_token& stop);
  // Needs the mutex.
  std::string Line(int columns, int frame) const;

  const Clock::time_point start_ = Clock::now();
  std::mutex mutex_;
  std::string label_;
  std::string detail_;
  uint64_t done_ = 0;
  uint64_t total_ = 0;
  // Where the count of this total was first seen, from which the time left is guessed.
  Clock::time_point first_time_;
  uint64_t first_done_ = 0;
  std::jthread painter_;
};

}  // namespace kiln::cli
