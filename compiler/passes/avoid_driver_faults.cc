#include <optional>
#include <vector>

#include "compiler/passes/lowered.h"
#include "compiler/passes/passes.h"

namespace kiln::codegen {

using ir::DType;
using ir::Instruction;
using ir::Op;
using ir::Value;

namespace {

// The same integer, in a form that the driver cannot see through.
Value Hide(ir::Builder& builder, Value value) {
  return HiddenZero(builder, builder.dtype(value)) ^ Expr(builder, value);
}

// It takes a 64-bit factor of 2^31 for -2^31. And where it recognises an unsigned saturating sum or
// difference, which a program can spell with a choice, a comparison, a minimum or a maximum, it may
// leave the high half undefined.
bool MisleadsNvidia(Op op, DType dtype, size_t position, std::optional<ir::Scalar> operand) {
  if (!ir::IsInteger(dtype) || ir::Bits(dtype) != 64) return false;
  const auto is = [&](int64_t value) { return operand && operand->AsInt() == value; };
  if (op == Op::kMul) return is(int64_t{1} << 31);
  if (op == Op::kShl) return position == 1 && is(31);
  if (op == Op::kSelect || op == Op::kEqual || op == Op::kNotEqual) return is(0) || is(-1);
  return (op == Op::kLess || op == Op::kLessEqual) && dtype == DType::kU64 && position == 1;
}

bool AvoidOnNvidia(Rewriter& rewriter, const Instruction& instruction) {
  const Op op = instruction.op;
  ir::Builder& builder = rewriter.builder();
  std::vector<Value> operands = rewriter[instruction.operands];
  // Its instruction for these can leave a stale result at the end of a loop.
  if (op == Op::kSubgroupReduce && ir::IsInteger(builder.dtype(operands[0])) &&
      ir::Bits(builder.dtype(operands[0])) <= 32) {
    const ir::Type type = builder.type(operands[0]);
    const Value scan = builder.Emit(Op::kSubgroupScan, type, operands, instruction.immediate);
    const Expr lanes(builder, builder.Emit(Op::kBallot, {DType::kU64}, {builder.Bool(true)}));
    const Expr last = lanes.As(DType::kU32).Apply(Op::kClz) ^ 31;
    return rewriter.Replace(instruction, builder.Emit(Op::kShuffle, type, {scan, last}));
  }
  if (!ir::IsScalarOp(op)) return false;
  for (size_t i = 0; i < operands.size(); ++i) {
    if (MisleadsNvidia(op, builder.dtype(operands[i]), i, builder.AsConstant(operands[i]))) {
      operands[i] = Hide(builder, operands[i]);
    }
  }
  rewriter.Copy(instruction, std::move(operands));
  // Either operand of these may be the one that it recognises.
  const Value result = rewriter[instruction.results[0]];
  if ((op == Op::kMin || op == Op::kMax) && builder.dtype(result) == DType::kU64) {
    rewriter.Replace(instruction, Hide(builder, result));
  }
  return true;
}

// It loads from an address that all lanes share even where none of them runs, so a load behind a
// failed test could crash the daemon. This zero it must take to differ between lanes.
bool AvoidOnLavapipe(Rewriter& rewriter, const Instruction& load, int threads) {
  if (load.op != Op::kLoad) return false;
  ir::Builder& builder = rewriter.builder();
  std::vector<Value> operands = rewriter[load.operands];
  const Expr zero(builder, builder.Outermost([&] {
    return ReadBuiltin(builder, Builtin::kThread, builder.Index(threads)).As(DType::kI32) &
           HiddenZero(builder, DType::kI32);
  }));
  operands[2] = Expr(builder, operands[2]) + zero.As(builder.dtype(operands[2]));
  rewriter.Copy(load, std::move(operands));
  return true;
}

}  // namespace

ir::Kernel AvoidDriverFaults(const ir::Kernel& kernel, const Context& context) {
  Rewriter rewriter(kernel);
  return rewriter.Run([&](const Instruction& instruction) {
    return (context.target.nvidia && AvoidOnNvidia(rewriter, instruction)) ||
           (context.target.lavapipe && AvoidOnLavapipe(rewriter, instruction, kernel.threads[0]));
  });
}

}  // namespace kiln::codegen
