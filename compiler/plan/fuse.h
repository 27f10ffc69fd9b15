#pragma once

#include "absl/status/statusor.h"
#include "compiler/ir/ir.h"

namespace kiln::plan {

// Makes one launch of consecutive `parallel` loops over the same range wherever no iteration needs
// another's work, and drops the temporaries that then live in registers. Each loop apart would
// read and write all of its arrays once more. docs/architecture.md gives the rules. An error
// is passed on.
absl::StatusOr<ir::Plan> Fuse(absl::StatusOr<ir::Plan> plan);

}  // namespace kiln::plan
