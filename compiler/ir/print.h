#pragma once

#include <string>

#include "compiler/ir/ir.h"

namespace kiln::ir {

// The one text form of the core IR, for dumps, golden tests and cache keys. Values are numbered
// in order of definition, so equal code prints alike.
std::string Print(const Kernel& kernel);
// The plan's own code, without its kernels.
std::string Print(const Plan& plan);

}  // namespace kiln::ir
