#include <vector>

#include "compiler/analysis/values.h"
#include "compiler/passes/lowered.h"
#include "compiler/passes/passes.h"

namespace kiln::codegen {

using ir::Instruction;
using ir::Op;
using ir::Value;

ir::Kernel FormMultiplyAdds(const ir::Kernel& kernel, const Context& /*context*/) {
  const analysis::Values values(kernel);
  Rewriter rewriter(kernel);
  ir::Builder& builder = rewriter.builder();
  return rewriter.Run([&](const Instruction& sum) {
    if (sum.op != Op::kAdd && sum.op != Op::kSub) return false;
    const ir::Type type = kernel.types[sum.results[0]];
    if (!ir::IsFloat(type.dtype) || type.kind != ir::Type::Kind::kScalar) return false;
    for (const int side : {1, 0}) {
      const Value operand = sum.operands[side];
      const Instruction* product = values.ResultOf(Op::kMul, operand);
      if (product == nullptr || values.Uses(operand) != 1 || values.AtLaunch(operand)) continue;
      std::vector<Value> in = rewriter[product->operands];
      in.push_back(rewriter[sum.operands[1 - side]]);
      Value& subtracted = in[side == 1 ? 1 : 2];
      if (sum.op == Op::kSub) subtracted = builder.Apply(Op::kNeg, {subtracted});
      return rewriter.Replace(sum, builder.Apply(Op::kFma, std::move(in)));
    }
    return false;
  });
}

}  // namespace kiln::codegen
