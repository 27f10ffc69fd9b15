#include "daemon/runtime/allowance.h"

#include <algorithm>
#include <array>
#include <bit>

#include "absl/strings/str_format.h"
#include "daemon/errors.h"

namespace kiln::daemon {
namespace {

std::string AmountText(int64_t amount, Unit unit) {
  if (unit == Unit::kCount) return absl::StrCat(amount);
  if (unit == Unit::kMilliseconds) return absl::StrCat(static_cast<double>(amount) / 1000, " s");
  constexpr std::array kNames = {"bytes", "KiB", "MiB", "GiB"};
  const int step = std::min<int>((std::bit_width(static_cast<uint64_t>(amount) | 1U) - 1) / 10, 3);
  return absl::StrFormat("%.4g %s", static_cast<double>(amount) / (1 << (10 * step)), kNames[step]);
}

}  // namespace

absl::StatusOr<Charge> Allowance::Take(int64_t amount) {
  int64_t used = used_;
  while (amount <= limit_ - used) {
    if (used_.compare_exchange_weak(used, used + amount)) return Charge(used_, amount);
  }
  return Refuse(used + std::min(amount, kUnlimited - used));
}

absl::Status Allowance::Refuse(int64_t needed) {
  ++refusals_;
  const int64_t limit = limit_;
  const auto text = [&](int64_t amount) { return AmountText(amount, info_.unit); };
  absl::Status status = Error(
      absl::StatusCode::kResourceExhausted, tenant_.empty() ? "DAEMON_FULL" : "QUOTA_EXCEEDED",
      tenant_.empty() ? "the daemon's cap "
                      : absl::StrCat("tenant ", Quote(tenant_), ": the quota "),
      info_.key, " is ", text(limit), ", and this needs ", text(needed), " in all, ",
      text(std::max<int64_t>(needed - limit, 0)), " too ",
      info_.unit == Unit::kCount ? "many" : "much");
  AddDetail(status, "quota", info_.key);
  AddDetail(status, "limit", absl::StrCat(limit));
  AddDetail(status, "needed", absl::StrCat(needed));
  return status;
}

}  // namespace kiln::daemon
