#include <algorithm>
#include <bit>

#include "compiler/analysis/access.h"
#include "compiler/analysis/ranges.h"
#include "compiler/passes/passes.h"

namespace kiln::codegen {

using ir::Instruction;
using ir::Op;

namespace {

// About how many instructions a group should run: enough to hide what it costs to start one, and
// few enough that a small launch still has work for every core.
constexpr int64_t kGroupWork = 1 << 13;
// A trip this short is over before its result is ready for the next.
constexpr int64_t kShortTrip = 32;

// The most instructions that the block may run, up to kGroupWork.
int64_t MostWork(const ir::Block& block, const analysis::Ranges& ranges) {
  int64_t work = 0;
  for (const Instruction& instruction : block.instructions) {
    ++work;
    for (const ir::Block& inner : instruction.blocks) {
      work += std::min(ranges.MostRuns(instruction), kGroupWork) * MostWork(inner, ranges);
    }
  }
  return std::clamp<int64_t>(work, 1, kGroupWork);
}

// How many of the processor's vectors to run side by side, so that one computes while another
// waits for a result.
int VectorsAbreast(const ir::Kernel& kernel, const ir::Block& body,
                   const analysis::Ranges& ranges) {
  const analysis::Accesses accesses(kernel);
  const auto reduces = [&](const Instruction& instruction) {
    return instruction.op == Op::kUpdate && accesses.Invariant(instruction);
  };
  if (MostWork(body, ranges) <= kShortTrip && analysis::Contains(body, reduces)) return 4;
  const auto iterates = [&](const Instruction& loop) {
    return loop.op == Op::kLoop && MostWork(loop.blocks[0], ranges) <= kShortTrip;
  };
  return analysis::Contains(body, iterates) ? 2 : 1;
}

}  // namespace

ir::Kernel ShapeGroups(const ir::Kernel& kernel, const Context& context) {
  const Instruction& grid = analysis::Grid(kernel);
  if (grid.op != Op::kParallel) return kernel;
  const analysis::Ranges ranges(kernel);
  const int lanes = context.target.subgroup_size * VectorsAbreast(kernel, grid.blocks[0], ranges);
  const int vectors = std::bit_floor<unsigned>(kGroupWork / MostWork(grid.blocks[0], ranges));
  ir::Kernel result = kernel;
  result.threads = {lanes, std::min(vectors, context.target.max_threads / lanes), 1};
  return result;
}

}  // namespace kiln::codegen
