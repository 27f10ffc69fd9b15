#pragma once

#include "absl/status/status.h"
#include "compiler/codegen.h"
#include "compiler/emit/arguments.h"
#include "compiler/ir/target.h"
#include "compiler/ir/validate.h"
#include "compiler/specialize.h"

namespace kiln::codegen {

// Prints a fully lowered kernel as a shader that keeps to abi.h and needs no optional feature, into
// the program's `source` and `bindings`. Nothing that a user wrote appears in it. Fails with
// kResourceExhausted for what exceeds WGSL's limits or the target's.
absl::Status EmitWgsl(const ir::ValidKernel& kernel, const Arguments& arguments,
                      const Specialization& specialization, const ir::Target& target,
                      Program& program);

}  // namespace kiln::codegen
