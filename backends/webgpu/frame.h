#pragma once

#include <cstdint>
#include <span>

#include "absl/status/status.h"
#include "backends/device.h"
#include "backends/webgpu/context.h"
#include "backends/webgpu/encoder.h"

namespace kiln::backend::webgpu {

// Serves one batch after another: Record, Send, Await, Collect. If any of them fails, the device is
// lost.
class Frame {
 public:
  Frame(Context& context, const Fixtures& fixtures) : context_(context), fixtures_(fixtures) {}

  absl::Status Open();

  // A batch that is `stopped` runs without its dispatches. So does one whose dispatches cannot be
  // recorded, and its outcome says why. It may be called again before Send.
  absl::Status Record(std::span<const Command> batch, bool stopped);
  absl::Status Send();
  absl::Status Await();
  absl::Status Collect(std::span<const Command> batch, Outcome& outcome);

 private:
  absl::Status Encode(std::span<const Command> batch, bool dispatches);
  absl::Status ReserveArguments(int64_t bytes);
  void Map(WGPUBuffer buffer, WGPUMapMode mode);

  Context& context_;
  const Fixtures& fixtures_;
  // Before the stage, whose buffers call back when they go.
  int mapped_buffers_ = 0;
  Stage stage_;
  int64_t argument_room_ = 0;

  // Of the batch that was recorded last.
  CommandBufferHandle commands_;
  absl::Status refusal_;
};

}  // namespace kiln::backend::webgpu
