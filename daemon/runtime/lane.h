#pragma once

#include <cstdint>
#include <memory>
#include <string>
#include <vector>

#include "absl/container/inlined_vector.h"
#include "daemon/runtime/scheduler.h"
#include "daemon/runtime/workspace.h"

namespace kiln::daemon {

struct LaunchMemo;
struct Plan;

// How an operation of a pipeline reaches the device. Later operations start as soon as it has
// recorded its work, so it may itself be working on what an earlier one will fail to write.
class Lane {
 public:
  // What decides which other operations' commands may go in one batch with these.
  struct Traits {
    double estimated_seconds = 0;
    int64_t transfer_bytes = 0;
    // The positions of the dispatches that can fault.
    absl::InlinedVector<uint32_t, 4> may_fault;
    // A kernel prints, or could run long and have to be stopped.
    bool leads = false;
    // The operation records nothing after them.
    bool last = false;
  };

  virtual ~Lane() = default;

  // For the operation alone, until it has recorded.
  virtual std::shared_ptr<LaunchMemo> BorrowMemo(const std::shared_ptr<const Plan>& plan) = 0;
  // The submission has no ticket, and the outcome of these commands alone.
  virtual std::shared_ptr<Submission> Submit(std::vector<backend::Command> commands,
                                             const Traits& traits) = 0;
  // Has effect only where it harms no operation that could still succeed.
  virtual void Stop(const Submission& submission) = 0;
  // The operation has put a new array in the workspace.
  virtual void Created(const std::string& name, const Array& array) = 0;
  // It will submit nothing more.
  virtual void Recorded() = 0;
  // Waits for the operations that it comes after, and fails if it depends on one that failed.
  virtual Task<> Confirm() = 0;
  // Waits for all that were sent before it, and so for the memory that they free.
  virtual Task<> AwaitEarlier() = 0;
};

}  // namespace kiln::daemon
