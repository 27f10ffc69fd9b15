#include "daemon/runtime/winners.h"

#include <algorithm>
#include <utility>

#include "compiler/encoding.h"

namespace kiln::daemon {
namespace {

constexpr size_t kMaxWinners = 65'536;

}  // namespace

Winners::Claim::~Claim() {
  if (!holding_) return;
  const std::scoped_lock lock(winners_.mutex_);
  const auto waiters = winners_.waiters_.extract(key_);
  for (const std::shared_ptr<Job>& waiter : waiters.mapped()) waiter->Wake();
}

Task<absl::StatusOr<std::optional<size_t>>> Winners::Claim::Wait() {
  std::shared_ptr<Entry> entry;
  const auto turn = [&] {
    const std::scoped_lock lock(winners_.mutex_);
    if (const auto found = winners_.entries_.find(key_); found != winners_.entries_.end()) {
      entry = found->second;
      return true;
    }
    const auto [tuning, first] = winners_.waiters_.try_emplace(key_);
    const std::shared_ptr<Job> job = job_.shared_from_this();
    if (!first && std::ranges::count(tuning->second, job) == 0) tuning->second.push_back(job);
    return holding_ = first;
  };
  KILN_CO_RETURN_IF_ERROR(co_await job_.Until(turn));
  if (entry != nullptr) {
    winners_.disk_.Touch(key_, entry->last_use);
    co_return entry->winner;
  }
  size_t winner = 0;
  const bool found = codegen::Decode(winners_.disk_.Find(key_).value_or(""), winner);
  winners_.metrics_.CountDiskLookup("winner", found);
  if (!found) co_return std::nullopt;
  winners_.Remember(key_, winner);
  co_return winner;
}

void Winners::Claim::Keep(size_t winner) {
  winners_.Remember(key_, winner);
  winners_.disk_.Store(key_, codegen::Encode(winner));
}

void Winners::Remember(const std::string& key, size_t winner) {
  const std::scoped_lock lock(mutex_);
  // Those in use soon come back from the disk.
  if (entries_.size() == kMaxWinners) entries_.clear();
  entries_[key] = std::make_shared<Entry>(winner, Clock::now());
}

}  // namespace kiln::daemon
