#pragma once

#include <span>
#include <string>
#include <vector>

#include "compiler/codegen.h"
#include "compiler/emit/arguments.h"
#include "compiler/emit/formulas.h"
#include "compiler/ir/ir.h"

namespace kiln::codegen {

// The operands of a kLaunch, in terms of the entry's arguments.
struct LaunchFormulas {
  // One for each parameter of the lowered kernel.
  std::vector<ir::Value> parameters;
  // For each of its arrays, the buffer: `x: [shape(x, 0)]f32`.
  std::vector<std::string> buffers;
  // The values that those texts mention.
  std::vector<ir::Value> mentioned;
};

// The lines that tell a host how to bind and dispatch a lowered kernel, and how to read its status.
std::vector<std::string> WriteManual(const ir::Kernel& kernel, const Arguments& arguments,
                                     std::span<const Program::Binding> bindings,
                                     const LaunchFormulas& launch, Formulas& formulas);

}  // namespace kiln::codegen
