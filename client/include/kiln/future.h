#pragma once

#include <memory>
#include <string_view>
#include <utility>

#include "kiln/array.h"
#include "kiln/call.h"
#include "kiln/export.h"
#include "kiln/run.h"

namespace kiln {

namespace internal {
struct FutureState;
}  // namespace internal

// A handle to a run that `Module::Launch` started: thread-safe and cheap to copy. The run goes on
// if the future is dropped.
class KILN_API Future {
 public:
  explicit Future(std::shared_ptr<internal::FutureState> state) : state_(std::move(state)) {}

  // An `out` that the launch left out. It can be passed to later calls before it exists.
  AnyArray operator[](std::string_view name) const;

  // Whether the run has ended, well or not.
  bool ready() const;
  // These throw if the run failed. `options` end only the wait, not the run.
  void Wait(const CallOptions& options = {}) const;
  Result Get(const CallOptions& options = {}) const;
  // The run then fails with kCancelled, unless it has ended. So do the calls that depend on it.
  void Cancel() const;

 private:
  std::shared_ptr<internal::FutureState> state_;
};

}  // namespace kiln
