// Puts fused launches into a plan.
#pragma once

#include <vector>

#include "absl/container/flat_hash_set.h"
#include "compiler/ir/ir.h"
#include "compiler/plan/group.h"
#include "compiler/plan/survey.h"

namespace kiln::plan {

// It touches neither the device nor the client, so it can move ahead of launches.
bool CanLead(const ir::Instruction& instruction);

// The view that a kWrite, or the launch of a loop that `fills`, stores into.
View FilledBy(const ir::Plan& plan, const ir::Instruction& fill);

// What replaces the instructions of `block` from the group's first loop to its last. Between the
// loops stand only instructions that `CanLead`, and fills and kWrites that can go first too.
//
// The plan asks beforehand whether any test among them would fail, and whether arrays overlap. If
// so it runs them as they were, and so gives the same results and errors; otherwise `launch`.
std::vector<ir::Instruction> Splice(ir::Plan& plan, const Survey& survey, const ir::Block& block,
                                    const Group& group, ir::Instruction launch);

// Removes the allocations and zeroings of these temporaries. A bad shape is still refused.
void RemoveTemporaries(ir::Plan& plan, const absl::flat_hash_set<ir::Value>& buffers);

}  // namespace kiln::plan
