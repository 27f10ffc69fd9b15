#include "backends/probe.h"

#include <cstring>
#include <future>
#include <span>
#include <utility>

#include "absl/strings/str_cat.h"
#include "common/status.h"

namespace kiln::backend {

absl::Status CheckLongLoops(Device& device) {
  constexpr uint32_t kTrips = 100'000;
  codegen::Program program;
  program.spirv = {
#include "backends/probe.comp.inc"
  };
  Dispatch dispatch{.groups = 1};
  KILN_ASSIGN_OR_RETURN(dispatch.pipeline, device.Load(program));
  KILN_ASSIGN_OR_RETURN(const std::shared_ptr<Buffer> result, device.Allocate(8));
  dispatch.slots.push_back({.buffer = result, .written = true});
  const auto trips = std::as_bytes(std::span(&kTrips, 1));
  dispatch.scalars.assign(trips.begin(), trips.end());

  std::promise<Outcome> promise;
  std::future<Outcome> future = promise.get_future();
  device.Submit({std::move(dispatch), Download{.buffer = result, .bytes = sizeof(uint32_t)}},
                [promise = std::move(promise)](Outcome outcome) mutable {
                  promise.set_value(std::move(outcome));
                });
  const Outcome outcome = future.get();
  KILN_RETURN_IF_ERROR(outcome.status);
  uint32_t count = 0;
  std::memcpy(&count, outcome.downloads[0].data(), sizeof(count));
  if (count == kTrips) return absl::OkStatus();
  return absl::FailedPreconditionError(absl::StrCat("its driver cuts loops short (", count, " of ",
                                                    kTrips, " trips ran); use a newer one"));
}

}  // namespace kiln::backend
