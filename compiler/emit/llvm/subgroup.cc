#include "compiler/emit/llvm/subgroup.h"

#include "compiler/passes/lowered.h"

namespace kiln::codegen::llvm_ir {

using ir::DType;
using ir::Instruction;
using ir::Op;

namespace {

// LLVM finds the one instruction in this, where there is one.
Term Permute(Frame& frame, const Instruction& shuffle) {
  Text& text = frame.text();
  const Term values = frame.Vector(shuffle.operands[0]);
  const Term sources = frame.Vector(shuffle.operands[1]);
  Term result = values;
  for (int i = 0; i < frame.width(); ++i) {
    const Term lane = Integer(DType::kI32, i);
    result = text.Insert(result, text.Extract(values, text.Extract(sources, lane)), lane);
  }
  return result;
}

// In a fixed order, so that a sum repeats exactly.
Term Reduce(Frame& frame, Op op, Term values) {
  Text& text = frame.text();
  if (values.dtype == DType::kBool && op != Op::kXor) {
    return op == Op::kOr ? frame.Any(values) : frame.All(values);
  }
  for (int half = frame.width() / 2; half > 0; half /= 2) {
    const auto part = [&](int first) {
      return text.Shuffle(values, values, half, [&](int lane) { return first + lane; });
    };
    values = frame.Apply(op, {part(0), part(half)});
  }
  return text.Extract(values, Integer(DType::kI32, 0));
}

Term Scan(Frame& frame, Op op, Term values, const Term& neutral) {
  const int width = frame.width();
  for (int distance = 1; distance < width; distance *= 2) {
    const Term earlier = frame.text().Shuffle(neutral, values, width,
                                              [&](int lane) { return width + lane - distance; });
    values = frame.Apply(op, {earlier, values});
  }
  return values;
}

}  // namespace

Term AcrossLanes(Frame& frame, const Instruction& instruction) {
  const ir::Value operand = instruction.operands[0];
  if (instruction.op == Op::kBallot) return frame.Bits(frame.Among(frame.SetOf(operand)));
  if (instruction.op == Op::kShuffle) {
    const ir::Value lane = instruction.operands[1];
    return frame.lanes()[lane].uniform() ? frame.InLane(operand, frame.Get(lane))
                                         : Permute(frame, instruction);
  }
  const Op op = static_cast<Op>(instruction.immediate);
  const Term neutral = Constant(Neutral(op, frame.dtype(operand)), frame.width());
  const Term values = frame.Blend(frame.Vector(operand), neutral);
  return instruction.op == Op::kSubgroupScan ? Scan(frame, op, values, neutral)
                                             : Reduce(frame, op, values);
}

}  // namespace kiln::codegen::llvm_ir
