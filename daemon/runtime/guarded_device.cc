#include "daemon/runtime/guarded_device.h"

#include <utility>

#include "common/status.h"
#include "daemon/errors.h"
#include "daemon/runtime/accompany.h"

namespace kiln::daemon {

absl::Status GuardedDevice::health() const {
  const std::scoped_lock lock(mutex_);
  return health_;
}

bool GuardedDevice::TryToClose() {
  // Declared before the lock, so that it is closed after that is released.
  std::shared_ptr<backend::Device> closing;
  const std::scoped_lock lock(mutex_);
  if (device_.use_count() == 1) closing = std::move(device_);
  return device_ == nullptr;
}

int64_t GuardedDevice::memory_in_use() const {
  const auto device = Inner();
  return device ? device->memory_in_use() : 0;
}

int64_t GuardedDevice::memory_pooled() const {
  const auto device = Inner();
  return device ? device->memory_pooled() : 0;
}

absl::StatusOr<std::shared_ptr<backend::Buffer>> GuardedDevice::Allocate(int64_t bytes) {
  KILN_ASSIGN_OR_RETURN(std::shared_ptr<backend::Device> device, Healthy());
  auto buffer = device->Allocate(bytes);
  KILN_RETURN_IF_ERROR(Observe(buffer.status()));
  return Accompany(*std::move(buffer), std::move(device));
}

absl::StatusOr<std::shared_ptr<backend::Pipeline>> GuardedDevice::Load(
    const codegen::Program& program, std::string* compiled) {
  KILN_ASSIGN_OR_RETURN(std::shared_ptr<backend::Device> device, Healthy());
  auto pipeline = device->Load(program, compiled);
  KILN_RETURN_IF_ERROR(Observe(pipeline.status()));
  return Accompany(*std::move(pipeline), std::move(device));
}

backend::Device::Ticket GuardedDevice::Submit(std::vector<backend::Command> batch, Done done) {
  const auto device = Healthy();
  if (!device.ok()) {
    backend::Outcome outcome = {.status = device.status(),
                                .seconds = std::vector(batch.size(), 0.0)};
    batch.clear();
    std::move(done)(std::move(outcome));
    return 0;
  }
  return (*device)->Submit(std::move(batch),
                           [this, done = std::move(done)](backend::Outcome outcome) mutable {
                             outcome.status = Observe(std::move(outcome.status));
                             std::move(done)(std::move(outcome));
                           });
}

void GuardedDevice::Stop(Ticket ticket) {
  if (const auto device = Inner()) device->Stop(ticket);
}

std::shared_ptr<backend::Device> GuardedDevice::Inner() const {
  const std::scoped_lock lock(mutex_);
  return device_;
}

absl::StatusOr<std::shared_ptr<backend::Device>> GuardedDevice::Healthy() const {
  const std::scoped_lock lock(mutex_);
  KILN_RETURN_IF_ERROR(health_);
  return device_;
}

absl::Status GuardedDevice::Observe(absl::Status status) {
  if (!absl::IsUnavailable(status)) return status;
  status = WithReason(std::move(status), "DEVICE_LOST");
  {
    const std::scoped_lock lock(mutex_);
    if (!health_.ok()) return health_;
    health_ = status;
  }
  on_loss_();
  return status;
}

}  // namespace kiln::daemon
