#include "compiler/ir/evaluate.h"

#include <algorithm>
#include <bit>
#include <cmath>
#include <cstdint>

namespace kiln::ir {
namespace {

// Holds any value of any integer type, and any sum or difference of two.
using Wide = __int128_t;

Wide Widen(Scalar value) { return IsSigned(value.dtype()) ? Wide{value.AsInt()} : value.bits(); }

Wide Divide(Op op, Wide a, Wide b) {
  if (b == 0) return 0;
  const Wide quotient = a / b;
  const Wide remainder = a % b;
  const bool rounded_up = remainder != 0 && (remainder < 0) != (b < 0);
  const bool rounded_down = remainder != 0 && !rounded_up;
  if (op == Op::kFloorDiv) return rounded_up ? quotient - 1 : quotient;
  if (op == Op::kFloorMod) return rounded_up ? remainder + b : remainder;
  if (op == Op::kCeilDiv) return rounded_down ? quotient + 1 : quotient;
  return op == Op::kDiv ? quotient : remainder;
}

uint64_t ReverseBits(uint64_t bits, int width) {
  uint64_t reversed = 0;
  for (int i = 0; i < width; ++i) reversed |= ((bits >> i) & 1) << (width - 1 - i);
  return reversed;
}

// The caller keeps the low bits.
Wide OnIntegers(Op op, Scalar left, Scalar right) {
  const DType dtype = left.dtype();
  const int width = Bits(dtype);
  const Wide a = Widen(left);
  const Wide b = Widen(right);
  const auto product = [&] { return static_cast<__uint128_t>(a) * static_cast<__uint128_t>(b); };
  const auto saturate = [&](Wide value) {
    return std::clamp(value, Widen(Scalar::Lowest(dtype)), Widen(Scalar::Highest(dtype)));
  };
  // clang-format off
  switch (op) {
    case Op::kMul: return static_cast<Wide>(product());
    case Op::kMulHi: return static_cast<Wide>(product() >> width);
    case Op::kNot: return dtype == DType::kBool ? a ^ 1 : ~a;
    case Op::kShl: return left.bits() << (right.bits() % width);
    case Op::kShr: return a >> (right.bits() % width);
    case Op::kAddSat: return saturate(a + b);
    case Op::kSubSat: return saturate(a - b);
    case Op::kPopcount: return std::popcount(left.bits());
    case Op::kClz: return std::countl_zero(left.bits()) - (64 - width);
    case Op::kCtz: return std::min(std::countr_zero(left.bits()), width);
    case Op::kReverseBits: return ReverseBits(left.bits(), width);
    default: return EvaluateExactly(op, a, b).value_or(0);
  }
  // clang-format on
}

// Narrower floats are computed here too. A double has over twice their digits, so rounding
// afterwards gives the correctly rounded sum, product, quotient and root.
double OnFloats(Op op, double a, double b, double c) {
  // clang-format off
  switch (op) {
    case Op::kAdd: return a + b;
    case Op::kSub: return a - b;
    case Op::kMul: return a * b;
    case Op::kDiv: return a / b;
    case Op::kRem: case Op::kFmod: return std::fmod(a, b);
    case Op::kNeg: return -a;
    case Op::kAbs: return std::abs(a);
    case Op::kMin: return std::isnan(a) || a < b ? a : b;
    case Op::kMax: return std::isnan(a) || a > b ? a : b;
    case Op::kFmin: return std::isnan(b) || a < b ? a : b;
    case Op::kFmax: return std::isnan(b) || a > b ? a : b;
    case Op::kFma: return std::fma(a, b, c);
    case Op::kCopysign: return std::copysign(a, b);
    case Op::kFloor: return std::floor(a);
    case Op::kCeil: return std::ceil(a);
    case Op::kRound: return std::nearbyint(a);
    case Op::kTrunc: return std::trunc(a);
    case Op::kSqrt: return std::sqrt(a);
    case Op::kRsqrt: return 1 / std::sqrt(a);
    case Op::kExp: return std::exp(a);
    case Op::kExp2: case Op::kNativeExp2: return std::exp2(a);
    case Op::kExpm1: return std::expm1(a);
    case Op::kLog: return std::log(a);
    case Op::kLog2: case Op::kNativeLog2: return std::log2(a);
    case Op::kLog10: return std::log10(a);
    case Op::kLog1p: return std::log1p(a);
    case Op::kPow: return std::pow(a, b);
    case Op::kCbrt: return std::cbrt(a);
    case Op::kHypot: return std::hypot(a, b);
    case Op::kSin: return std::sin(a);
    case Op::kCos: return std::cos(a);
    case Op::kTan: return std::tan(a);
    case Op::kAsin: return std::asin(a);
    case Op::kAcos: return std::acos(a);
    case Op::kAtan: return std::atan(a);
    case Op::kAtan2: return std::atan2(a, b);
    case Op::kSinh: return std::sinh(a);
    case Op::kCosh: return std::cosh(a);
    case Op::kTanh: return std::tanh(a);
    case Op::kAsinh: return std::asinh(a);
    case Op::kAcosh: return std::acosh(a);
    case Op::kAtanh: return std::atanh(a);
    case Op::kErf: return std::erf(a);
    default: return std::erfc(a);
  }
  // clang-format on
}

template <typename Number>
bool Compare(Op op, Number a, Number b) {
  if (op == Op::kEqual || op == Op::kNotEqual) return (a == b) == (op == Op::kEqual);
  return op == Op::kLess ? a < b : a <= b;
}

}  // namespace

std::optional<Wide> EvaluateExactly(Op op, Wide a, Wide b) {
  // clang-format off
  switch (op) {
    case Op::kAdd: return a + b;
    case Op::kSub: return a - b;
    case Op::kNeg: return -a;
    case Op::kAbs: return a < 0 ? -a : a;
    case Op::kMin: return std::min(a, b);
    case Op::kMax: return std::max(a, b);
    case Op::kAnd: return a & b;
    case Op::kOr: return a | b;
    case Op::kXor: return a ^ b;
    case Op::kDiv: case Op::kRem: case Op::kFloorDiv: case Op::kFloorMod: case Op::kCeilDiv:
      return Divide(op, a, b);
    default: return std::nullopt;
  }
  // clang-format on
}

Scalar Evaluate(Op op, DType result, std::span<const Scalar> operands) {
  const Scalar a = operands[0];
  const Scalar b = operands.size() > 1 ? operands[1] : a;
  if (op == Op::kSelect) return a.bits() != 0 ? b : operands[2];
  if (op == Op::kWithin) return a;
  if (op == Op::kCast) return a.Cast(result);
  if (op == Op::kBitcast) return Scalar::FromBits(result, a.bits());
  if (op == Op::kIsNan) return Scalar::Bool(std::isnan(a.AsDouble()));
  if (op == Op::kIsInf) return Scalar::Bool(std::isinf(a.AsDouble()));
  if (op == Op::kIsFinite) return Scalar::Bool(std::isfinite(a.AsDouble()));
  const bool floats = IsFloat(a.dtype());
  if (Info(op).form == Form::kCompare) {
    return Scalar::Bool(floats ? Compare(op, a.AsDouble(), b.AsDouble())
                               : Compare(op, Widen(a), Widen(b)));
  }
  if (!floats) return Scalar::FromBits(result, static_cast<uint64_t>(OnIntegers(op, a, b)));
  return Scalar::FromDouble(result,
                            OnFloats(op, a.AsDouble(), b.AsDouble(), operands.back().AsDouble()));
}

}  // namespace kiln::ir
