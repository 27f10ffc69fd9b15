#pragma once

#include <atomic>
#include <chrono>
#include <cstdint>
#include <list>
#include <map>
#include <memory>
#include <mutex>

#include "absl/functional/function_ref.h"
#include "absl/status/statusor.h"
#include "backends/housekeeper.h"
#include "backends/ordering.h"
#include "backends/vulkan/context.h"
#include "backends/vulkan/memory.h"

namespace kiln::backend::vulkan {

// Hands out a device's buffers, within its budget. The driver takes milliseconds over a large
// allocation, so one that is let go waits in a pool for the next buffer of about its size. The pool
// gives way to whatever needs its room. Thread-safe.
class Heap {
 public:
  using Clock = std::chrono::steady_clock;

  // `housekeeper` is told when the pool has something to Trim.
  Heap(const Context& context, Housekeeper& housekeeper)
      : context_(context), housekeeper_(housekeeper) {}

  absl::StatusOr<std::shared_ptr<Buffer>> Allocate(int64_t bytes);
  // For the backend's own needs, which are outside the budget.
  absl::StatusOr<std::unique_ptr<Allocation>> Create(Allocation::Kind kind, int64_t bytes);
  // Gives the driver what joined the pool before that time.
  void Trim(Clock::time_point before);

  int64_t in_use() const { return in_use_; }
  int64_t pooled() const { return pooled_; }

  // `buffer` must have come from a Heap. The allocation may be longer than it.
  static const Allocation& AllocationOf(const Buffer& buffer);

 private:
  class Loan;
  struct Spare;
  using SparesBySize = std::multimap<int64_t, std::list<Spare>::iterator>;
  struct Spare {
    std::unique_ptr<Allocation> allocation;
    Clock::time_point since;
    // Of the buffer that had it last.
    uint64_t owner = 0;
    int64_t owned_bytes = 0;
    SparesBySize::iterator entry;
  };

  void TakeBack(std::unique_ptr<Allocation> allocation, const Buffer& buffer);
  // Frees the oldest spare for as long as `unwanted` says so. Needs `driver_mutex_`.
  void Evict(absl::FunctionRef<bool(const Spare&)> unwanted);
  // These need `mutex_`. LendFitting gives null if nothing fits.
  std::shared_ptr<Buffer> LendFitting(int64_t bytes);
  std::unique_ptr<Allocation> Take(std::list<Spare>::iterator spare);

  const Context& context_;
  Housekeeper& housekeeper_;

  // Held while the driver allocates or frees, so that memory which has left the pool is never
  // missing from the driver too. It comes before `mutex_`.
  std::mutex driver_mutex_;
  std::mutex mutex_;
  // Oldest first.
  std::list<Spare> spares_;
  // Newest first within a size, so that a run which is repeated gets the same addresses.
  SparesBySize by_size_;
  std::atomic<int64_t> in_use_ = 0;
  std::atomic<int64_t> pooled_ = 0;
  // What the buffers in use hold beyond what they are charged for.
  int64_t slack_ = 0;
};

}  // namespace kiln::backend::vulkan
