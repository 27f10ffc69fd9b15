#pragma once

#include <cstdint>
#include <mutex>
#include <string_view>
#include <utility>

#include "absl/functional/function_ref.h"
#include "absl/status/statusor.h"
#include "backends/device.h"
#include "backends/webgpu/api.h"

namespace kiln::backend::webgpu {

// An open WebGPU device, whose errors it turns into statuses. Thread-safe once open.
class Context {
 public:
  explicit Context(DeviceInfo info) : info_(std::move(info)) {}
  Context(const Context&) = delete;
  Context& operator=(const Context&) = delete;
  ~Context();

  absl::Status Open(WGPUAdapter adapter);

  const DeviceInfo& info() const { return info_; }
  WGPUDevice device() const { return device_; }
  WGPUQueue queue() const { return queue_; }

  // Gives the first error that wgpu reports during `calls`; `action` completes "could not ...".
  // Once the device is lost, it makes no call.
  absl::Status Check(std::string_view action, absl::FunctionRef<void()> calls);
  // Likewise for one call that may panic: see SurvivePanic.
  absl::Status CheckRisky(std::string_view action, absl::FunctionRef<void()> call);

  absl::StatusOr<BufferHandle> CreateBuffer(WGPUBufferUsage usage, int64_t bytes);

  // kUnavailable from the moment that the device is lost.
  absl::Status health() const;
  void Lose(std::string_view cause);

 private:
  const DeviceInfo info_;
  WGPUDevice device_ = nullptr;
  WGPUQueue queue_ = nullptr;
  mutable std::mutex mutex_;
  absl::Status health_;
};

}  // namespace kiln::backend::webgpu
