#include "daemon/log.h"

#include <cstdio>
#include <nlohmann/json.hpp>
#include <string>

#include "absl/base/no_destructor.h"
#include "absl/functional/overload.h"
#include "absl/log/globals.h"
#include "absl/log/initialize.h"
#include "absl/log/log.h"
#include "absl/log/log_sink_registry.h"
#include "absl/strings/ascii.h"
#include "absl/strings/escaping.h"
#include "absl/time/clock.h"
#include "daemon/errors.h"

namespace kiln::daemon {
namespace {

using Json = nlohmann::ordered_json;

constexpr size_t kLongestField = 300;

LogFormat log_format = LogFormat::kText;

Json StartLine(absl::Time time, absl::LogSeverity severity) {
  return {{"time", absl::FormatTime("%Y-%m-%dT%H:%M:%E6SZ", time, absl::UTCTimeZone())},
          {"level", absl::AsciiStrToLower(absl::LogSeverityName(severity))}};
}

void WriteLine(const Json& line) {
  // All of it is ASCII, so that nothing in it can act on a terminal.
  const std::string text =
      line.dump(-1, ' ', /*ensure_ascii=*/true, Json::error_handler_t::replace) + '\n';
  std::fwrite(text.data(), 1, text.size(), stderr);
}

class JsonSink : public absl::LogSink {
  void Send(const absl::LogEntry& entry) override {
    Json line = StartLine(entry.timestamp(), entry.log_severity());
    line["message"] = entry.text_message();
    WriteLine(line);
  }
};

}  // namespace

void StartLog(LogFormat format) {
  log_format = format;
  absl::InitializeLog();
  const bool json = format == LogFormat::kJson;
  absl::SetStderrThreshold(json ? absl::LogSeverityAtLeast::kInfinity
                                : absl::LogSeverityAtLeast::kInfo);
  static absl::NoDestructor<JsonSink> sink;
  if (json) absl::AddLogSink(sink.get());
}

void LogEvent(std::string_view event, std::initializer_list<LogField> fields) {
  if (log_format == LogFormat::kText) {
    const absl::Overload text{
        [](std::string_view value) {
          return absl::StrCat("\"", absl::CEscape(Abridge(value, kLongestField)), "\"");
        },
        [](absl::StatusCode value) { return absl::StatusCodeToString(value); },
        [](auto number) { return absl::StrCat(number); }};
    std::string line(event);
    for (const auto& [key, value] : fields) {
      absl::StrAppend(&line, " ", key, "=", std::visit(text, value));
    }
    LOG(INFO) << line;
    return;
  }
  const absl::Overload json{
      [](std::string_view value) { return Json(Abridge(value, kLongestField)); },
      [](absl::StatusCode value) { return Json(absl::StatusCodeToString(value)); },
      [](auto number) { return Json(number); }};
  Json line = StartLine(absl::Now(), absl::LogSeverity::kInfo);
  line["event"] = event;
  for (const auto& [key, value] : fields) line[std::string(key)] = std::visit(json, value);
  WriteLine(line);
}

}  // namespace kiln::daemon
