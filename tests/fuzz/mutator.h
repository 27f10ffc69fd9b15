// Changes to a module's structure. Few changes to its bytes get past `lang::ValidateModule`, as
// nodes must form trees and come in order; most of these do. Any module may be passed.
#pragma once

#include "kiln/v1/ir.pb.h"

namespace kiln::fuzz {

// Sets, adds, removes or moves the value of one field, or swaps a built-in name for a like one.
v1::Module Mutate(const v1::Module& module, unsigned seed);

// Puts one of the donor's expressions or statements in the place of one of the module's.
v1::Module Graft(const v1::Module& module, v1::Module donor, unsigned seed);

// Positions would be most of a parsed module, and take most of the mutations.
v1::Module WithoutPositions(v1::Module module);

}  // namespace kiln::fuzz
