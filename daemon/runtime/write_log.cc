#include "daemon/runtime/write_log.h"

#include <algorithm>
#include <iterator>
#include <random>

namespace kiln::daemon {
namespace {

constexpr size_t kMaxLoggedRanges = 64;

uint64_t RandomVersion() {
  thread_local std::mt19937_64 random = [] {
    std::random_device device;
    std::seed_seq seed = {device(), device(), device(), device()};
    return std::mt19937_64(seed);
  }();
  // The top bit is room to count in.
  return random() >> 1U;
}

}  // namespace

WriteLog::WriteLog() : first_(RandomVersion()), version_(first_) {}

uint64_t WriteLog::version() const {
  const std::scoped_lock lock(mutex_);
  return version_;
}

bool WriteLog::Issued(uint64_t version) const {
  return first_ <= version && version <= this->version();
}

void WriteLog::Note(int64_t begin, int64_t end) {
  if (begin >= end) return;
  const std::scoped_lock lock(mutex_);
  ranges_[{begin, end}] = ++version_;
  if (ranges_.size() <= kMaxLoggedRanges) return;
  // Joining the two closest ranges blames the fewest bytes that were not written.
  const auto gap = [](auto range) { return std::next(range)->first.first - range->first.second; };
  auto closest = ranges_.begin();
  for (auto range = ranges_.begin(); std::next(range) != ranges_.end(); ++range) {
    if (gap(range) < gap(closest)) closest = range;
  }
  const auto [left, left_version] = *closest;
  const auto [right, right_version] = *std::next(closest);
  ranges_.erase(closest, std::next(closest, 2));
  uint64_t& joined = ranges_[{left.first, std::max(left.second, right.second)}];
  joined = std::max({joined, left_version, right_version});
}

bool WriteLog::WrittenSince(uint64_t version, int64_t begin, int64_t end) const {
  const std::scoped_lock lock(mutex_);
  return std::ranges::any_of(ranges_, [&](const auto& entry) {
    const auto& [range, written] = entry;
    return written > version && std::max(range.first, begin) < std::min(range.second, end);
  });
}

}  // namespace kiln::daemon
