#include <algorithm>
#include <limits>

#include "compiler/analysis/ranges.h"
#include "compiler/passes/lowered.h"
#include "compiler/passes/passes.h"

namespace kiln::codegen {

using ir::DType;
using ir::Instruction;
using ir::Op;
using ir::Value;

ir::Kernel NormalizeLoops(const ir::Kernel& kernel, const Context& /*context*/) {
  const analysis::Ranges ranges(kernel);
  Rewriter rewriter(kernel);
  ir::Builder& builder = rewriter.builder();
  return rewriter.Run([&](const Instruction& loop) {
    if (loop.op != Op::kFor) return false;
    const analysis::Interval steps = ranges[loop.operands[2]];
    const analysis::Wide furthest = ranges[loop.operands[1]].high - 1 + steps.high;
    if (steps.low > 0 && furthest <= std::numeric_limits<int64_t>::max()) return false;

    // Count trips instead. The distance may need all 64 bits; no loop lives to run 2^63 trips.
    const Expr start(builder, rewriter[loop.operands[0]]);
    const Expr end(builder, rewriter[loop.operands[1]]);
    const Expr step(builder, rewriter[loop.operands[2]]);
    const Expr down = step < 0;
    const Expr runs = down.Select(end < start, (start < end) & (step != 0));
    const Expr distance = down.Select(start - end, end - start);
    const Expr stride = step.Apply(Op::kAbs);
    const auto modest = [&](Value old) { return ranges[old].Fits(DType::kI32); };
    const Expr count = std::ranges::all_of(loop.operands, modest)
                           ? distance.Apply(Op::kCeilDiv, stride)
                           : distance.As(DType::kU64)
                                 .Apply(Op::kCeilDiv, stride.As(DType::kU64))
                                 .Apply(Op::kMin, std::numeric_limits<int64_t>::max());
    const Expr trips = runs.Select(count.As(DType::kIndex), step.Like(0));
    builder.For(step.Like(0), trips, step.Like(1), [&](Value label, Value trip) {
      const Expr counter = start + Expr(builder, trip) * step;
      rewriter.Map(loop.blocks[0].arguments[0], label);
      rewriter.Map(loop.blocks[0].arguments[1],
                   counter.Within(start.Apply(Op::kMin, end), start.Apply(Op::kMax, end)));
      rewriter.Inline(loop.blocks[0]);
    });
    return true;
  });
}

}  // namespace kiln::codegen
