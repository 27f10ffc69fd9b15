#include <vector>

#include "compiler/analysis/access.h"
#include "compiler/passes/lowered.h"
#include "compiler/passes/passes.h"

namespace kiln::codegen {

using ir::Instruction;
using ir::Op;
using ir::Value;

ir::Kernel LowerUpdates(const ir::Kernel& kernel, const Context& /*context*/) {
  const analysis::Accesses accesses(kernel);
  std::vector<bool> contended(kernel.types.size());
  for (const auto& [array, list] : accesses.by_array()) contended[array] = accesses.Contended(list);

  Rewriter rewriter(kernel);
  ir::Builder& builder = rewriter.builder();
  return rewriter.Run([&](const Instruction& instruction) {
    if (instruction.op != Op::kUpdate) return false;
    std::vector<Value> operands = rewriter[instruction.operands];
    const ir::Type type = builder.type(operands.back());
    if (contended[instruction.operands[0]]) {
      builder.Emit(Op::kAtomic, type, std::move(operands), instruction.immediate);
    } else {
      const Value before = builder.Emit(Op::kLoad, type, {operands.begin(), operands.end() - 1});
      operands.back() =
          builder.Apply(static_cast<Op>(instruction.immediate), {before, operands.back()});
      builder.Do(Op::kStore, std::move(operands));
    }
    return true;
  });
}

}  // namespace kiln::codegen
