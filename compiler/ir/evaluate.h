#pragma once

#include <optional>
#include <span>

#include "compiler/ir/ops.h"
#include "compiler/ir/scalar.h"

namespace kiln::ir {

// Computes an operation for which `IsScalarOp` holds, on operands of the types that it takes.
// Constant folding and plans both use it, so they agree.
Scalar Evaluate(Op op, DType result, std::span<const Scalar> operands);

// The integer operations whose result, before it wraps, does not depend on the type and needs
// little more room than their operands. Nothing for the others.
std::optional<__int128_t> EvaluateExactly(Op op, __int128_t a, __int128_t b);

}  // namespace kiln::ir
