#include "compiler/analysis/ranges.h"
#include "compiler/passes/lowered.h"
#include "compiler/passes/passes.h"

namespace kiln::codegen {
namespace {

// Gives the most instructions that the block may run with no look at the flag.
analysis::Wide MarkLongLoops(ir::Block& block, const analysis::Ranges& ranges, int interval) {
  analysis::Wide unwatched = 0;
  for (ir::Instruction& instruction : block.instructions) {
    const bool declares = instruction.op == ir::Op::kLocal || instruction.op == ir::Op::kShared;
    const bool zeroes = declares && instruction.immediate != kUninitialized;
    unwatched += zeroes ? ranges[instruction.operands[0]].high : 1;
    const bool known_short = instruction.immediate == kNeverCutShort;
    const int64_t runs = known_short ? 1 : ranges.MostRuns(instruction);
    for (ir::Block& inner : instruction.blocks) {
      const analysis::Wide once = MarkLongLoops(inner, ranges, interval) + 1;
      const bool watches = runs > 1 && runs * once >= interval;
      if (watches) instruction.immediate = kWatchesForStop;
      unwatched += watches ? once : runs * once;
    }
  }
  return unwatched;
}

}  // namespace

ir::Kernel WatchForStop(const ir::Kernel& kernel, const Context& context) {
  ir::Kernel result = kernel;
  MarkLongLoops(result.body, analysis::Ranges(kernel), context.target.poll_interval);
  return result;
}

}  // namespace kiln::codegen
