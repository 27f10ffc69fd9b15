#include <algorithm>
#include <optional>
#include <vector>

#include "compiler/analysis/values.h"
#include "compiler/emit/arguments.h"
#include "compiler/passes/lowered.h"
#include "compiler/passes/wgsl/passes.h"

namespace kiln::codegen {

using ir::DType;
using ir::Instruction;
using ir::Op;
using ir::Value;

// Each value that is known at launch gets a twin for the device. The host keeps its own, for the
// size of the grid.
ir::Kernel MovePrologueToDevice(const ir::Kernel& kernel, const Context& context) {
  if (!context.standalone) return kernel;
  const analysis::Values values(kernel);
  Rewriter rewriter(kernel);
  ir::Builder& builder = rewriter.builder();
  std::vector<std::optional<Value>> twins(kernel.types.size());
  const auto is_f64 = [&](Value old) { return kernel.types[old].dtype == DType::kF64; };
  const auto twins_of = [&](const std::vector<Value>& old) {
    std::vector<Value> found = rewriter[old];
    for (size_t i = 0; i < old.size(); ++i) found[i] = twins[old[i]].value_or(found[i]);
    return found;
  };
  // What is read from a variable is not known at launch.
  const auto pass = [&](Value old) {
    const DType dtype = kernel.types[old].dtype;
    const DType passed =
        dtype == DType::kIndex && context.specialization.small ? DType::kI32 : dtype;
    twins[old] =
        builder.Cast(dtype, builder.Get(builder.Variable(builder.Cast(passed, rewriter[old]))));
  };

  for (const Value parameter : kernel.body.arguments) {
    if (!is_f64(parameter)) pass(parameter);
  }
  for (const Instruction& instruction : kernel.body.instructions) {
    if (instruction.results.empty() || !values.AtLaunch(instruction.results[0])) continue;
    const Value result = instruction.results[0];
    builder.set_position(instruction.position);
    rewriter.Copy(instruction);
    if (std::ranges::any_of(instruction.operands, is_f64)) {
      twins[result] = builder.Get(builder.Variable(rewriter[result]));
    } else {
      twins[result] = builder.Emit(instruction.op, kernel.types[result],
                                   twins_of(instruction.operands), instruction.immediate);
    }
  }
  const ir::Kernel moved = rewriter.Run([&](const Instruction& instruction) {
    if (IsForHost(instruction.op) || instruction.op == Op::kBuiltin || ir::IsExit(instruction.op)) {
      return false;
    }
    rewriter.Copy(instruction, twins_of(instruction.operands));
    return true;
  });
  return ExpandMath(moved, context);
}

}  // namespace kiln::codegen
