#pragma once

#include <set>
#include <string>
#include <vector>

#include "compiler/ir/ir.h"

namespace kiln::analysis {

struct Finding {
  // Otherwise a warning.
  bool error = false;
  ir::Position position;
  std::string message;
};

// Errors for a barrier, subgroup or tile operation that only some of its threads reach.
std::vector<Finding> ReviewCooperation(const ir::Kernel& kernel);

// Errors for races that are certain, and warnings for those that are likely. Accesses at the
// `trusted` places take part in none.
std::vector<Finding> ReviewRaces(const ir::Kernel& kernel, const std::set<ir::Position>& trusted);

}  // namespace kiln::analysis
