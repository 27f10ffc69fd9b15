#pragma once

#include <span>

#include "compiler/ir/ops.h"
#include "compiler/ir/scalar.h"

namespace kiln::ir {

// Computes an operation for which `IsScalarOp` holds, on operands of the types that it takes.
// Constant folding and plans both use it, so they agree.
Scalar Evaluate(Op op, DType result, std::span<const Scalar> operands);

}  // namespace kiln::ir
