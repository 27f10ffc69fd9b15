#include "compiler/emit/arguments.h"

#include <algorithm>
#include <ranges>

#include "compiler/analysis/values.h"

namespace kiln::codegen {

using ir::Instruction;
using ir::Op;
using ir::Value;

Arguments FindArguments(const ir::ValidKernel& kernel) {
  const analysis::Values values(*kernel);
  Arguments arguments;
  std::vector<bool> passed(kernel->types.size());
  ir::Walk(kernel->body, [&](const Instruction& instruction) {
    const Op op = instruction.op;
    if (op == Op::kSlot || op == Op::kScratch) arguments.slots.push_back(&instruction);
    if (IsForHost(op) || op == Op::kBuiltin ||
        (!instruction.results.empty() && values.AtLaunch(instruction.results[0]))) {
      return;
    }
    for (const Value operand : instruction.operands) {
      if (!values.AtLaunch(operand) || values.ResultOf(Op::kConstant, operand) || passed[operand])
        continue;
      passed[operand] = true;
      arguments.scalars.push_back(operand);
      arguments.scalar_bytes += PassedBytes(kernel->types[operand].dtype);
    }
  });
  std::ranges::stable_partition(arguments.scalars, [&](Value scalar) {
    return PassedBytes(kernel->types[scalar].dtype) == 8;
  });
  return arguments;
}

ir::Kernel ExtractPrologue(const ir::ValidKernel& kernel, const Arguments& arguments) {
  std::vector<Instruction> kept = {{.op = Op::kYield, .operands = arguments.scalars}};
  std::vector<bool> needed(kernel->types.size());
  for (const Value scalar : arguments.scalars) needed[scalar] = true;
  for (const Instruction& instruction : std::views::reverse(kernel->body.instructions)) {
    if (!IsForHost(instruction.op) &&
        (instruction.results.empty() || !needed[instruction.results[0]]))
      continue;
    for (const Value operand : instruction.operands) needed[operand] = true;
    kept.push_back(instruction);
  }
  std::ranges::reverse(kept);

  // Values are numbered afresh, since `Prepare` makes room for all of them at each launch.
  ir::Kernel prologue;
  prologue.name = kernel->name;
  prologue.position = kernel->position;
  prologue.arrays = kernel->arrays;
  prologue.body = {kernel->body.arguments, std::move(kept)};
  std::vector<Value> numbers(kernel->types.size());
  const auto define = [&](Value& value) {
    numbers[value] = prologue.types.size();
    prologue.types.push_back(kernel->types[value]);
    value = numbers[value];
  };
  std::ranges::for_each(prologue.body.arguments, define);
  for (Instruction& instruction : prologue.body.instructions) {
    for (Value& operand : instruction.operands) operand = numbers[operand];
    std::ranges::for_each(instruction.results, define);
  }
  return prologue;
}

}  // namespace kiln::codegen
