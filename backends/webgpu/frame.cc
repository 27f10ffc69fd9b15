#include "backends/webgpu/frame.h"

#include <algorithm>
#include <utility>
#include <variant>

#include "backends/buffer_pool.h"
#include "backends/reports.h"
#include "common/status.h"

namespace kiln::backend::webgpu {
namespace {

// Enough for any batch without its dispatches, and for nearly all with them.
constexpr int64_t kUsualArgumentBytes = 2 * kArgumentAlignment * kMaxCommands;

}  // namespace

absl::Status Frame::Open() {
  KILN_ASSIGN_OR_RETURN(stage_.status,
                        context_.CreateBuffer(WGPUBufferUsage_Storage | WGPUBufferUsage_CopySrc |
                                                  WGPUBufferUsage_CopyDst,
                                              sizeof(abi::WgslStatus)));
  KILN_ASSIGN_OR_RETURN(
      stage_.ticks, context_.CreateBuffer(WGPUBufferUsage_QueryResolve | WGPUBufferUsage_CopySrc,
                                          sizeof(Results::ticks)));
  KILN_ASSIGN_OR_RETURN(
      stage_.results,
      context_.CreateBuffer(WGPUBufferUsage_MapRead | WGPUBufferUsage_CopyDst, sizeof(Results)));
  KILN_RETURN_IF_ERROR(ReserveArguments(0));
  return context_.Check("create a query set", [&] {
    const WGPUQuerySetDescriptor queries = {.type = WGPUQueryType_Timestamp, .count = kTimestamps};
    stage_.timestamps.reset(wgpuDeviceCreateQuerySet(context_.device(), &queries));
  });
}

absl::Status Frame::ReserveArguments(int64_t bytes) {
  const int64_t room = RoundUp(std::max<int64_t>(bytes, 1), kUsualArgumentBytes);
  if (room == argument_room_) return absl::OkStatus();
  // The queue's own way of writing to a buffer allocates each time, and loses the device if it
  // cannot.
  auto input = context_.CreateBuffer(WGPUBufferUsage_MapWrite | WGPUBufferUsage_CopySrc,
                                     kStagedBytes + room);
  auto arguments = context_.CreateBuffer(WGPUBufferUsage_Uniform | WGPUBufferUsage_CopyDst, room);
  if (!input.ok() || !arguments.ok()) {
    if (room < argument_room_) return absl::OkStatus();
    return input.ok() ? arguments.status() : input.status();
  }
  stage_.input = *std::move(input);
  stage_.mapped_input = nullptr;
  stage_.arguments = *std::move(arguments);
  argument_room_ = room;
  return absl::OkStatus();
}

absl::Status Frame::Record(std::span<const Command> batch, bool stopped) {
  refusal_ = Encode(batch, !stopped);
  // The rest must run: to leave out a fill would lay old data bare.
  return refusal_.ok() ? refusal_ : Encode(batch, false);
}

absl::Status Frame::Encode(std::span<const Command> batch, bool dispatches) {
  int64_t argument_bytes = 0;
  for (const Command& command : batch) {
    if (dispatches || !std::holds_alternative<Dispatch>(command)) {
      argument_bytes += ArgumentBytes(command);
    }
  }
  KILN_RETURN_IF_ERROR(ReserveArguments(argument_bytes));
  if (stage_.mapped_input == nullptr) {
    KILN_RETURN_IF_ERROR(context_.CheckRisky("map memory", [&] {
      stage_.mapped_input = static_cast<char*>(
          wgpuBufferGetMappedRange(stage_.input.get(), 0, kStagedBytes + argument_room_));
    }));
  }
  EncoderHandle encoder;
  KILN_RETURN_IF_ERROR(context_.Check("record a batch", [&] {
    encoder = Encoder(fixtures_, stage_).Encode(batch, dispatches, argument_bytes);
  }));
  return context_.CheckRisky(
      "record a batch", [&] { commands_.reset(wgpuCommandEncoderFinish(encoder.get(), nullptr)); });
}

absl::Status Frame::Send() {
  stage_.mapped_input = nullptr;
  KILN_RETURN_IF_ERROR(
      context_.Check("unmap memory", [&] { wgpuBufferUnmap(stage_.input.get()); }));
  WGPUCommandBufferImpl* const commands = commands_.get();
  KILN_RETURN_IF_ERROR(context_.CheckRisky(
      "submit a batch", [&] { wgpuQueueSubmit(context_.queue(), 1, &commands); }));
  commands_.reset();
  mapped_buffers_ = 0;
  return context_.Check("map memory", [&] {
    Map(stage_.input.get(), WGPUMapMode_Write);
    Map(stage_.results.get(), WGPUMapMode_Read);
  });
}

void Frame::Map(WGPUBuffer buffer, WGPUMapMode mode) {
  const auto count = [](WGPUMapAsyncStatus status, WGPUStringView /*message*/, void* mapped,
                        void* /*unused*/) {
    if (status == WGPUMapAsyncStatus_Success) ++*static_cast<int*>(mapped);
  };
  wgpuBufferMapAsync(buffer, mode, 0, wgpuBufferGetSize(buffer),
                     {.mode = WGPUCallbackMode_AllowSpontaneous,
                      .callback = count,
                      .userdata1 = &mapped_buffers_});
}

absl::Status Frame::Await() {
  KILN_RETURN_IF_ERROR(context_.CheckRisky(
      "wait for a batch", [&] { wgpuDevicePoll(context_.device(), /*wait=*/1, nullptr); }));
  return mapped_buffers_ == 2 ? absl::OkStatus() : absl::InternalError("could not map memory");
}

absl::Status Frame::Collect(std::span<const Command> batch, Outcome& outcome) {
  Results* results = nullptr;
  KILN_RETURN_IF_ERROR(context_.CheckRisky("map memory", [&] {
    results =
        static_cast<Results*>(wgpuBufferGetMappedRange(stage_.results.get(), 0, sizeof(Results)));
  }));
  outcome.status = refusal_;
  ReadReports(&results->status, batch, outcome);
  const double seconds_per_tick = 1e-9 * wgpuQueueGetTimestampPeriod(context_.queue());
  StagedRange range;
  for (size_t i = 0; i < batch.size(); ++i) {
    // Where the counter wraps, the time is lost.
    const auto ticks = static_cast<int64_t>(results->ticks[i + 1] - results->ticks[i]);
    outcome.seconds.push_back(std::max<int64_t>(ticks, 0) * seconds_per_tick);
    if (const auto* download = std::get_if<Download>(&batch[i])) {
      range = range.Next(download->offset, download->bytes);
      outcome.downloads.emplace_back(results->downloads + range.start, download->bytes);
    }
  }
  return context_.Check("unmap memory", [&] { wgpuBufferUnmap(stage_.results.get()); });
}

}  // namespace kiln::backend::webgpu
