// A limit on how much of something may be held at once. All of it is safe from any thread.
#pragma once

#include <atomic>
#include <cstdint>
#include <limits>
#include <string>
#include <string_view>
#include <utility>

#include "absl/status/statusor.h"

namespace kiln::daemon {

inline constexpr int64_t kUnlimited = std::numeric_limits<int64_t>::max();

enum class Unit : uint8_t { kCount, kBytes, kMilliseconds };

struct LimitInfo {
  // In the config file, in messages and in metrics.
  std::string_view key;
  Unit unit = Unit::kCount;
};

// What has been taken from an allowance, which must outlive it. It goes back when this ends.
class Charge {
 public:
  Charge() = default;
  Charge(Charge&& other) noexcept
      : used_(std::exchange(other.used_, nullptr)), amount_(other.amount_) {}
  Charge& operator=(Charge other) noexcept {
    std::swap(used_, other.used_);
    std::swap(amount_, other.amount_);
    return *this;
  }
  ~Charge() {
    if (used_ != nullptr) *used_ -= amount_;
  }

  // For one that came from `Overdraw`.
  void Resize(int64_t amount) { *used_ += amount - std::exchange(amount_, amount); }

 private:
  friend class Allowance;
  Charge(std::atomic<int64_t>& used, int64_t amount) : used_(&used), amount_(amount) {}

  std::atomic<int64_t>* used_ = nullptr;
  int64_t amount_ = 0;
};

class Allowance {
 public:
  // With no tenant, it is one of the daemon's own caps.
  Allowance(LimitInfo info, std::string tenant, int64_t limit)
      : info_(info), tenant_(std::move(tenant)), limit_(limit) {}

  const LimitInfo& info() const { return info_; }
  int64_t used() const { return used_; }
  int64_t limit() const { return limit_; }
  int64_t refusals() const { return refusals_; }
  // What is held already stays, even past a lower limit.
  void set_limit(int64_t limit) { limit_ = limit; }

  bool HasRoom(int64_t amount) const { return amount <= limit_ - used_; }
  absl::StatusOr<Charge> Take(int64_t amount);
  // For what it is too late to refuse. It may pass the limit, and then all else is refused.
  Charge Overdraw(int64_t amount) {
    used_ += amount;
    return {used_, amount};
  }
  // Counts a refusal of something that would have brought the use to `needed`, and words it.
  absl::Status Refuse(int64_t needed);

 private:
  const LimitInfo info_;
  const std::string tenant_;
  std::atomic<int64_t> limit_;
  std::atomic<int64_t> used_ = 0;
  std::atomic<int64_t> refusals_ = 0;
};

}  // namespace kiln::daemon
