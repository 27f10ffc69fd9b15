#include "compiler/passes/wgsl/word_pairs.h"

#include <bit>
#include <optional>

namespace kiln::codegen::pairs {
namespace {

using ir::DType;
using ir::Op;
using ir::Value;

constexpr DType kWord = DType::kU32;

Expr IsNegative(WordPair a, bool is_signed) {
  return is_signed ? a.high.As(DType::kI32) < 0 : a.high != a.high;
}

WordPair NegateIf(Expr condition, WordPair a) { return Select(condition, Negate(a), a); }

Expr LeadingZeros(WordPair a) {
  return (a.high == 0).Select(a.low.Apply(Op::kClz) + 32, a.high.Apply(Op::kClz));
}

// A pair that changes.
class Cell {
 public:
  Cell(ir::Builder& builder, WordPair initial)
      : builder_(builder),
        low_(builder.Variable(initial.low)),
        high_(builder.Variable(initial.high)) {}

  WordPair Get() { return {{builder_, builder_.Get(low_)}, {builder_, builder_.Get(high_)}}; }
  void Set(WordPair value) {
    builder_.Set(low_, value.low);
    builder_.Set(high_, value.high);
  }

 private:
  ir::Builder& builder_;
  Value low_;
  Value high_;
};

// Long division, with a trip for each bit that the quotient may have.
void DivideBitByBit(ir::Builder& builder, WordPair a, WordPair b, Cell& quotient) {
  const Expr places = LeadingZeros(b) - LeadingZeros(a);
  const Expr one = places.Like(1);
  Cell rest(builder, a);
  Cell divisor(builder, ShiftLeft(b, places & 63));
  const Expr trips = places.As(DType::kI32) + 1;
  builder.For(trips.Like(0), trips, trips.Like(1), [&](Value /*label*/, Value /*trip*/) {
    const WordPair left = rest.Get();
    const WordPair taken = divisor.Get();
    const Expr fits = ~Less(left, taken, false);
    rest.Set(Select(fits, Subtract(left, taken), left));
    divisor.Set(ShiftRight(taken, one, false));
    const WordPair doubled = ShiftLeft(quotient.Get(), one);
    quotient.Set({doubled.low | fits.As(kWord), doubled.high});
  });
}

WordPair DivideUnsigned(ir::Builder& builder, WordPair a, WordPair b) {
  const std::optional<ir::Scalar> low = builder.AsConstant(b.low);
  const std::optional<ir::Scalar> high = builder.AsConstant(b.high);
  if (const uint64_t constant = low && high ? high->bits() << 32 | low->bits() : 0;
      std::has_single_bit(constant)) {
    return ShiftRight(a, a.low.Like(std::countr_zero(constant)), false);
  }
  const Expr zero = a.low.Like(0);
  Cell quotient(builder, {zero, zero});
  // WGSL refuses a divisor that is a constant zero, even where it is not reached.
  builder.If((a.high == 0) & (b.high == 0),
             [&] { quotient.Set({a.low / b.low.Apply(Op::kMax, 1), zero}); },
             [&] { DivideBitByBit(builder, a, b, quotient); });
  return quotient.Get();
}

}  // namespace

WordPair From(Expr value) {
  if (value.dtype() == DType::kF32) {
    const Expr size = value.Apply(Op::kAbs);
    const auto real = [&](double x) { return size.Like(ir::Scalar::FromDouble(DType::kF32, x)); };
    const Expr high = (size * real(0x1p-32)).As(kWord);
    const Expr low = (size - high.As(DType::kF32) * real(0x1p32)).As(kWord);
    return NegateIf(value.BitsAs(DType::kI32) < 0, {low, high});
  }
  const Expr low = value.As(kWord);
  if (ir::Bytes(value.dtype()) == 8) return {low, (value >> 32).As(kWord)};
  return {low, ir::IsSigned(value.dtype()) ? (value >> 31).As(kWord) : low.Like(0)};
}

// The top 32 bits round as the whole does, once their last tells whether any below it is set.
Expr ToFloat(WordPair a, bool is_signed) {
  const Expr negative = IsNegative(a, is_signed);
  const WordPair size = NegateIf(negative, a);
  const Expr zeros = LeadingZeros(size);
  const WordPair top = ShiftLeft(size, zeros & 63);
  const Expr scale = (zeros.Like(127 + 32) - zeros) << 23 | negative.As(kWord) << 31;
  return (top.high | (top.low != 0).As(kWord)).As(DType::kF32) * scale.BitsAs(DType::kF32);
}

WordPair Select(Expr condition, WordPair then, WordPair otherwise) {
  return {condition.Select(then.low, otherwise.low), condition.Select(then.high, otherwise.high)};
}

Expr Equal(WordPair a, WordPair b) { return (a.low == b.low) & (a.high == b.high); }

Expr Less(WordPair a, WordPair b, bool is_signed) {
  const DType high = is_signed ? DType::kI32 : kWord;
  return (a.high == b.high).Select(a.low < b.low, a.high.As(high) < b.high.As(high));
}

WordPair Add(WordPair a, WordPair b) {
  const Expr low = a.low + b.low;
  return {low, a.high + b.high + (low < a.low).As(kWord)};
}

WordPair Subtract(WordPair a, WordPair b) {
  return {a.low - b.low, a.high - b.high - (a.low < b.low).As(kWord)};
}

WordPair Negate(WordPair a) { return Subtract({a.low.Like(0), a.low.Like(0)}, a); }

WordPair Multiply(WordPair a, WordPair b) {
  return {a.low * b.low, a.low.Apply(Op::kMulHi, b.low) + a.low * b.high + a.high * b.low};
}

WordPair Divide(ir::Builder& builder, WordPair a, WordPair b, bool is_signed) {
  const Expr a_negative = IsNegative(a, is_signed);
  const Expr b_negative = IsNegative(b, is_signed);
  const WordPair dividend = NegateIf(a_negative, a);
  const WordPair size = DivideUnsigned(builder, dividend, NegateIf(b_negative, b));
  return NegateIf(a_negative != b_negative, size);
}

// The bits that cross between the words go in two steps, since no count may be 32.
WordPair ShiftLeft(WordPair a, Expr count) {
  const Expr places = count & 31;
  const Expr low = a.low << places;
  const Expr high = a.high << places | (a.low >> 1) >> (places ^ 31);
  return Select(count < 32, {low, high}, {low.Like(0), low});
}

WordPair ShiftRight(WordPair a, Expr count, bool is_signed) {
  const Expr places = count & 31;
  const Expr top = a.high.As(is_signed ? DType::kI32 : kWord);
  const Expr high = (top >> places.As(top.dtype())).As(kWord);
  const Expr low = a.low >> places | (a.high << 1) << (places ^ 31);
  return Select(count < 32, {low, high}, {high, is_signed ? (top >> 31).As(kWord) : low.Like(0)});
}

}  // namespace kiln::codegen::pairs
