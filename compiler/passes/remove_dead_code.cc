#include <algorithm>
#include <ranges>
#include <vector>

#include "absl/container/flat_hash_set.h"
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
  // The cells that are set again before anything could read them.
  absl::flat_hash_set<Value> overwritten;
  for (Instruction& instruction : std::views::reverse(block.instructions)) {
    for (ir::Block& inner : instruction.blocks) Sweep(inner, read, needed);
    bool keep =
        std::ranges::any_of(instruction.results, [&](Value result) { return needed[result]; });
    if (instruction.op == Op::kSet) {
      keep = read[instruction.operands[0]] && overwritten.insert(instruction.operands[0]).second;
    } else if (instruction.op == Op::kIf || instruction.op == Op::kFor ||
               instruction.op == Op::kScope) {
      keep = std::ranges::any_of(instruction.blocks,
                                 [](const auto& inner) { return !inner.instructions.empty(); });
    } else if (ir::Info(instruction.op).form == ir::Form::kEffect) {
      keep = true;
    }
    if (!keep) continue;
    if (instruction.op == Op::kGet) overwritten.erase(instruction.operands[0]);
    if (!instruction.blocks.empty()) overwritten = {};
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
