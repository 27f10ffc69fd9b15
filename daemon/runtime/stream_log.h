#pragma once

#include <cstdint>
#include <optional>
#include <string_view>

#include "daemon/runtime/calls.h"

namespace kiln::daemon {

// Logs the runs of one Execute stream. Each failure has a line. So has each success, up to a number
// in a second; the rest of that second's share one.
class StreamLog {
 public:
  explicit StreamLog(const Job& stream) : stream_(stream) {}
  StreamLog(const StreamLog&) = delete;
  ~StreamLog() { Flush(); }

  void Add(std::string_view entry, const absl::Status& status, const v1::Done& done, double seconds,
           Clock::time_point now);
  // When the shared line is to be written, if there is one.
  std::optional<Clock::time_point> due() const;
  void Flush();

 private:
  const Job& stream_;
  Clock::time_point second_end_;
  int lines_ = 0;
  uint64_t runs_ = 0;
  uint64_t launches_ = 0;
  double device_seconds_ = 0;
};

}  // namespace kiln::daemon
