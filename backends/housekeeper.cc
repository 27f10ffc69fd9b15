#include "backends/housekeeper.h"

#include <chrono>
#include <utility>

namespace kiln::backend {

Housekeeper::Housekeeper(absl::AnyInvocable<bool()> tidy)
    : tidy_(std::move(tidy)), thread_([this](const std::stop_token& stop) { Work(stop); }) {}

void Housekeeper::Notify() {
  const std::scoped_lock lock(mutex_);
  if (!std::exchange(needed_, true)) notified_.notify_one();
}

void Housekeeper::Work(const std::stop_token& stop) {
  std::unique_lock lock(mutex_);
  while (notified_.wait(lock, stop, [&] { return needed_; })) {
    notified_.wait_for(lock, stop, std::chrono::seconds(1), [] { return false; });
    if (stop.stop_requested()) return;
    needed_ = false;
    lock.unlock();
    const bool more = tidy_();
    lock.lock();
    needed_ = needed_ || more;
  }
}

}  // namespace kiln::backend
