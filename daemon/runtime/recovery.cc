#include "daemon/runtime/recovery.h"

#include <utility>

#include "absl/log/log.h"

namespace kiln::daemon {
namespace {

constexpr auto kSweepPause = std::chrono::milliseconds(20);
// The old device's memory is best freed before the new one's is used, but a compile cannot be
// interrupted and may keep the old one open for minutes.
constexpr auto kPatience = std::chrono::seconds(2);
// A driver may need a moment to reset the card.
constexpr int kAttempts = 3;
constexpr auto kAttemptPause = std::chrono::seconds(1);

}  // namespace

void Recovery::Start(Observer observer) {
  observer_ = std::move(observer);
  thread_ = std::jthread([this](const std::stop_token& stop) { Watch(stop); });
}

void Recovery::Notify() {
  const std::scoped_lock lock(mutex_);
  look_ = true;
  notified_.notify_all();
}

void Recovery::Watch(const std::stop_token& stop) {
  while (!stop.stop_requested()) {
    for (Scheduler* device : devices_.List()) {
      if (device->healthy()) continue;
      if (absl::Status status = Recover(*device, stop); !status.ok()) {
        observer_.gave_up(std::move(status));
        return;
      }
    }
    Sweep();
    std::unique_lock lock(mutex_);
    const auto notified = [&] { return std::exchange(look_, false); };
    if (unclosed_.empty()) {
      notified_.wait(lock, stop, notified);
    } else {
      notified_.wait_for(lock, stop, kAttemptPause, notified);
    }
  }
}

absl::Status Recovery::Recover(Scheduler& lost, const std::stop_token& stop) {
  const std::string& name = lost.info().name;
  LOG(ERROR) << lost.device().health().message() << "; reopening it";
  metrics_.CountLoss(name);
  observer_.changed();
  unclosed_.push_back(&lost);
  for (const Clock::time_point end = Clock::now() + kPatience; Clock::now() < end;) {
    Sweep();
    if (unclosed_.empty()) break;
    if (!Pause(kSweepPause, stop)) return absl::OkStatus();
  }
  for (int attempt = 1;; ++attempt) {
    absl::StatusOr<std::unique_ptr<backend::Device>> reopened = hooks_.reopen(lost.info());
    if (reopened.ok()) {
      devices_.Replace(lost, *std::move(reopened));
      LOG(INFO) << name << " is open again";
      observer_.changed();
      return absl::OkStatus();
    }
    if (attempt == kAttempts) {
      return InContext(absl::StrCat(name, " was lost, and cannot be reopened"), reopened.status());
    }
    if (!Pause(kAttemptPause, stop)) return absl::OkStatus();
  }
}

void Recovery::Sweep() {
  std::erase_if(unclosed_, [&](Scheduler* lost) {
    hooks_.evacuate(*lost);
    return lost->device().TryToClose();
  });
}

bool Recovery::Pause(Clock::duration time, const std::stop_token& stop) {
  std::unique_lock lock(mutex_);
  notified_.wait_for(lock, stop, time, [] { return false; });
  return !stop.stop_requested();
}

}  // namespace kiln::daemon
