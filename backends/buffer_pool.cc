#include "backends/buffer_pool.h"

#include <algorithm>
#include <iterator>
#include <string>
#include <utility>
#include <vector>

#include "absl/base/no_destructor.h"
#include "absl/strings/str_cat.h"
#include "backends/host.h"
#include "backends/ordering.h"

namespace kiln::backend {
namespace {

// Slack cannot be had back, so all of it together must fit in what the budget leaves to the driver.
constexpr int64_t kMaxSlackBytes = 128 << 20;

}  // namespace

struct BufferPool::SharedBudget {
  // That of the host's RAM, if `card` is empty.
  static SharedBudget& Of(std::string_view card) {
    static absl::NoDestructor<std::map<std::string, SharedBudget>> budgets;
    static std::mutex finding;
    const std::scoped_lock lock(finding);
    return (*budgets)[std::string(card)];
  }

  std::atomic<int64_t> bytes = 0;
  std::atomic<int64_t> in_use = 0;
  // It comes before any pool's own.
  std::mutex mutex;
  std::vector<BufferPool*> pools;
};

class BufferPool::Loan final : public OrderedBuffer {
 public:
  Loan(BufferPool& pool, std::unique_ptr<Block> block, int64_t bytes)
      : pool_(pool), block_(std::move(block)), bytes_(bytes) {}
  ~Loan() override { pool_.TakeBack(std::move(block_), *this); }

  int64_t bytes() const override { return bytes_; }
  const Block& block() const { return *block_; }

 private:
  BufferPool& pool_;
  std::unique_ptr<Block> block_;
  int64_t bytes_;
};

BufferPool::BufferPool(const DeviceInfo& info, Housekeeper& housekeeper, Supply supply,
                       std::string_view card)
    : info_(info),
      housekeeper_(housekeeper),
      supply_(std::move(supply)),
      shared_(SharedBudget::Of(!info.gpu      ? ""
                               : card.empty() ? std::string_view(info.uuid)
                                              : card)) {
  const std::scoped_lock lock(shared_.mutex);
  const int64_t others = shared_.pools.empty() ? 0 : shared_.bytes.load();
  shared_.bytes = info.gpu ? std::max(others, info.memory_bytes) : HostMemoryBytes() / 2;
  shared_.pools.push_back(this);
}

BufferPool::~BufferPool() {
  const std::scoped_lock lock(shared_.mutex);
  std::erase(shared_.pools, this);
}

absl::StatusOr<std::shared_ptr<Buffer>> BufferPool::Allocate(int64_t bytes) {
  if (bytes > info_.max_buffer_bytes) {
    return absl::ResourceExhaustedError(
        absl::StrCat("an array of ", bytes, " bytes is too large for ", info_.name,
                     ", whose largest is ", info_.max_buffer_bytes));
  }
  const int64_t padded = PaddedBytes(bytes);
  {
    const std::scoped_lock lock(mutex_);
    if (absl::Status status = Charge(bytes); !status.ok()) return status;
    if (std::shared_ptr<Buffer> pooled = LendFitting(bytes)) return pooled;
  }

  {
    // The quarter keeps sizes that never come again from filling the device.
    const std::scoped_lock lock(driver_mutex_);
    Evict([&](const Spare&) {
      return pooled_ > std::min(info_.memory_bytes - in_use_, info_.memory_bytes / 4);
    });
  }
  MakeSharedRoom();
  auto block = WithRoom([&] { return supply_(padded); });
  if (!block.ok()) {
    Refund(padded);
    return block.status();
  }
  return std::make_shared<Loan>(*this, *std::move(block), bytes);
}

absl::Status BufferPool::Charge(int64_t bytes) {
  const int64_t padded = PaddedBytes(bytes);
  const auto refuse = [&](int64_t used, int64_t budget, std::string_view remark) {
    return absl::ResourceExhaustedError(absl::StrCat(info_.name, " is out of memory: ", bytes,
                                                     " bytes are needed, and ", budget - used,
                                                     " of ", budget, " are free", remark));
  };
  if (padded > info_.memory_bytes - in_use_) return refuse(in_use_, info_.memory_bytes, "");
  const int64_t budget = shared_.bytes;
  int64_t used = shared_.in_use;
  do {
    if (padded > budget - used) {
      return refuse(used, budget,
                    info_.gpu ? " for all the devices on its card"
                              : " for all the devices that run on the CPU");
    }
  } while (!shared_.in_use.compare_exchange_weak(used, used + padded));
  in_use_ += padded;
  return absl::OkStatus();
}

void BufferPool::Refund(int64_t padded) {
  shared_.in_use -= padded;
  in_use_ -= padded;
}

void BufferPool::MakeSharedRoom() {
  const std::scoped_lock lock(shared_.mutex);
  int64_t taken = shared_.in_use;
  for (const BufferPool* pool : shared_.pools) taken += pool->pooled();
  if (taken <= shared_.bytes) return;
  for (BufferPool* pool : shared_.pools) pool->Trim(Clock::time_point::max());
}

void BufferPool::Trim(Clock::time_point before) {
  const std::scoped_lock lock(driver_mutex_);
  Evict([&](const Spare& spare) { return spare.since < before; });
}

const Block& BufferPool::BlockOf(const Buffer& buffer) {
  return static_cast<const Loan&>(buffer).block();
}

void BufferPool::TakeBack(std::unique_ptr<Block> block, const Buffer& buffer) {
  const int64_t charged = PaddedBytes(buffer.bytes());
  {
    const std::scoped_lock lock(mutex_);
    const int64_t bytes = block->bytes();
    spares_.push_back({std::move(block), Clock::now(), buffer.owner, buffer.bytes()});
    spares_.back().entry =
        by_size_.emplace_hint(by_size_.lower_bound(bytes), bytes, std::prev(spares_.end()));
    Refund(charged);
    slack_ -= bytes - charged;
    pooled_ += bytes;
  }
  housekeeper_.Notify();
}

void BufferPool::Evict(absl::FunctionRef<bool(const Spare&)> unwanted) {
  while (true) {
    // Declared before the lock, so that it is freed after that is released.
    std::unique_ptr<Block> evicted;
    const std::scoped_lock lock(mutex_);
    if (spares_.empty() || !unwanted(spares_.front())) return;
    evicted = Take(spares_.begin());
  }
}

std::shared_ptr<Buffer> BufferPool::LendFitting(int64_t bytes) {
  const int64_t padded = PaddedBytes(bytes);
  const auto smallest = by_size_.lower_bound(padded);
  if (smallest == by_size_.end()) return nullptr;
  const int64_t slack = smallest->first - padded;
  const int64_t most = std::min(kMaxSlackBytes, info_.memory_bytes / 64);
  if (slack > std::min(padded / 8, most - slack_)) return nullptr;
  slack_ += slack;
  const auto spare = smallest->second;
  const uint64_t owner = bytes <= spare->owned_bytes ? spare->owner : 0;
  auto loan = std::make_shared<Loan>(*this, Take(spare), bytes);
  loan->owner = owner;
  return loan;
}

std::unique_ptr<Block> BufferPool::Take(std::list<Spare>::iterator spare) {
  std::unique_ptr<Block> block = std::move(spare->block);
  pooled_ -= block->bytes();
  by_size_.erase(spare->entry);
  spares_.erase(spare);
  return block;
}

}  // namespace kiln::backend
