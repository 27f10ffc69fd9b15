#include "compiler/emit/llvm/arithmetic.h"

#include <algorithm>
#include <array>
#include <string_view>

namespace kiln::codegen::llvm_ir {

using ir::DType;
using ir::Op;

namespace {

// An instruction, or after `@` an intrinsic. Bools count as unsigned.
struct Spelling {
  Op op;
  std::string_view for_floats;
  std::string_view for_signed;
  std::string_view for_unsigned = for_signed;
};

constexpr auto kSpellings = std::to_array<Spelling>({
    {Op::kAdd, "fadd", "add"},
    {Op::kSub, "fsub", "sub"},
    {Op::kMul, "fmul", "mul"},
    {Op::kDiv, "fdiv", "sdiv", "udiv"},
    {Op::kNeg, "fneg", ""},
    {Op::kAbs, "@fabs", ""},
    {Op::kMin, "@minnum", "@smin", "@umin"},
    {Op::kMax, "@maxnum", "@smax", "@umax"},
    {Op::kAnd, "", "and"},
    {Op::kOr, "", "or"},
    {Op::kXor, "", "xor"},
    {Op::kShl, "", "shl"},
    {Op::kShr, "", "ashr", "lshr"},
    {Op::kEqual, "fcmp oeq", "icmp eq"},
    {Op::kNotEqual, "fcmp une", "icmp ne"},
    {Op::kLess, "fcmp olt", "icmp slt", "icmp ult"},
    {Op::kLessEqual, "fcmp ole", "icmp sle", "icmp ule"},
    {Op::kPopcount, "", "@ctpop"},
    {Op::kClz, "", "@ctlz"},
    {Op::kCtz, "", "@cttz"},
    {Op::kReverseBits, "", "@bitreverse"},
    // Where the processor cannot fuse them, `fma` would be a slow call for each lane.
    {Op::kFma, "@fmuladd", ""},
    {Op::kFloor, "@floor", ""},
    {Op::kCeil, "@ceil", ""},
    {Op::kRound, "@roundeven", ""},
    {Op::kTrunc, "@trunc", ""},
    {Op::kSqrt, "@sqrt", ""},
});

// An operation that a pass should have lowered comes out as its name, which LLVM refuses.
std::string_view Spell(Op op, DType dtype) {
  const auto* found = std::ranges::find(kSpellings, op, &Spelling::op);
  if (found == kSpellings.end()) return ir::Name(op);
  if (ir::IsFloat(dtype)) return found->for_floats;
  return ir::IsSigned(dtype) ? found->for_signed : found->for_unsigned;
}

Term Like(const Term& term, int64_t value) { return Integer(term.dtype, value, term.lanes); }

Term HarmlessDivisor(Text& text, const Term& a, const Term& b) {
  Term traps = Apply(text, Op::kEqual, {b, Like(b, 0)});
  if (ir::IsSigned(b.dtype)) {
    const Term lowest = Constant(ir::Scalar::Lowest(a.dtype), a.lanes);
    const Term overflows =
        Apply(text, Op::kAnd,
              {Apply(text, Op::kEqual, {a, lowest}), Apply(text, Op::kEqual, {b, Like(b, -1)})});
    traps = Apply(text, Op::kOr, {traps, overflows});
  }
  return text.Select(traps, Like(b, 1), b);
}

// No processor divides vectors of integers. In f64 a quotient of 32 bits is never rounded to the
// next whole number.
Term DivideAsFloats(Text& text, const Term& a, const Term& b) {
  const Term quotient =
      Apply(text, Op::kDiv, {Cast(text, a, DType::kF64), Cast(text, b, DType::kF64)});
  return Cast(text, quotient, a.dtype);
}

}  // namespace

Term Apply(Text& text, Op op, std::vector<Term> operands) {
  const Term a = operands.front();
  Term& b = operands.back();
  const bool floats = ir::IsFloat(a.dtype);
  switch (op) {
    case Op::kSelect:
      return text.Select(a, operands[1], b);
    case Op::kNot:
      return Apply(text, Op::kXor, {a, Like(a, -1)});
    case Op::kIsNan:
      return Apply(text, Op::kNotEqual, {a, a});
    case Op::kRsqrt:
      return Apply(text, Op::kDiv, {Like(a, 1), Apply(text, Op::kSqrt, {a})});
    case Op::kMulHi: {
      const Term wide =
          Apply(text, Op::kMul, {Cast(text, a, DType::kU64), Cast(text, b, DType::kU64)});
      return Cast(text, Apply(text, Op::kShr, {wide, Like(wide, 32)}), a.dtype);
    }
    case Op::kNeg:
      if (!floats) return Apply(text, Op::kSub, {Like(a, 0), a});
      break;
    case Op::kDiv: {
      if (floats) break;
      const bool constant = !b.name.starts_with('%');
      b = HarmlessDivisor(text, a, b);
      if (!constant && a.lanes != kScalar && ir::Bits(a.dtype) == 32) {
        return DivideAsFloats(text, a, b);
      }
      break;
    }
    case Op::kShl:
    case Op::kShr:
      b = Apply(text, Op::kAnd, {b, Like(b, ir::Bits(b.dtype) - 1)});
      break;
    case Op::kClz:
    case Op::kCtz:
      // Whether zero gives poison.
      operands.push_back(Integer(DType::kBool, 0));
      break;
    default:
      break;
  }
  const std::string_view spelling = Spell(op, a.dtype);
  if (spelling.starts_with('@')) return text.Intrinsic(spelling.substr(1), operands);
  return text.Define(ir::Info(op).form == ir::Form::kCompare ? DType::kBool : a.dtype, a.lanes,
                     spelling, " ", a.Typed(),
                     operands.size() == 1 ? "" : ", " + operands.back().name);
}

Term Cast(Text& text, const Term& value, DType to) {
  const DType from = value.dtype;
  const bool narrows = ir::Bits(to) < ir::Bits(from);
  std::string_view how = narrows ? "trunc" : ir::IsSigned(from) ? "sext" : "zext";
  if (ir::IsFloat(from) && ir::IsFloat(to)) {
    how = narrows ? "fptrunc" : "fpext";
  } else if (ir::IsFloat(from)) {
    how = ir::IsSigned(to) ? "fptosi" : "fptoui";
  } else if (ir::IsFloat(to)) {
    how = ir::IsSigned(from) ? "sitofp" : "uitofp";
  }
  return text.Convert(how, value, to);
}

}  // namespace kiln::codegen::llvm_ir
