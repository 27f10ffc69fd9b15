#pragma once

#include <functional>
#include <list>
#include <memory>
#include <mutex>
#include <string_view>
#include <vector>

#include "daemon/runtime/scheduler.h"

namespace kiln::daemon {

// The daemon's devices. A scheduler lasts as long as this does, even once its device has been lost
// and reopened under another. Safe from any thread.
class Devices {
 public:
  // `on_loss` is called for each loss, on any thread, and must not block.
  Devices(std::vector<std::unique_ptr<backend::Device>> devices, Metrics& metrics,
          std::function<void()> on_loss);

  // The first is the default.
  std::vector<Scheduler*> List() const;
  // The healthy devices that may serve a call which names none: those of the default's kind.
  // If there is none, why.
  absl::StatusOr<std::vector<Scheduler*>> Choices() const;
  // By name or UUID, or the first choice if `name` is empty. It may be lost.
  absl::StatusOr<Scheduler*> Find(std::string_view name) const;

  void Replace(const Scheduler& lost, std::unique_ptr<backend::Device> reopened);

 private:
  Metrics& metrics_;
  const std::function<void()> on_loss_;

  mutable std::mutex mutex_;
  std::vector<Scheduler*> current_;
  std::list<Scheduler> all_;
};

}  // namespace kiln::daemon
