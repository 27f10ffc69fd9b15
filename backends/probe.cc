#include "backends/probe.h"

#include <chrono>
#include <cstring>
#include <future>
#include <optional>
#include <span>
#include <utility>

#include "absl/strings/str_cat.h"
#include "common/status.h"

namespace kiln::backend {
namespace {

// Runs one thread of a kernel that takes a result and a limit, and returns the count that it
// stored, or zero if it never began.
absl::StatusOr<uint32_t> RunCounter(Device& device, std::shared_ptr<Pipeline> pipeline,
                                    uint32_t limit,
                                    std::optional<std::chrono::milliseconds> stop_after) {
  Dispatch dispatch{.pipeline = std::move(pipeline), .groups = 1};
  KILN_ASSIGN_OR_RETURN(const std::shared_ptr<Buffer> result, device.Allocate(8));
  dispatch.slots.push_back({.buffer = result, .written = true});
  const auto scalars = std::as_bytes(std::span(&limit, 1));
  dispatch.scalars.assign(scalars.begin(), scalars.end());

  std::promise<Outcome> promise;
  std::future<Outcome> future = promise.get_future();
  const Device::Ticket ticket = device.Submit(
      {Zero{result}, std::move(dispatch), Download{.buffer = result, .bytes = sizeof(uint32_t)}},
      [promise = std::move(promise)](Outcome outcome) mutable {
        promise.set_value(std::move(outcome));
      });
  if (stop_after && future.wait_for(*stop_after) == std::future_status::timeout) {
    device.Stop(ticket);
  }
  const Outcome outcome = future.get();
  KILN_RETURN_IF_ERROR(outcome.status);
  uint32_t count = 0;
  std::memcpy(&count, outcome.downloads[0].data(), sizeof(count));
  return count;
}

}  // namespace

absl::Status CheckLongLoops(Device& device) {
  constexpr uint32_t kTrips = 100'000;
  codegen::Program program;
  program.spirv = {
#include "backends/probe.comp.inc"
  };
  program.source =
#include "backends/probe.wgsl.inc"
      ;
  program.bindings = {{.slot = 0, .written = true}};
  KILN_ASSIGN_OR_RETURN(const std::shared_ptr<Pipeline> pipeline, device.Load(program, nullptr));
  KILN_ASSIGN_OR_RETURN(const uint32_t count, RunCounter(device, pipeline, kTrips, std::nullopt));
  if (count == kTrips) return absl::OkStatus();
  return absl::FailedPreconditionError(absl::StrCat("its driver cuts loops short (", count, " of ",
                                                    kTrips, " trips ran); use a newer one"));
}

absl::StatusOr<bool> StopsRunningKernels(Device& device, uint32_t looks) {
  codegen::Program program;
  program.spirv = {
#include "backends/stop_probe.comp.inc"
  };
  KILN_ASSIGN_OR_RETURN(const std::shared_ptr<Pipeline> pipeline, device.Load(program, nullptr));
  std::chrono::milliseconds delay(1);
  // One miss proves little, as this thread may have woken late.
  for (int misses = 0; misses < 2 && delay < std::chrono::seconds(10);) {
    KILN_ASSIGN_OR_RETURN(const uint32_t count, RunCounter(device, pipeline, looks, delay));
    if (count == 0) {
      // The stop came before the kernel began.
      delay *= 2;
    } else if (count < looks) {
      return true;
    } else {
      ++misses;
    }
  }
  return false;
}

}  // namespace kiln::backend
