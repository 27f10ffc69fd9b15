// What can be told of a plan's tuned calls before they run.
#pragma once

#include <string>
#include <vector>

#include "absl/status/status.h"
#include "compiler/ir/ir.h"
#include "compiler/ir/target.h"

namespace kiln::daemon {

struct Candidates {
  // Equal for calls that do the same work, wherever they stand and whatever they are given.
  std::string hash;
  // For each, why the device cannot take it, or OK.
  std::vector<absl::Status> refusals;
};

// One for each of `plan.tunings`.
std::vector<Candidates> SurveyCandidates(const ir::Plan& plan, const ir::Target& target);

}  // namespace kiln::daemon
