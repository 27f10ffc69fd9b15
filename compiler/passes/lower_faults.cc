#include <vector>

#include "compiler/analysis/values.h"
#include "compiler/passes/lowered.h"
#include "compiler/passes/passes.h"

namespace kiln::codegen {

using ir::DType;
using ir::Instruction;
using ir::Op;
using ir::Value;

namespace {

Value ZeroOf(ir::Builder& builder, ir::Type type) {
  const Value zero = builder.Int(type.dtype, 0);
  return type.kind == ir::Type::Kind::kTile ? builder.Emit(Op::kTileFill, type, {zero}) : zero;
}

// The thread goes on after a fault, so no barrier is ever left waiting for it.
void GuardAccess(Rewriter& rewriter, const ir::Kernel& kernel, const Instruction& access) {
  ir::Builder& builder = rewriter.builder();
  std::vector<Value> cells;
  cells.reserve(access.results.size());
  for (const Value result : access.results) {
    cells.push_back(builder.Variable(ZeroOf(builder, kernel.types[result])));
  }
  std::vector<Value> operands = rewriter[access.operands];
  builder.If(std::exchange(operands[1], builder.Bool(true)), [&] {
    rewriter.Copy(access, operands);
    for (size_t i = 0; i < cells.size(); ++i) builder.Set(cells[i], rewriter[access.results[i]]);
  });
  for (size_t i = 0; i < cells.size(); ++i) rewriter.Map(access.results[i], builder.Get(cells[i]));
}

}  // namespace

ir::Kernel LowerFaults(const ir::Kernel& kernel, const Context& /*context*/) {
  Rewriter rewriter(kernel);
  ir::Builder& builder = rewriter.builder();
  return rewriter.Run([&](const Instruction& instruction) {
    const auto in = [&](size_t i) { return Expr(builder, rewriter[instruction.operands[i]]); };
    const auto fault_unless = [&](Expr ok, Value index, Value extent) {
      builder.If(~ok, [&] { builder.Do(Op::kFault, {index, extent}, instruction.immediate); });
      return rewriter.Replace(instruction, ok);
    };
    if (instruction.op == Op::kCheck) {
      return fault_unless((in(0).Like(0) <= in(0)) & (in(0) < in(1)), in(0), in(1));
    }
    if (instruction.op == Op::kAssert) {
      if (instruction.operands.size() > 1) return fault_unless(in(0), in(1), in(2));
      return fault_unless(in(0), builder.Index(0), builder.Index(0));
    }
    if (instruction.op == Op::kPrint) {
      std::vector<Value> words(instruction.operands.size());
      for (size_t i = 0; i < words.size(); ++i) words[i] = ToBits(in(i)).As(DType::kU64);
      rewriter.Copy(instruction, std::move(words));
      return true;
    }
    if (!analysis::IsAccess(instruction.op) ||
        builder.AsConstant(in(1)) == ir::Scalar::Bool(true)) {
      return false;
    }
    GuardAccess(rewriter, kernel, instruction);
    return true;
  });
}

}  // namespace kiln::codegen
