#include <algorithm>
#include <vector>

#include "compiler/analysis/values.h"
#include "compiler/passes/lowered.h"
#include "compiler/passes/passes.h"

namespace kiln::codegen {

using ir::DType;
using ir::Instruction;
using ir::Op;
using ir::Value;

namespace {

// The accesses through which alone the last `count` counters are used, as the last subscripts of
// contiguous arrays whose inner axes they sweep whole. Empty if there is any other use.
std::vector<const Instruction*> InOrderAccesses(const Instruction& grid, size_t count,
                                                const analysis::Values& values,
                                                const Specialization& facts) {
  const auto counters = std::span(grid.blocks[0].arguments).last(count);
  const auto ranges = std::span(grid.operands).last(2 * count);
  std::vector<const Instruction*> found;
  ir::Walk(grid.blocks[0], [&](const Instruction& access) {
    if (!analysis::IsAccess(access.op)) return;
    const Instruction* array = values.ResultOf(Op::kGlobal, access.operands[0]);
    if (array == nullptr || !facts.arrays[array->immediate].contiguous ||
        array->operands.size() < count ||
        !std::ranges::equal(analysis::Subscripts(access, values).last(count), counters)) {
      return;
    }
    const auto extents = std::span(array->operands).last(count);
    for (size_t i = 1; i < count; ++i) {
      if (values.Constant(ranges[2 * i]) != 0 || ranges[2 * i + 1] != extents[i]) return;
    }
    found.push_back(&access);
  });
  const auto used_otherwise = [&](Value counter) { return values.Uses(counter) != found.size(); };
  if (std::ranges::any_of(counters, used_otherwise)) found.clear();
  return found;
}

}  // namespace

ir::Kernel CollapseRanges(const ir::Kernel& kernel, const Context& context) {
  const Instruction& grid = analysis::Grid(kernel);
  if (grid.op != Op::kParallel) return kernel;
  const analysis::Values values(kernel);
  const std::vector<Value>& arguments = grid.blocks[0].arguments;
  size_t count = arguments.size() - 1;
  while (count > 1 && InOrderAccesses(grid, count, values, context.specialization).empty()) --count;
  if (count < 2) return kernel;

  // With no checks left on those accesses the ranges lie inside the arrays, so their product does
  // not overflow. The outer counters become 0, and the last one runs on past the end of its axis.
  Rewriter rewriter(kernel);
  ir::Builder& builder = rewriter.builder();
  return rewriter.Run([&](const Instruction& instruction) {
    if (&instruction != &grid) return false;
    const size_t kept = arguments.size() - 1 - count;
    std::vector<Value> ranges = rewriter[grid.operands];
    const Expr start(builder, ranges[2 * kept]);
    const Expr end(builder, ranges[2 * kept + 1]);
    Expr inner = (start < end).As(DType::kIndex);
    for (size_t i = 2 * kept + 3; i < ranges.size(); i += 2)
      inner = inner * Expr(builder, ranges[i]);
    const Expr most = start.Like(context.specialization.small ? kSmall : int64_t{1} << 48);
    ranges.resize(2 * kept);
    for (const Expr bound : {start, end})
      ranges.push_back((bound * inner).Within(start.Like(0), most));

    std::vector<Value> remaining;
    for (size_t i = 0; i < arguments.size(); ++i) {
      const bool gone = i > kept && i + 1 < arguments.size();
      rewriter.Map(arguments[i],
                   gone ? start.Like(0) : builder.NewValue(kernel.types[arguments[i]]));
      if (!gone) remaining.push_back(rewriter[arguments[i]]);
    }
    std::vector<ir::Block> body;
    body.push_back(builder.Nest(remaining, [&] { rewriter.Inline(grid.blocks[0]); }));
    builder.Do(Op::kParallel, std::move(ranges), grid.immediate, std::move(body));
    return true;
  });
}

}  // namespace kiln::codegen
