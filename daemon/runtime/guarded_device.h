#pragma once

#include <functional>
#include <memory>
#include <mutex>

#include "backends/device.h"

namespace kiln::daemon {

// A device that may be lost. From the first sign of that every call fails with DEVICE_LOST, and the
// device itself can be closed while this object stays, for all that refers to it.
class GuardedDevice final : public backend::Device {
 public:
  // `on_loss` is called once, on any thread, and must not block.
  GuardedDevice(std::unique_ptr<backend::Device> device, std::function<void()> on_loss)
      : info_(device->info()), on_loss_(std::move(on_loss)), device_(std::move(device)) {}

  absl::Status health() const;
  // Closes a lost device, unless one of its buffers or pipelines still lives. True once it is
  // closed.
  bool TryToClose();

  const backend::DeviceInfo& info() const override { return info_; }
  int64_t memory_in_use() const override;
  int64_t memory_pooled() const override;
  absl::StatusOr<std::shared_ptr<backend::Buffer>> Allocate(int64_t bytes) override;
  absl::StatusOr<std::shared_ptr<backend::Pipeline>> Load(const codegen::Program& program,
                                                          std::string* compiled) override;
  // Once the device is lost, `done` is called before this returns.
  Ticket Submit(std::vector<backend::Command> batch, Done done) override;
  void Stop(Ticket ticket) override;

 private:
  // Null once it is closed.
  std::shared_ptr<backend::Device> Inner() const;
  absl::StatusOr<std::shared_ptr<backend::Device>> Healthy() const;
  // Passes on a status from the device, and notes if it tells of the loss.
  absl::Status Observe(absl::Status status);

  const backend::DeviceInfo info_;
  const std::function<void()> on_loss_;

  mutable std::mutex mutex_;
  absl::Status health_;
  // Shared with its buffers and pipelines. Last, because its threads use the rest.
  std::shared_ptr<backend::Device> device_;
};

}  // namespace kiln::daemon
