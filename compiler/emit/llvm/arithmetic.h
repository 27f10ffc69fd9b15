#pragma once

#include <vector>

#include "compiler/emit/llvm/text.h"
#include "compiler/ir/ops.h"

namespace kiln::codegen::llvm_ir {

// The arithmetic that LowerArithmetic leaves, and kSelect, on scalars or on vectors. No operands
// make it trap or give poison, since a lane that is switched off may hold anything.
Term Apply(Text& text, ir::Op op, std::vector<Term> operands);

// Not to a bool. A float that becomes an integer must fit.
Term Cast(Text& text, const Term& value, ir::DType to);

}  // namespace kiln::codegen::llvm_ir
