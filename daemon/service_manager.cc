#include "daemon/service_manager.h"

#include <sys/socket.h>
#include <sys/un.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <chrono>
#include <cstddef>
#include <cstdlib>

#include "absl/log/log.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "absl/strings/str_replace.h"
#include "daemon/errors.h"

namespace kiln::daemon {
namespace {

// systemd drops a message of over 4 KiB, with the READY in it.
constexpr size_t kLongestProblem = 1000;

std::string_view FromSystemd(const char* variable) {
  return absl::NullSafeStringView(std::getenv(variable));  // NOLINT(concurrency-mt-unsafe)
}

std::string StatusLine(const Devices& devices) {
  const auto describe = [](std::string* text, const Scheduler* device) {
    absl::StrAppend(text, device->info().name, device->healthy() ? "" : " (lost)");
  };
  return absl::StrCat("STATUS=", devices.Choices().ok() ? "serving" : "not serving", " on ",
                      absl::StrJoin(devices.List(), ", ", describe));
}

}  // namespace

ServiceManager::ServiceManager(bool service)
    : socket_(service ? FromSystemd("NOTIFY_SOCKET") : "") {
  const std::string_view watched = FromSystemd("WATCHDOG_PID");
  int64_t microseconds = 0;
  if (socket_.empty() || (!watched.empty() && watched != absl::StrCat(getpid())) ||
      !absl::SimpleAtoi(FromSystemd("WATCHDOG_USEC"), &microseconds) || microseconds <= 0) {
    return;
  }
  // A quarter of the time, which leaves the rest for a busy machine.
  pulse_milliseconds_ = static_cast<int>(std::clamp<int64_t>(microseconds / 4000, 1, 60'000));
}

void ServiceManager::Ready(const Devices& devices, std::string_view problem) const {
  Send(absl::StrCat("READY=1\n", StatusLine(devices), problem.empty() ? "" : "; ",
                    absl::StrReplaceAll(Abridge(problem, kLongestProblem), {{"\n", " "}})));
}

void ServiceManager::ShowDevices(const Devices& devices) const { Send(StatusLine(devices)); }

void ServiceManager::Reloading() const {
  // On Linux this clock is CLOCK_MONOTONIC.
  const auto now = std::chrono::steady_clock::now().time_since_epoch();
  Send(absl::StrCat("RELOADING=1\nMONOTONIC_USEC=", now / std::chrono::microseconds(1)));
}

void ServiceManager::Send(std::string_view message) const {
  if (socket_.empty()) return;
  sockaddr_un address = {.sun_family = AF_UNIX};
  const size_t length = socket_.copy(address.sun_path, sizeof address.sun_path);
  if (socket_.starts_with('@')) address.sun_path[0] = '\0';
  const int sender = socket(AF_UNIX, SOCK_DGRAM | SOCK_CLOEXEC, 0);
  const timeval patience = {.tv_sec = 5};
  setsockopt(sender, SOL_SOCKET, SO_SNDTIMEO, &patience, sizeof patience);
  if (sendto(sender, message.data(), message.size(), MSG_NOSIGNAL,
             reinterpret_cast<const sockaddr*>(&address),
             offsetof(sockaddr_un, sun_path) + length) < 0) {
    const absl::Status failure = absl::ErrnoToStatus(errno, "cannot notify systemd at " + socket_);
    LOG_EVERY_N_SEC(WARNING, 60) << failure.message();
  }
  close(sender);
}

}  // namespace kiln::daemon
