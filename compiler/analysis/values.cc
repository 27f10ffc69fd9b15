#include "compiler/analysis/values.h"

#include <algorithm>

#include "absl/container/flat_hash_set.h"

namespace kiln::analysis {

using ir::Instruction;
using ir::Op;
using ir::Value;

Values::Values(const ir::Function& function)
    : function_(function), entries_(function.types.size()) {
  for (const Value parameter : function.body.arguments) entries_[parameter].at_launch = true;
  ir::Walk(function.body, [&](const Instruction& instruction) {
    bool at_launch = ir::IsScalarOp(instruction.op) || instruction.op == Op::kConstant;
    for (const Value operand : instruction.operands) {
      ++entries_[operand].uses;
      at_launch = at_launch && entries_[operand].at_launch;
    }
    for (const Value result : instruction.results) entries_[result] = {&instruction, at_launch};
    for (const ir::Block& block : instruction.blocks) {
      for (const Value argument : block.arguments) entries_[argument] = {&instruction};
    }
  });
}

const Instruction* Values::ResultOf(Op op, Value value) const {
  const Instruction* source = Source(value);
  return source != nullptr && source->op == op && !source->results.empty() ? source : nullptr;
}

std::optional<int64_t> Values::Constant(Value value) const {
  const Instruction* constant = ResultOf(Op::kConstant, value);
  if (constant == nullptr || ir::IsFloat(type(value).dtype)) return std::nullopt;
  return ir::Scalar::FromBits(type(value).dtype, constant->immediate).AsInt();
}

bool IsAccess(Op op) {
  return (op >= Op::kLoad && op <= Op::kCompareExchange) || op == Op::kTileLoad ||
         op == Op::kTileStore;
}

std::span<const Value> Subscripts(const Instruction& access, const Values& values) {
  return std::span(access.operands).subspan(2, values.Source(access.operands[0])->operands.size());
}

const Instruction& Grid(const ir::Kernel& kernel) {
  const Instruction* grid = nullptr;
  Contains(kernel.body, [&](const Instruction& instruction) {
    grid = &instruction;
    return instruction.op == Op::kParallel || instruction.op == Op::kWorkgroup;
  });
  return *grid;
}

bool MayLeave(const Instruction& instruction) {
  absl::flat_hash_set<Value> inside;
  const auto leaves = [&](const Instruction& inner) {
    for (const ir::Block& block : inner.blocks) {
      if (!block.arguments.empty()) inside.insert(block.arguments[0]);
    }
    return ir::IsExit(inner.op) && !inside.contains(inner.operands[0]);
  };
  return leaves(instruction) || std::ranges::any_of(instruction.blocks, [&](const auto& block) {
           return Contains(block, leaves);
         });
}

int64_t SharedBytes(const Instruction& shared, const Values& values) {
  int64_t bytes = ir::Bytes(values.type(shared.results[0]).dtype);
  for (const Value extent : shared.operands) bytes *= *values.Constant(extent);
  return (bytes + 15) / 16 * 16;
}

int64_t SharedBytes(const ir::Kernel& kernel) {
  const Values values(kernel);
  int64_t total = 0;
  ir::Walk(kernel.body, [&](const Instruction& instruction) {
    if (instruction.op == Op::kShared) total += SharedBytes(instruction, values);
  });
  return total;
}

}  // namespace kiln::analysis
