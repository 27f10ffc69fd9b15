#include "daemon/runtime/devices.h"

#include <algorithm>
#include <utility>

#include "absl/strings/match.h"
#include "absl/strings/str_join.h"

namespace kiln::daemon {

Devices::Devices(std::vector<std::unique_ptr<backend::Device>> devices, Metrics& metrics,
                 std::function<void()> on_loss)
    : metrics_(metrics), on_loss_(std::move(on_loss)) {
  for (std::unique_ptr<backend::Device>& device : devices) {
    current_.push_back(&all_.emplace_back(std::move(device), metrics_, on_loss_));
  }
}

std::vector<Scheduler*> Devices::List() const {
  const std::scoped_lock lock(mutex_);
  return current_;
}

absl::StatusOr<std::vector<Scheduler*>> Devices::Choices() const {
  std::vector<Scheduler*> devices = List();
  const Scheduler& first = *devices.front();
  std::erase_if(devices, [&](const Scheduler* device) {
    return !device->healthy() || device->info().gpu != first.info().gpu ||
           device->info().target.language != first.info().target.language;
  });
  if (devices.empty()) return first.device().health();
  return devices;
}

absl::StatusOr<Scheduler*> Devices::Find(std::string_view name) const {
  if (name.empty()) {
    const absl::StatusOr<std::vector<Scheduler*>> choices = Choices();
    return choices.ok() ? choices->front() : List().front();
  }
  std::vector<std::string_view> names;
  for (Scheduler* device : List()) {
    const backend::DeviceInfo& info = device->info();
    if (name == info.name || absl::EqualsIgnoreCase(name, info.uuid)) return device;
    names.push_back(info.name);
  }
  return Error(absl::StatusCode::kNotFound, "DEVICE_NOT_FOUND", "there is no device ", Quote(name),
               "; this daemon has ", absl::StrJoin(names, ", "));
}

void Devices::Replace(const Scheduler& lost, std::unique_ptr<backend::Device> reopened) {
  const std::scoped_lock lock(mutex_);
  *std::ranges::find(current_, &lost) = &all_.emplace_back(std::move(reopened), metrics_, on_loss_);
}

}  // namespace kiln::daemon
