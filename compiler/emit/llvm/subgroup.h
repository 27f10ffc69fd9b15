#pragma once

#include "compiler/emit/llvm/frame.h"

namespace kiln::codegen::llvm_ir {

// A kBallot, kShuffle, kSubgroupReduce or kSubgroupScan, among the running lanes of the vector.
Term AcrossLanes(Frame& frame, const ir::Instruction& instruction);

}  // namespace kiln::codegen::llvm_ir
