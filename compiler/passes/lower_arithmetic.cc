#include <cmath>
#include <limits>
#include <optional>

#include "compiler/analysis/ranges.h"
#include "compiler/passes/lowered.h"
#include "compiler/passes/passes.h"

namespace kiln::codegen {

using ir::DType;
using ir::Instruction;
using ir::Op;

namespace {

using analysis::Interval;
using ir::Scalar;

DType UnsignedOf(Expr value) { return ir::UnsignedOfSize(ir::Bytes(value.dtype())); }

Expr AtLeast32(Expr value) {
  if (ir::Bytes(value.dtype()) >= 4) return value;
  return value.As(ir::IsSigned(value.dtype()) ? DType::kI32 : DType::kU32);
}

Expr Real(Expr like, double value) { return like.Like(Scalar::FromDouble(DType::kF64, value)); }

// Division costs some twenty instructions, but by a divisor that the host knows it is a
// multiplication and a shift. Both operands are under 2^31, and the divisor is not 0.
Expr DivideByReciprocal(Expr a, Expr divisor) {
  const Expr shift = divisor.Like(32) - (divisor - 1).Apply(Op::kClz);
  const Expr scale = divisor.As(DType::kU64).Like(1) << (shift.As(DType::kU64) + 31);
  const Expr reciprocal = scale.Apply(Op::kCeilDiv, divisor.As(DType::kU64)).As(DType::kU32);
  return (a + a).Apply(Op::kMulHi, reciprocal) >> shift;
}

// The divisor is made safe first: a driver may drop a guard on the result. The remainder comes
// from the quotient, since SPIR-V's own is undefined for negative operands.
Expr Divide(Op op, Expr a, Expr b, Interval as, Interval bs, bool known_at_launch) {
  const Expr never = b != b;
  const Expr by_zero = bs.low <= 0 && bs.high >= 0 ? b == 0 : never;
  const bool may_overflow = bs.low < 0 && as.low == Interval::Of(a.dtype()).low;
  const Expr overflows =
      may_overflow ? (a == a.Like(Scalar::Lowest(a.dtype()))) & (b == -1) : never;
  const Expr divisor = (by_zero | overflows).Select(b.Like(1), b);

  const bool natural = as.low >= 0 && bs.low >= 0;
  const DType working = natural ? UnsignedOf(a) : a.dtype();
  const bool reciprocal =
      known_at_launch && working == DType::kU32 && as.Fits(DType::kI32) && bs.Fits(DType::kI32);
  Expr quotient = reciprocal ? DivideByReciprocal(a.As(working), divisor.As(working))
                             : a.As(working) / divisor.As(working);
  quotient = quotient.As(a.dtype());
  const Expr remainder = a - quotient * divisor;
  const Expr rounded_up = natural ? never : (remainder != 0) & ((remainder ^ divisor) < 0);

  if (op == Op::kRem) return remainder;
  if (op == Op::kFloorMod) return rounded_up.Select(remainder + divisor, remainder);
  if (op == Op::kFloorDiv) quotient = quotient - rounded_up.As(a.dtype());
  if (op == Op::kCeilDiv) quotient = quotient + ((remainder != 0) & ~rounded_up).As(a.dtype());
  return by_zero.Select(a.Like(0), quotient);
}

Expr MultiplyHigh(Expr a, Expr b) {
  const DType dtype = a.dtype();
  if (dtype == DType::kU32) return a.Apply(Op::kMulHi, b);
  if (ir::Bits(dtype) < 32) return ((AtLeast32(a) * AtLeast32(b)) >> ir::Bits(dtype)).As(dtype);
  if (ir::IsSigned(dtype)) {
    const Expr high = MultiplyHigh(a.As(UnsignedOf(a)), b.As(UnsignedOf(a))).As(dtype);
    return high - (a < 0).Select(b, b.Like(0)) - (b < 0).Select(a, a.Like(0));
  }
  constexpr int64_t kLow = 0xffffffff;
  const Expr middle = (a >> 32) * (b & kLow) + (((a & kLow) * (b & kLow)) >> 32);
  const Expr carry = (a & kLow) * (b >> 32) + (middle & kLow);
  return (a >> 32) * (b >> 32) + (middle >> 32) + (carry >> 32);
}

Expr Saturate(Op op, Expr a, Expr b) {
  const bool adds = op == Op::kAddSat;
  const Expr wrapped = adds ? a + b : a - b;
  const Expr lowest = a.Like(Scalar::Lowest(a.dtype()));
  const Expr highest = a.Like(Scalar::Highest(a.dtype()));
  if (!ir::IsSigned(a.dtype()))
    return adds ? (wrapped < a).Select(highest, wrapped) : (a < b).Select(lowest, wrapped);
  const Expr overflowed = ((a ^ wrapped) & (adds ? b ^ wrapped : a ^ b)) < 0;
  return overflowed.Select((a < 0).Select(lowest, highest), wrapped);
}

// Vulkan has these for 32 bits only.
Expr CountBits(Op op, Expr value) {
  const int width = ir::Bits(value.dtype());
  if (op == Op::kCtz) return CountBits(Op::kPopcount, ~value & (value - 1));
  const Expr bits = value.As(UnsignedOf(value));
  const Expr low = bits.As(DType::kU32).Apply(op);
  if (width <= 32) {
    if (op == Op::kPopcount) return low.As(value.dtype());
    return (op == Op::kClz ? low - (32 - width) : low >> (32 - width)).As(value.dtype());
  }
  const Expr high = (bits >> 32).As(DType::kU32).Apply(op);
  if (op == Op::kReverseBits)
    return ((low.As(DType::kU64) << 32) | high.As(DType::kU64)).As(value.dtype());
  return (op == Op::kPopcount ? low + high : (high == 32).Select(low + 32, high)).As(value.dtype());
}

Expr FloatToInteger(Expr x, DType to) {
  const Expr low = Real(x, Scalar::Lowest(to).AsDouble());
  const Expr high = Real(x, std::ldexp(1.0, ir::Bits(to) - (ir::IsSigned(to) ? 1 : 0)));
  const Expr safe = ((low < x) & (x < high)).Select(x, x.Like(0));
  const Expr whole = safe.As(ir::Bits(to) < 32 ? DType::kI32 : to).As(to);
  return (high <= x).Select(whole.Like(Scalar::Highest(to)),
                            (x <= low).Select(whole.Like(Scalar::Lowest(to)), whole));
}

Expr CopySign(Expr size, Expr from) {
  const Expr sign = ToBits(size).Like(1) << (ir::Bits(size.dtype()) - 1);
  return FromBits(size.dtype(), (ToBits(size) & ~sign) | (ToBits(from) & sign));
}

// Lavapipe's own instructions are wrong in f64: it rounds 1.5 to 1, and leaves a large number its
// fraction. From 2^52 on every f64 is whole, so adding that pushes the fraction out.
Expr WholePart(Op op, Expr magnitude) {
  if (op == Op::kTrunc) return magnitude.Apply(Op::kFloor);
  const Expr whole = Real(magnitude, 0x1p52);
  return (magnitude < whole).Select(magnitude + whole - whole, magnitude);
}

std::optional<Expr> LowerFloat(Op op, Expr a, Expr b) {
  const auto magnitude = [&] { return a.Apply(Op::kAbs); };
  switch (op) {
    case Op::kMin:
    case Op::kMax:
    case Op::kFmin:
    case Op::kFmax: {
      const Expr nan = (op == Op::kMin || op == Op::kMax ? a : b).Apply(Op::kIsNan);
      return (nan | (op == Op::kMin || op == Op::kFmin ? a < b : b < a)).Select(a, b);
    }
    case Op::kCopysign:
      return CopySign(a, b);
    case Op::kIsInf:
      return magnitude() == a.Like(Scalar::Highest(a.dtype()));
    case Op::kIsFinite:
      return magnitude() < a.Like(Scalar::Highest(a.dtype()));
    case Op::kRound:
    case Op::kTrunc:
      if (a.dtype() != DType::kF64) return std::nullopt;
      return CopySign(WholePart(op, magnitude()), a);
    case Op::kRsqrt:
      if (a.dtype() != DType::kF64) return std::nullopt;
      return a.Like(1) / a.Apply(Op::kSqrt);
    default:
      return std::nullopt;
  }
}

// Lavapipe gives 0 for any quotient with an operand that it finds to be a constant zero.
Expr DivideWithZeros(Expr a, Expr b) {
  // It flushes subnormals, but the host, which may be the one to test `b`, does not.
  const double normal = b.dtype() == DType::kF64 ? std::numeric_limits<double>::min()
                                                 : std::numeric_limits<float>::min();
  const Expr by_zero = b.Apply(Op::kAbs) < Real(b, normal);
  const Expr size = by_zero.Select(Real(b, INFINITY), b.Apply(Op::kIsNan).Select(b, b.Like(1)));
  // A subnormal may equal zero.
  const Expr flushed = (a == 0).Select(CopySign(a.Like(0), a), a);
  return ((a == 0) | by_zero).Select(flushed * CopySign(size, b), a / b);
}

// Vulkan promises nothing for an f32 divisor above 2^126: a GPU multiplies by the reciprocal, which
// it flushes to zero.
Expr DivideInRange(Expr a, Expr b, std::optional<Scalar> constant) {
  constexpr double kLargest = 0x1p126;
  if (constant && std::abs(constant->AsDouble()) <= kLargest) return a / b;
  const Expr scale = (Real(b, kLargest) < b.Apply(Op::kAbs)).Select(Real(b, 0.25), b.Like(1));
  return (a * scale) / (b * scale);
}

std::optional<Expr> LowerInteger(Op op, Expr a, Expr b, Interval as, Interval bs,
                                 bool known_at_launch) {
  const int width = ir::Bits(a.dtype());
  switch (op) {
    case Op::kDiv:
    case Op::kRem:
    case Op::kFloorDiv:
    case Op::kFloorMod:
    case Op::kCeilDiv:
      return Divide(op, AtLeast32(a), AtLeast32(b), as, bs, known_at_launch).As(a.dtype());
    case Op::kShl:
    case Op::kShr:
      return AtLeast32(a)
          .Apply(op, AtLeast32(bs.low >= 0 && bs.high < width ? b : b & (width - 1)))
          .As(a.dtype());
    case Op::kAbs:
      return ir::IsSigned(a.dtype()) ? (a < 0).Select(a.Apply(Op::kNeg), a) : a;
    case Op::kMulHi:
      return MultiplyHigh(a, b);
    case Op::kAddSat:
    case Op::kSubSat:
      return Saturate(op, a, b);
    case Op::kPopcount:
    case Op::kClz:
    case Op::kCtz:
    case Op::kReverseBits:
      return CountBits(op, a);
    default:
      return std::nullopt;
  }
}

// Subgroup minima and maxima skip NaN, so it is looked for separately.
Expr SubgroupExtreme(ir::Builder& builder, const Instruction& instruction, Expr value) {
  const auto across = [&](Expr operand, Op op) {
    return Expr(builder, builder.Emit(instruction.op, {operand.dtype()}, {operand},
                                      static_cast<uint64_t>(op)));
  };
  const Expr any_nan = across(value.Apply(Op::kIsNan), Op::kOr);
  return any_nan.Select(Real(value, NAN), across(value, static_cast<Op>(instruction.immediate)));
}

}  // namespace

ir::Kernel LowerArithmetic(const ir::Kernel& kernel, const Context& context) {
  const analysis::Ranges ranges(kernel);
  const bool cpu = context.target.language == ir::Language::kLlvm;
  Rewriter rewriter(kernel);
  ir::Builder& builder = rewriter.builder();
  return rewriter.Run([&](const Instruction& instruction) {
    const Op op = instruction.op;
    if (instruction.results.size() != 1 || instruction.operands.empty()) return false;
    const ir::Type result = kernel.types[instruction.results[0]];
    if (result.kind != ir::Type::Kind::kScalar) return false;
    const Expr a(builder, rewriter[instruction.operands.front()]);
    const Expr b(builder, rewriter[instruction.operands.back()]);
    const bool floats = ir::IsFloat(a.dtype());

    std::optional<Expr> lowered;
    if (op == Op::kWithin) {
      // The CPU's emitter still has a use for ranges.
      if (!cpu) lowered = a;
    } else if (op == Op::kCast && result.dtype == DType::kBool) {
      lowered = a != 0;
    } else if (op == Op::kCast && floats && !ir::IsFloat(result.dtype)) {
      lowered = FloatToInteger(a, result.dtype);
    } else if (op == Op::kShuffle) {
      const Expr lane = b.As(DType::kU32) & (context.target.subgroup_size - 1);
      lowered = Expr(builder, builder.Emit(op, result, {a, lane}));
    } else if (op == Op::kSubgroupReduce || op == Op::kSubgroupScan) {
      if (floats && static_cast<Op>(instruction.immediate) != Op::kAdd &&
          static_cast<Op>(instruction.immediate) != Op::kMul) {
        lowered = SubgroupExtreme(builder, instruction, a);
      }
    } else if (floats && op == Op::kDiv && context.target.lavapipe) {
      lowered = DivideWithZeros(a, b);
    } else if (op == Op::kDiv && a.dtype() == DType::kF32 && !cpu) {
      lowered = DivideInRange(a, b, builder.AsConstant(b));
    } else if (floats) {
      lowered = LowerFloat(op, a, b);
    } else {
      lowered = LowerInteger(op, a, b, ranges[instruction.operands.front()],
                             ranges[instruction.operands.back()],
                             builder.IsKnownAtLaunch(b) && !builder.AsConstant(b));
    }
    return lowered && rewriter.Replace(instruction, *lowered);
  });
}

}  // namespace kiln::codegen
