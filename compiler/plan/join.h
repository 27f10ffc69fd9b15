#pragma once

#include <vector>

#include "compiler/ir/ir.h"
#include "compiler/plan/group.h"
#include "compiler/plan/survey.h"

namespace kiln::plan {

struct Joined {
  ir::Kernel kernel;
  // Those of its kLaunch.
  std::vector<ir::Value> operands;
};

// Writes the kernel that runs all the loops of the group. An element that several of them use is
// loaded and stored at most once.
Joined Join(const Group& group, Survey& survey);

}  // namespace kiln::plan
