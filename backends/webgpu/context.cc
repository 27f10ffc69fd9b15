#include "backends/webgpu/context.h"

#include <array>
#include <future>
#include <string>
#include <vector>

#include "absl/strings/match.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "absl/strings/str_split.h"
#include "backends/webgpu/panic.h"
#include "common/status.h"

namespace kiln::backend::webgpu {
namespace {

// wgpu reports an error during the call that causes it. Error scopes would not do, as all threads
// share a device's.
thread_local std::string first_error;

void KeepError(const WGPUDevice* /*device*/, WGPUErrorType /*type*/, WGPUStringView message,
               void* /*context*/, void* /*unused*/) {
  if (!first_error.empty()) return;
  const std::string text = Text(message);
  const std::vector<std::string_view> words =
      absl::StrSplit(text, absl::ByAnyChar(" \n"), absl::SkipEmpty());
  first_error = absl::StrJoin(words, " ");
}

void NoteLoss(const WGPUDevice* /*device*/, WGPUDeviceLostReason /*reason*/, WGPUStringView message,
              void* context, void* /*unused*/) {
  static_cast<Context*>(context)->Lose(Text(message));
}

}  // namespace

absl::Status Context::Open(WGPUAdapter adapter) {
  // For the time of each command. Shaders use no feature.
  const std::array features = {
      WGPUFeatureName_TimestampQuery,
      static_cast<WGPUFeatureName>(WGPUNativeFeature_TimestampQueryInsideEncoders),
      static_cast<WGPUFeatureName>(WGPUNativeFeature_TimestampQueryInsidePasses)};
  WGPULimits limits = {};
  wgpuAdapterGetLimits(adapter, &limits);
  const WGPUDeviceDescriptor descriptor = {
      .requiredFeatureCount = features.size(),
      .requiredFeatures = features.data(),
      .requiredLimits = &limits,
      .deviceLostCallbackInfo = {.mode = WGPUCallbackMode_AllowSpontaneous,
                                 .callback = NoteLoss,
                                 .userdata1 = this},
      .uncapturedErrorCallbackInfo = {.callback = KeepError}};
  const auto opened = [](WGPURequestDeviceStatus /*status*/, WGPUDevice device,
                         WGPUStringView message, void* result, void* failure) {
    *static_cast<WGPUDevice*>(result) = device;
    *static_cast<std::string*>(failure) = Text(message);
  };
  std::string failure;
  // wgpu-native calls back before it returns.
  wgpuAdapterRequestDevice(adapter, &descriptor,
                           {.mode = WGPUCallbackMode_AllowSpontaneous,
                            .callback = opened,
                            .userdata1 = static_cast<void*>(&device_),
                            .userdata2 = &failure});
  if (device_ == nullptr) return absl::FailedPreconditionError(failure);
  queue_ = wgpuDeviceGetQueue(device_);
  return absl::OkStatus();
}

Context::~Context() {
  if (device_ == nullptr) return;
  // These wait for the device, and so may panic if it is lost, which the caller's thread is spared.
  std::async([&] {
    SurvivePanic([&] { wgpuQueueRelease(queue_); });
    SurvivePanic([&] { wgpuDeviceRelease(device_); });
  }).wait();
}

absl::Status Context::Check(std::string_view action, absl::FunctionRef<void()> calls) {
  KILN_RETURN_IF_ERROR(health());
  first_error.clear();
  calls();
  // wgpu-native gives most losses the type of a validation error.
  if (absl::StrContains(first_error, "device is lost")) {
    Lose(absl::StrCat("could not ", action, ": the device was lost"));
  }
  KILN_RETURN_IF_ERROR(health());
  if (first_error.empty()) return absl::OkStatus();
  return absl::InternalError(absl::StrCat("could not ", action, ": ", first_error));
}

absl::Status Context::CheckRisky(std::string_view action, absl::FunctionRef<void()> call) {
  return Check(action, [&] {
    if (!SurvivePanic(call))
      first_error = "wgpu-native panicked; the daemon's standard error says why";
  });
}

absl::StatusOr<BufferHandle> Context::CreateBuffer(WGPUBufferUsage usage, int64_t bytes) {
  const WGPUBufferDescriptor descriptor = {
      .usage = usage,
      .size = static_cast<uint64_t>(bytes),
      .mappedAtCreation = static_cast<WGPUBool>((usage & WGPUBufferUsage_MapWrite) != 0)};
  BufferHandle buffer;
  const absl::Status status = CheckRisky(
      "allocate memory", [&] { buffer.reset(wgpuDeviceCreateBuffer(device_, &descriptor)); });
  // The size is within the limits, so it is a shortage, whatever type wgpu-native gives it.
  if (absl::IsInternal(status)) return absl::ResourceExhaustedError(status.message());
  KILN_RETURN_IF_ERROR(status);
  return buffer;
}

absl::Status Context::health() const {
  const std::scoped_lock lock(mutex_);
  return health_;
}

void Context::Lose(std::string_view cause) {
  const std::scoped_lock lock(mutex_);
  health_.Update(absl::UnavailableError(absl::StrCat(info_.name, " is lost: ", cause)));
}

}  // namespace kiln::backend::webgpu
