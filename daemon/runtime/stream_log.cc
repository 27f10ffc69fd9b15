#include "daemon/runtime/stream_log.h"

#include "daemon/log.h"

namespace kiln::daemon {
namespace {

constexpr int kLinesASecond = 100;

}  // namespace

void StreamLog::Add(std::string_view entry, const absl::Status& status, const v1::Done& done,
                    double seconds, Clock::time_point now) {
  if (now >= second_end_) {
    Flush();
    second_end_ = now + std::chrono::seconds(1);
    lines_ = 0;
  }
  if (!status.ok() || ++lines_ <= kLinesASecond) {
    LogRun(stream_, entry, status, done, seconds);
    return;
  }
  ++runs_;
  launches_ += done.launches();
  device_seconds_ += done.device_seconds();
}

std::optional<Clock::time_point> StreamLog::due() const {
  return runs_ > 0 ? std::optional(second_end_) : std::nullopt;
}

void StreamLog::Flush() {
  if (runs_ == 0) return;
  LogEvent("runs", {{"tenant", stream_.tenant()},
                    {"workspace", stream_.workspace()},
                    {"status", absl::StatusCode::kOk},
                    {"count", static_cast<int64_t>(runs_)},
                    {"launches", static_cast<int64_t>(launches_)},
                    {"device_seconds", device_seconds_}});
  runs_ = launches_ = 0;
  device_seconds_ = 0;
}

}  // namespace kiln::daemon
