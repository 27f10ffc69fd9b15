#include "backends/vulkan/heap.h"

#include <algorithm>
#include <iterator>
#include <utility>

#include "absl/strings/str_cat.h"
#include "backends/vulkan/api.h"

namespace kiln::backend::vulkan {
namespace {

// Slack cannot be had back, so all of it together must fit in what the budget leaves to the driver.
constexpr int64_t kMaxSlackBytes = 128 << 20;

}  // namespace

class Heap::Loan final : public OrderedBuffer {
 public:
  Loan(Heap& heap, std::unique_ptr<Allocation> allocation, int64_t bytes)
      : heap_(heap), allocation_(std::move(allocation)), bytes_(bytes) {}
  ~Loan() override { heap_.TakeBack(std::move(allocation_), *this); }

  int64_t bytes() const override { return bytes_; }
  const Allocation& allocation() const { return *allocation_; }

 private:
  Heap& heap_;
  std::unique_ptr<Allocation> allocation_;
  int64_t bytes_;
};

absl::StatusOr<std::shared_ptr<Buffer>> Heap::Allocate(int64_t bytes) {
  const DeviceInfo& info = context_.capabilities.info;
  if (bytes > info.max_buffer_bytes) {
    return absl::ResourceExhaustedError(absl::StrCat("an array of ", bytes,
                                                     " bytes is too large for ", info.name,
                                                     ", whose largest is ", info.max_buffer_bytes));
  }
  const int64_t padded = PaddedBytes(bytes);
  {
    const std::scoped_lock lock(mutex_);
    if (padded > info.memory_bytes - in_use_) {
      return absl::ResourceExhaustedError(
          absl::StrCat(info.name, " is out of memory: ", bytes, " bytes are needed, and ",
                       info.memory_bytes - in_use_, " of ", info.memory_bytes, " are free"));
    }
    in_use_ += padded;
    if (std::shared_ptr<Buffer> pooled = LendFitting(bytes)) return pooled;
  }

  {
    // The quarter keeps sizes that never come again from filling the device.
    const std::scoped_lock lock(driver_mutex_);
    Evict([&](const Spare&) {
      return pooled_ > std::min(info.memory_bytes - in_use_, info.memory_bytes / 4);
    });
  }
  auto allocation = Create(Allocation::Kind::kArray, padded);
  if (!allocation.ok()) {
    in_use_ -= padded;
    return allocation.status();
  }
  return std::make_shared<Loan>(*this, *std::move(allocation), bytes);
}

absl::StatusOr<std::unique_ptr<Allocation>> Heap::Create(Allocation::Kind kind, int64_t bytes) {
  const std::scoped_lock lock(driver_mutex_);
  auto allocation = Allocation::Create(context_, kind, bytes);
  if (!absl::IsResourceExhausted(allocation.status())) return allocation;
  Evict([](const Spare&) { return true; });
  return Allocation::Create(context_, kind, bytes);
}

void Heap::Trim(Clock::time_point before) {
  const std::scoped_lock lock(driver_mutex_);
  Evict([&](const Spare& spare) { return spare.since < before; });
}

const Allocation& Heap::AllocationOf(const Buffer& buffer) {
  return static_cast<const Loan&>(buffer).allocation();
}

void Heap::TakeBack(std::unique_ptr<Allocation> allocation, const Buffer& buffer) {
  const int64_t charged = PaddedBytes(buffer.bytes());
  {
    const std::scoped_lock lock(mutex_);
    const int64_t bytes = allocation->bytes();
    spares_.push_back({std::move(allocation), Clock::now(), buffer.owner, buffer.bytes()});
    spares_.back().entry =
        by_size_.emplace_hint(by_size_.lower_bound(bytes), bytes, std::prev(spares_.end()));
    in_use_ -= charged;
    slack_ -= bytes - charged;
    pooled_ += bytes;
  }
  housekeeper_.Notify();
}

void Heap::Evict(absl::FunctionRef<bool(const Spare&)> unwanted) {
  while (true) {
    // Declared before the lock, so that it is freed after that is released.
    std::unique_ptr<Allocation> evicted;
    const std::scoped_lock lock(mutex_);
    if (spares_.empty() || !unwanted(spares_.front())) return;
    evicted = Take(spares_.begin());
  }
}

std::shared_ptr<Buffer> Heap::LendFitting(int64_t bytes) {
  const int64_t padded = PaddedBytes(bytes);
  const auto smallest = by_size_.lower_bound(padded);
  if (smallest == by_size_.end()) return nullptr;
  const int64_t slack = smallest->first - padded;
  const int64_t most = std::min(kMaxSlackBytes, context_.capabilities.info.memory_bytes / 64);
  if (slack > std::min(padded / 8, most - slack_)) return nullptr;
  slack_ += slack;
  const auto spare = smallest->second;
  const uint64_t owner = bytes <= spare->owned_bytes ? spare->owner : 0;
  auto loan = std::make_shared<Loan>(*this, Take(spare), bytes);
  loan->owner = owner;
  return loan;
}

std::unique_ptr<Allocation> Heap::Take(std::list<Spare>::iterator spare) {
  std::unique_ptr<Allocation> allocation = std::move(spare->allocation);
  pooled_ -= allocation->bytes();
  by_size_.erase(spare->entry);
  spares_.erase(spare);
  return allocation;
}

}  // namespace kiln::backend::vulkan
