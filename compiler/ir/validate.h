#pragma once

#include <utility>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "compiler/ir/ir.h"

namespace kiln::ir {

// A kernel that is known to be well formed. Only `Validate` makes one.
class ValidKernel {
 public:
  const Kernel& operator*() const { return kernel_; }
  const Kernel* operator->() const { return &kernel_; }

 private:
  friend absl::StatusOr<ValidKernel> Validate(Kernel kernel);
  explicit ValidKernel(Kernel kernel) : kernel_(std::move(kernel)) {}

  Kernel kernel_;
};

// Checks visibility of values, operand types and the place of each instruction. Users cannot
// write core IR, so a failure is kInternal.
absl::StatusOr<ValidKernel> Validate(Kernel kernel);
// The same test, for a kernel that stays where it is.
bool IsWellFormed(const Kernel& kernel);
// The same for a plan and all its kernels.
absl::Status ValidatePlan(const Plan& plan);

}  // namespace kiln::ir
