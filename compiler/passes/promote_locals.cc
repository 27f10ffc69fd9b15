#include <algorithm>
#include <map>
#include <optional>
#include <vector>

#include "compiler/analysis/values.h"
#include "compiler/passes/lowered.h"
#include "compiler/passes/passes.h"

namespace kiln::codegen {

using ir::Instruction;
using ir::Op;
using ir::Value;

ir::Kernel PromoteLocals(const ir::Kernel& kernel, const Context& /*context*/) {
  const analysis::Values values(kernel);
  // Equal constants are one value, so the subscripts name the element.
  const auto element = [&](const Instruction& access) {
    const std::span<const Value> subscripts = analysis::Subscripts(access, values);
    return std::vector<Value>(subscripts.begin(), subscripts.end());
  };
  // For each array that can go, the cell of each element that is used.
  absl::flat_hash_map<Value, std::map<std::vector<Value>, Value>> cells;
  ir::Walk(kernel.body, [&](const Instruction& instruction) {
    if (instruction.op == Op::kLocal) cells[instruction.results[0]];
    if (!analysis::IsAccess(instruction.op) || !cells.contains(instruction.operands[0])) return;
    const auto constant = [&](Value value) { return values.Constant(value).has_value(); };
    if ((instruction.op == Op::kLoad || instruction.op == Op::kStore) &&
        values.Constant(instruction.operands[1]) == 1 &&
        std::ranges::all_of(element(instruction), constant)) {
      cells[instruction.operands[0]][element(instruction)];
    } else {
      cells.erase(instruction.operands[0]);
    }
  });
  if (cells.empty()) return kernel;

  Rewriter rewriter(kernel);
  ir::Builder& builder = rewriter.builder();
  return rewriter.Run([&](const Instruction& instruction) {
    if (instruction.op == Op::kLocal && cells.contains(instruction.results[0])) {
      const Value zero = builder.Int(kernel.types[instruction.results[0]].dtype, 0);
      for (auto& [subscripts, cell] : cells[instruction.results[0]]) cell = builder.Variable(zero);
      return true;
    }
    if (!analysis::IsAccess(instruction.op) || !cells.contains(instruction.operands[0])) {
      return false;
    }
    const Value cell = cells[instruction.operands[0]][element(instruction)];
    if (instruction.op == Op::kLoad) return rewriter.Replace(instruction, builder.Get(cell));
    builder.Set(cell, rewriter[instruction.operands.back()]);
    return true;
  });
}

}  // namespace kiln::codegen
