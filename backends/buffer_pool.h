#pragma once

#include <algorithm>
#include <atomic>
#include <chrono>
#include <cstdint>
#include <list>
#include <map>
#include <memory>
#include <mutex>
#include <string_view>

#include "absl/functional/any_invocable.h"
#include "absl/functional/function_ref.h"
#include "absl/status/statusor.h"
#include "backends/device.h"
#include "backends/housekeeper.h"

namespace kiln::backend {

// How long a device keeps memory that it has no use for.
inline constexpr auto kKeepTime = std::chrono::seconds(5);
inline constexpr int64_t kBufferPadding = 16;

constexpr int64_t RoundUp(int64_t value, int64_t multiple) {
  return (value + multiple - 1) / multiple * multiple;
}

// What a Buffer of that size takes.
constexpr int64_t PaddedBytes(int64_t bytes) {
  return RoundUp(std::max<int64_t>(bytes, 1), kBufferPadding);
}

// Memory from a device's driver, which goes back when this is destroyed.
class Block {
 public:
  explicit Block(int64_t bytes) : bytes_(bytes) {}
  Block(const Block&) = delete;
  Block& operator=(const Block&) = delete;
  virtual ~Block() = default;

  int64_t bytes() const { return bytes_; }

 private:
  int64_t bytes_;
};

// Hands out a device's buffers, within its budget. The driver takes milliseconds over a large
// block, so one that is let go waits in a pool for the next buffer of about its size. The pool
// gives way to whatever needs its room. Thread-safe.
class BufferPool {
 public:
  using Clock = std::chrono::steady_clock;
  // Is given a padded size, and is called by one thread at a time.
  using Supply = absl::AnyInvocable<absl::StatusOr<std::unique_ptr<Block>>(int64_t bytes)>;

  // `housekeeper` is told when the pool has something to Trim. `info` must be final. Devices that
  // draw on the same memory have one budget between them: all that are not GPUs, and those on one
  // `card`, which is the UUID of its Vulkan device if that is not this one's.
  BufferPool(const DeviceInfo& info, Housekeeper& housekeeper, Supply supply,
             std::string_view card = {});
  BufferPool(const BufferPool&) = delete;
  BufferPool& operator=(const BufferPool&) = delete;
  ~BufferPool();

  // It is an OrderedBuffer.
  absl::StatusOr<std::shared_ptr<Buffer>> Allocate(int64_t bytes);
  // Gives the driver what joined the pool before that time.
  void Trim(Clock::time_point before);

  // Calls `create`, and if the driver is out of memory, empties the pool and calls it again.
  template <typename Create>
  auto WithRoom(const Create& create) {
    const std::scoped_lock lock(driver_mutex_);
    auto created = create();
    if (!absl::IsResourceExhausted(created.status())) return created;
    Evict([](const Spare&) { return true; });
    return create();
  }

  int64_t in_use() const { return in_use_; }
  int64_t pooled() const { return pooled_; }

  // `buffer` must have come from a BufferPool. The block may be longer than it.
  static const Block& BlockOf(const Buffer& buffer);

 private:
  class Loan;
  struct SharedBudget;
  struct Spare;
  using SparesBySize = std::multimap<int64_t, std::list<Spare>::iterator>;
  struct Spare {
    std::unique_ptr<Block> block;
    Clock::time_point since;
    // Of the buffer that had it last.
    uint64_t owner = 0;
    int64_t owned_bytes = 0;
    SparesBySize::iterator entry;
  };

  void TakeBack(std::unique_ptr<Block> block, const Buffer& buffer);
  void Refund(int64_t padded);
  // Empties the pools of all that share the budget, if they take more than it.
  void MakeSharedRoom();
  // Frees the oldest spare for as long as `unwanted` says so. Needs `driver_mutex_`.
  void Evict(absl::FunctionRef<bool(const Spare&)> unwanted);
  // These need `mutex_`. LendFitting gives null if nothing fits.
  absl::Status Charge(int64_t bytes);
  std::shared_ptr<Buffer> LendFitting(int64_t bytes);
  std::unique_ptr<Block> Take(std::list<Spare>::iterator spare);

  const DeviceInfo& info_;
  Housekeeper& housekeeper_;
  Supply supply_;
  SharedBudget& shared_;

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

}  // namespace kiln::backend
