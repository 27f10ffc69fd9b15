#include <algorithm>
#include <vector>

#include "compiler/passes/lowered.h"
#include "compiler/passes/passes.h"

namespace kiln::codegen {

using ir::DType;
using ir::Instruction;
using ir::Op;
using ir::Value;

namespace {

using Kind = ir::Type::Kind;

bool IsHalf(DType dtype) { return dtype == DType::kF16 || dtype == DType::kBF16; }

// Devices round these correctly in f16.
bool NativeInF16(Op op) {
  return op == Op::kAdd || op == Op::kSub || op == Op::kMul || op == Op::kFma || op == Op::kNeg ||
         op == Op::kAbs || ir::Info(op).form == ir::Form::kCompare;
}

// The type in which a device keeps such a value or array. A table holds bits, as not every float
// can be written as a constant.
ir::Type Kept(ir::Type type) {
  if (type.dtype == DType::kBF16 ||
      ((type.kind == Kind::kGlobal || type.kind == Kind::kShared) && type.dtype == DType::kBool) ||
      (type.kind == Kind::kTable && ir::IsFloat(type.dtype))) {
    type.dtype = ir::UnsignedOfSize(ir::Bytes(type.dtype));
  }
  return type;
}

// To f32, on the way to `half`. The bits that f32 would round away are gathered into the last one
// that it keeps, or a value just past a tie in `half` would become that tie.
Expr TowardsHalf(Expr value, DType half) {
  const auto gather = [](Expr bits, Expr dropped) {
    return (bits | ((bits & dropped) + dropped)) & ~dropped;
  };
  const DType dtype = value.dtype();
  if (dtype == DType::kF64) {
    const Expr bits = value.BitsAs(DType::kU64);
    value = gather(bits, bits.Like((1 << 29) - 1)).BitsAs(dtype);
  } else if (half == DType::kBF16 && ir::IsInteger(dtype) && ir::Bits(dtype) > 24) {
    const Expr excess = (ir::IsSigned(dtype) ? (value < 0).Select(~value, value) : value) >> 24;
    const Expr count = value.Like(ir::Bits(dtype)) - excess.Apply(Op::kClz);
    value = gather(value, (value.Like(1) << count) - 1);
  }
  return value.As(DType::kF32);
}

// For each value, whether the kernel may compute with it: it does not just go to an array that is
// never loaded, or into a tile.
std::vector<bool> FindComputedWith(const ir::Kernel& kernel) {
  std::vector<bool> loaded(kernel.types.size());
  ir::Walk(kernel.body, [&](const Instruction& instruction) {
    if (instruction.op == Op::kLoad) loaded[instruction.operands[0]] = true;
  });
  std::vector<bool> found(kernel.types.size());
  ir::Walk(kernel.body, [&](const Instruction& instruction) {
    const Op op = instruction.op;
    if (op == Op::kYield || (op == Op::kStore && !loaded[instruction.operands[0]])) return;
    for (const Value operand : instruction.operands) found[operand] = true;
  });
  return found;
}

// To a narrower float. Drivers skip the rounding if they see the result widened again, `precise` or
// not. They lose sight of it when its sign bit is set once more, from the operand's.
Expr RoundForGood(Expr wide, DType narrow) {
  const Expr bits = ToBits(wide.As(narrow));
  const Expr high = ToBits(wide) >> (ir::Bits(wide.dtype()) - ir::Bits(narrow));
  return (bits | (high.As(bits.dtype()) & (int64_t{1} << (ir::Bits(narrow) - 1)))).BitsAs(narrow);
}

class TypeLowerer {
 public:
  explicit TypeLowerer(const ir::Kernel& kernel)
      : kernel_(kernel),
        computed_with_(FindComputedWith(kernel)),
        rewriter_(kernel),
        builder_(rewriter_.builder()) {}

  ir::Kernel Run() {
    return rewriter_.Run([&](const Instruction& instruction) {
      if (!instruction.blocks.empty()) return false;
      const Op op = instruction.op;
      std::vector<Value> operands;
      operands.reserve(instruction.operands.size());
      for (const Value old : instruction.operands) operands.push_back(KeptValue(old));

      if (op == Op::kStore && Old(instruction.operands.back()) == DType::kBool) {
        operands.back() = builder_.Cast(builder_.dtype(operands[0]), operands.back());
      }
      if (instruction.results.size() != 1 ||
          kernel_.types[instruction.results[0]].kind == Kind::kTile) {
        rewriter_.Copy(instruction, std::move(operands));
        return true;
      }
      const ir::Type result = kernel_.types[instruction.results[0]];
      if (op == Op::kLoad && result.dtype == Old(instruction.operands[0]) &&
          builder_.dtype(operands[0]) != Kept(result).dtype) {
        const Expr bits(builder_, builder_.Emit(op, {builder_.dtype(operands[0])}, operands));
        return rewriter_.Replace(instruction, FromBits(result.dtype, bits));
      }
      if (op == Op::kCast && result.dtype == DType::kF32 &&
          Old(instruction.operands[0]) == DType::kF64 && computed_with_[instruction.results[0]]) {
        return rewriter_.Replace(instruction, RoundForGood({builder_, operands[0]}, DType::kF32));
      }
      return rewriter_.Replace(
          instruction, NeedsF32(instruction) ? ThroughF32(instruction, result.dtype)
                                             : builder_.Emit(op, Kept(result), std::move(operands),
                                                             instruction.immediate));
    });
  }

 private:
  DType Old(Value old) const { return kernel_.types[old].dtype; }

  // What the host computes, and a tile's element, still has its own type.
  Expr KeptValue(Value old) {
    const Expr value(builder_, rewriter_[old]);
    return builder_.type(value) == ir::Type{DType::kBF16} ? value.BitsAs(DType::kU16) : value;
  }

  bool NeedsF32(const Instruction& instruction) const {
    const Op op = instruction.op;
    if (op != Op::kCast && op != Op::kSubgroupReduce && op != Op::kSubgroupScan &&
        !ir::IsArithmetic(op))
      return false;
    const DType from = Old(instruction.operands[0]);
    if (op == Op::kCast) return IsHalf(from) || IsHalf(Old(instruction.results[0]));
    return from == DType::kBF16 || (from == DType::kF16 && !NativeInF16(op));
  }

  Value ThroughF32(const Instruction& instruction, DType result) {
    std::vector<Value> operands;
    for (const Value old : instruction.operands) {
      const Expr value = KeptValue(old);
      operands.push_back(Old(old) == DType::kBF16
                             ? (value.As(DType::kU32) << 16).BitsAs(DType::kF32)
                             : TowardsHalf(value, result));
    }
    const Expr wide(builder_, builder_.Emit(instruction.op, {IsHalf(result) ? DType::kF32 : result},
                                            std::move(operands), instruction.immediate));
    if (result == DType::kF16 && computed_with_[instruction.results[0]]) {
      return RoundForGood(wide, result);
    }
    if (result != DType::kBF16) return wide.As(result);
    // To nearest, ties to even. That could carry a NaN into infinity.
    const Expr bits = wide.BitsAs(DType::kU32);
    const Expr rounded = (bits + 0x7fff + ((bits >> 16) & 1)) >> 16;
    return wide.Apply(Op::kIsNan).Select(bits.Like(0x7fc0), rounded).As(DType::kU16);
  }

  const ir::Kernel& kernel_;
  const std::vector<bool> computed_with_;
  Rewriter rewriter_;
  ir::Builder& builder_;
};

}  // namespace

ir::Kernel LowerTypes(const ir::Kernel& kernel, const Context& /*context*/) {
  return TypeLowerer(kernel).Run();
}

}  // namespace kiln::codegen
