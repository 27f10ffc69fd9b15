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
  for (size_t i = 0; i < devices_.List().size(); ++i) {
    threads_.emplace_back([this, i](const std::stop_token& stop) { Watch(i, stop); });
  }
}

void Recovery::Notify() {
  const std::scoped_lock lock(mutex_);
  notified_.notify_all();
}

absl::Status Recovery::failure() const {
  const std::scoped_lock lock(mutex_);
  return failure_;
}

void Recovery::Watch(size_t position, const std::stop_token& stop) {
  std::vector<Scheduler*> unclosed;
  while (!stop.stop_requested()) {
    Sweep(unclosed);
    Scheduler& device = *devices_.List()[position];
    const auto lost = [&] { return !device.healthy(); };
    std::unique_lock lock(mutex_);
    if (unclosed.empty() ? !notified_.wait(lock, stop, lost)
                         : !notified_.wait_for(lock, stop, kAttemptPause, lost)) {
      continue;
    }
    lock.unlock();
    const absl::Status status = Recover(device, unclosed, stop);
    if (status.ok()) continue;
    lock.lock();
    failure_.Update(status);
    lock.unlock();
    Tell(observer_.gave_up);
    return;
  }
}

absl::Status Recovery::Recover(Scheduler& lost, std::vector<Scheduler*>& unclosed,
                               const std::stop_token& stop) {
  const std::string& name = lost.info().name;
  LOG(ERROR) << lost.device().health().message() << "; reopening it";
  metrics_.CountLoss(name);
  Tell(observer_.changed);
  unclosed.push_back(&lost);
  for (const Clock::time_point end = Clock::now() + kPatience; Clock::now() < end;) {
    Sweep(unclosed);
    if (unclosed.empty()) break;
    if (!Pause(kSweepPause, stop)) return absl::OkStatus();
  }
  for (int attempt = 1;; ++attempt) {
    absl::StatusOr<std::unique_ptr<backend::Device>> reopened = hooks_.reopen(lost.info());
    if (reopened.ok()) {
      devices_.Replace(lost, *std::move(reopened));
      Tell(observer_.changed);
      LOG(INFO) << name << " is open again";
      return absl::OkStatus();
    }
    if (attempt == kAttempts) {
      return InContext(absl::StrCat(name, " was lost, and cannot be reopened"), reopened.status());
    }
    if (!Pause(kAttemptPause, stop)) return absl::OkStatus();
  }
}

void Recovery::Sweep(std::vector<Scheduler*>& unclosed) const {
  std::erase_if(unclosed, [&](Scheduler* lost) {
    hooks_.evacuate(*lost);
    return lost->device().TryToClose();
  });
}

void Recovery::Tell(const std::function<void()>& event) {
  const std::scoped_lock lock(telling_);
  event();
}

bool Recovery::Pause(Clock::duration time, const std::stop_token& stop) {
  std::unique_lock lock(mutex_);
  notified_.wait_for(lock, stop, time, [] { return false; });
  return !stop.stop_requested();
}

}  // namespace kiln::daemon
