#pragma once

#include <string>

#include "compiler/emit/arguments.h"
#include "compiler/ir/target.h"
#include "compiler/ir/validate.h"

namespace kiln::codegen {

// Prints a fully lowered kernel as a compute shader that keeps to abi.h. Values and arrays are
// known by number, so nothing that a user wrote appears in it.
std::string EmitGlsl(const ir::ValidKernel& kernel, const Arguments& arguments,
                     const ir::Target& target);

}  // namespace kiln::codegen
