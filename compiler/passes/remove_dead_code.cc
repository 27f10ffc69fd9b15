#include <algorithm>
#include <ranges>
#include <vector>

#include "compiler/passes/lowered.h"
#include "compiler/passes/passes.h"

namespace kiln::codegen {

using ir::Instruction;
using ir::Op;
using ir::Value;

namespace {

// Values are used only after they are defined, so one sweep backwards finds all that is needed.
void Sweep(ir::Block& block, const std::vector<bool>& read, std::vector<bool>& needed) {
  std::vector<Instruction> kept;
  for (Instruction& instruction : std::views::reverse(block.instructions)) {
    for (ir::Block& inner : instruction.blocks) Sweep(inner, read, needed);
    bool keep =
        std::ranges::any_of(instruction.results, [&](Value result) { return needed[result]; });
    if (instruction.op == Op::kSet) {
      keep = read[instruction.operands[0]];
    } else if (instruction.op == Op::kIf || instruction.op == Op::kFor ||
               instruction.op == Op::kScope) {
      keep = std::ranges::any_of(instruction.blocks,
                                 [](const auto& inner) { return !inner.instructions.empty(); });
    } else if (ir::Info(instruction.op).form == ir::Form::kEffect) {
      keep = true;
    }
    if (!keep) continue;
    for (const Value operand : instruction.operands) needed[operand] = true;
    kept.push_back(std::move(instruction));
  }
  std::ranges::reverse(kept);
  block.instructions = std::move(kept);
}

}  // namespace

ir::Kernel RemoveDeadCode(const ir::Kernel& kernel, const Context& /*context*/) {
  std::vector<bool> read(kernel.types.size());
  ir::Walk(kernel.body, [&](const Instruction& instruction) {
    if (instruction.op == Op::kGet) read[instruction.operands[0]] = true;
  });
  ir::Kernel result = kernel;
  std::vector<bool> needed(kernel.types.size());
  Sweep(result.body, read, needed);
  return result;
}

}  // namespace kiln::codegen
