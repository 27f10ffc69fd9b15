#include <vector>

#include "compiler/analysis/values.h"
#include "compiler/passes/lowered.h"
#include "compiler/passes/passes.h"

namespace kiln::codegen {

using ir::Instruction;
using ir::Op;

namespace {

// The kernel as a row of steps that run in order. A loop is one step, as its parts follow each
// other both ways.
struct Step {
  std::vector<Instruction*> barriers;
  bool touches_written = false;
};

void ListSteps(const ir::Kernel& kernel, const analysis::Values& values, ir::Block& block,
               bool in_loop, std::vector<Step>& steps) {
  for (Instruction& instruction : block.instructions) {
    if (!in_loop) steps.emplace_back();
    if (instruction.op == Op::kBarrier) steps.back().barriers.push_back(&instruction);
    if (analysis::IsAccess(instruction.op)) {
      const Instruction& array = *values.Source(instruction.operands[0]);
      steps.back().touches_written |=
          array.op == Op::kScratch ||
          (array.op == Op::kSlot && kernel.arrays[array.immediate].written);
    }
    const bool loops =
        instruction.op == Op::kFor || instruction.op == Op::kLoop || instruction.op == Op::kTileMap;
    for (ir::Block& inner : instruction.blocks) {
      ListSteps(kernel, values, inner, in_loop || loops, steps);
    }
  }
}

}  // namespace

ir::Kernel NarrowBarriers(const ir::Kernel& kernel, const Context& /*context*/) {
  ir::Kernel result = kernel;
  std::vector<Step> steps;
  ListSteps(kernel, analysis::Values(kernel), result.body, false, steps);
  const auto narrow = [](auto step, const auto& end) {
    for (; step != end && !step->touches_written; ++step) {
      for (Instruction* barrier : step->barriers) barrier->immediate |= kSharedOnly;
    }
  };
  narrow(steps.begin(), steps.end());
  narrow(steps.rbegin(), steps.rend());
  return result;
}

}  // namespace kiln::codegen
