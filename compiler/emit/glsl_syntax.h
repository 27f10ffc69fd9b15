// How GLSL spells types, constants and single operations.
#pragma once

#include <span>
#include <string>
#include <string_view>

#include "compiler/ir/ir.h"

namespace kiln::codegen::glsl {

// A scalar, or a vector of `count`.
std::string TypeName(ir::DType dtype, size_t count = 1);
// A scalar or a tile.
std::string TypeName(ir::Type type);
std::string Literal(ir::Scalar value);
std::string Bitcast(ir::DType to, ir::DType from, std::string_view value);

// The expression for an instruction that needs nothing but its operands. `from` is the type of the
// first.
std::string Operation(const ir::Instruction& instruction, ir::Type result, ir::DType from,
                      std::span<const std::string> operands);
// `atomicAdd` and the like.
std::string AtomicFunction(const ir::Instruction& instruction);

}  // namespace kiln::codegen::glsl
