#include <algorithm>
#include <vector>

#include "compiler/passes/lowered.h"
#include "compiler/passes/wgsl/passes.h"

namespace kiln::codegen {

using ir::DType;
using ir::Instruction;
using ir::Op;
using ir::Value;

namespace {

bool IsNarrow(DType dtype) { return dtype != DType::kBool && ir::Bytes(dtype) < 4; }

DType Widened(DType dtype) {
  if (!IsNarrow(dtype)) return dtype;
  return ir::IsSigned(dtype) ? DType::kI32 : DType::kU32;
}

// The low bits of an integer, extended as the narrow type is.
Expr Wrap(DType narrow, Expr value) {
  const Expr word = value.As(Widened(narrow));
  const int spare = 32 - ir::Bits(narrow);
  return ir::IsSigned(narrow) ? (word << spare) >> spare : word & (0xffffffffU >> spare);
}

// WGSL's own conversions may round either way, and give anything for what is not finite.
constexpr int kDroppedBits = 13;
constexpr int64_t kRebias = (127 - 15) << 23;

Expr FromHalf(Expr half) {
  const Expr size = half & 0x7fff;
  const Expr count = size.As(DType::kF32);
  const Expr subnormal = count * count.Like(ir::Scalar::FromDouble(DType::kF32, 0x1p-24));
  const Expr normal =
      (size << kDroppedBits) + (size < 0x7c00).Select(half.Like(kRebias), half.Like(2 * kRebias));
  return ((size < 0x400).Select(ToBits(subnormal), normal) | (half & 0x8000) << 16)
      .BitsAs(DType::kF32);
}

// To nearest, ties to even. The last place of 0.5 is worth the least subnormal f16.
Expr ToHalf(Expr value) {
  const Expr bits = ToBits(value);
  const Expr size = bits & 0x7fffffff;
  const Expr half = value.Like(ir::Scalar::FromDouble(DType::kF32, 0.5));
  const Expr subnormal = ToBits(size.BitsAs(DType::kF32) + half) - ToBits(half);
  const Expr normal = (size + (0xfff - kRebias) + ((size >> kDroppedBits) & 1)) >> kDroppedBits;
  const Expr finite =
      (size < kRebias + (1 << 23)).Select(subnormal, normal.Apply(Op::kMin, 0x7c00));
  return (size <= 0x7f800000).Select(finite, bits.Like(0x7e00)) | ((bits >> 16) & 0x8000);
}

Value OnHalves(ir::Builder& builder, Op op, std::vector<Value> operands) {
  const Expr first(builder, operands[0]);
  if (op == Op::kNeg) return first ^ 0x8000;
  if (op == Op::kAbs) return first & 0x7fff;
  for (Value& operand : operands) operand = FromHalf({builder, operand});
  const Expr result(builder, builder.Apply(op, std::move(operands)));
  return result.dtype() == DType::kBool ? result : ToHalf(result);
}

// LowerTypes has left only f32 on the other side of a cast to or from f16.
Value Convert(Op op, DType from, DType to, Expr value) {
  if (op == Op::kCast && from == DType::kF16) return FromHalf(value);
  if (op == Op::kCast && to == DType::kF16) return ToHalf(value);
  const bool holds_all = from == DType::kBool || Widened(to) == to ||
                         (ir::Bytes(from) <= ir::Bytes(to) && Widened(from) == Widened(to));
  return holds_all ? value.As(Widened(to)) : Wrap(to, value);
}

}  // namespace

ir::Kernel WidenNarrowTypes(const ir::Kernel& kernel, const Context& /*context*/) {
  Rewriter rewriter(kernel);
  ir::Builder& builder = rewriter.builder();
  const auto narrow = [&](Value old) {
    return kernel.types[old].kind == ir::Type::Kind::kScalar && IsNarrow(kernel.types[old].dtype);
  };
  return rewriter.Run([&](const Instruction& instruction) {
    if (std::ranges::none_of(instruction.operands, narrow)) {
      if (std::ranges::none_of(instruction.results, narrow)) return false;
    }
    std::vector<Value> operands = rewriter[instruction.operands];
    // What the host computes still has its own type.
    for (Value& operand : operands) {
      const Expr value(builder, operand);
      if (!IsNarrow(value.dtype())) continue;
      operand = (ir::IsFloat(value.dtype()) ? ToBits(value) : value).As(Widened(value.dtype()));
    }
    const Op op = instruction.op;
    if (instruction.results.empty()) {
      rewriter.Copy(instruction, std::move(operands));
      return true;
    }
    const DType from = kernel.types[instruction.operands[0]].dtype;
    ir::Type result = kernel.types[instruction.results[0]];
    if (op == Op::kCast || op == Op::kBitcast) {
      return rewriter.Replace(instruction, Convert(op, from, result.dtype, {builder, operands[0]}));
    }
    if (from == DType::kF16 && ir::IsArithmetic(op)) {
      return rewriter.Replace(instruction, OnHalves(builder, op, std::move(operands)));
    }
    result.dtype = Widened(result.dtype);
    const Expr value(builder, builder.Emit(op, result, std::move(operands)));
    const bool overflows =
        op == Op::kAdd || op == Op::kSub || op == Op::kMul || op == Op::kNeg || op == Op::kNot;
    return rewriter.Replace(instruction, overflows ? Wrap(from, value) : value);
  });
}

}  // namespace kiln::codegen
