// The daemon's log, on standard error, with one line for each entry.
#pragma once

#include <cstdint>
#include <initializer_list>
#include <string_view>
#include <variant>

#include "absl/status/status.h"

namespace kiln::daemon {

enum class LogFormat : uint8_t { kText, kJson };

// Once, before any other thread starts. The format covers abseil's LOG too, and so gRPC's lines.
void StartLog(LogFormat format);

struct LogField {
  std::string_view key;
  // Text may be a client's: it is abridged and escaped.
  std::variant<std::string_view, int64_t, double, absl::StatusCode> value;
};

// A line for programs to read: `event key=value ...`, or an object with `event` and those keys.
// It is all ASCII.
void LogEvent(std::string_view event, std::initializer_list<LogField> fields);

}  // namespace kiln::daemon
