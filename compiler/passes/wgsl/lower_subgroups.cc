#include "compiler/analysis/values.h"
#include "compiler/passes/lowered.h"
#include "compiler/passes/wgsl/passes.h"

namespace kiln::codegen {

using ir::Instruction;
using ir::Op;

ir::Kernel LowerSubgroups(const ir::Kernel& kernel, const Context& /*context*/) {
  const Instruction& grid = analysis::Grid(kernel);
  if (grid.op != Op::kWorkgroup) return kernel;
  Rewriter rewriter(kernel);
  ir::Builder& builder = rewriter.builder();
  const auto thread = [&](int axis) {
    return Expr(builder, rewriter[grid.blocks[0].arguments[4 + axis]]);
  };
  return rewriter.Run([&](const Instruction& instruction) {
    switch (instruction.op) {
      case Op::kLaneId:
        return rewriter.Replace(instruction, builder.Index(0));
      case Op::kSubgroupId: {
        Expr number(builder, builder.Index(0));
        for (int axis = 2; axis >= 0; --axis) {
          if (kernel.threads[axis] > 1) number = number * kernel.threads[axis] + thread(axis);
        }
        return rewriter.Replace(instruction, number);
      }
      case Op::kBallot:
      case Op::kShuffle:
      case Op::kSubgroupReduce:
      case Op::kSubgroupScan:
        return rewriter.Replace(instruction,
                                builder.Cast(kernel.types[instruction.results[0]].dtype,
                                             rewriter[instruction.operands[0]]));
      default:
        return false;
    }
  });
}

}  // namespace kiln::codegen
