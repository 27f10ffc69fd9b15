#include "compiler/analysis/ranges.h"

#include <algorithm>
#include <bit>
#include <limits>
#include <optional>

namespace kiln::analysis {
namespace {

using ir::DType;
using ir::Instruction;
using ir::Op;

Interval Hull(std::initializer_list<Wide> ends) { return {std::min(ends), std::max(ends)}; }

Wide Magnitude(Interval a) { return std::max(-a.low, a.high); }

std::optional<Interval> Product(Interval a, Interval b) {
  // Two u64 values could overflow even here.
  if (Magnitude(a) >> 63 != 0 && Magnitude(b) >> 63 != 0) return std::nullopt;
  return Hull({a.low * b.low, a.low * b.high, a.high * b.low, a.high * b.high});
}

Interval Quotient(Op op, Interval a, Interval b) {
  if (a.low < 0 || b.low < 0) return {-Magnitude(a), Magnitude(a)};
  const Wide least = std::max<Wide>(b.low, 1);
  return {b.low == 0 ? 0 : a.low / b.high, (a.high + (op == Op::kCeilDiv ? least - 1 : 0)) / least};
}

Interval Remainder(Op op, Interval a, Interval b) {
  const Wide most = std::max<Wide>(Magnitude(b) - 1, 0);
  if (op == Op::kFloorMod) return {b.low < 0 ? -most : 0, most};
  return {std::clamp<Wide>(a.low, -most, 0), std::clamp<Wide>(a.high, 0, most)};
}

// The interval of the result if integers had no limit.
std::optional<Interval> Transfer(Op op, int bits, Interval a, Interval b, Interval c) {
  const bool shift_in_range = b.low >= 0 && b.high < bits;
  switch (op) {
    case Op::kAdd:
      return Interval{a.low + b.low, a.high + b.high};
    case Op::kSub:
      return Interval{a.low - b.high, a.high - b.low};
    case Op::kMul:
      return Product(a, b);
    case Op::kNeg:
      return Interval{-a.high, -a.low};
    case Op::kAbs:
      return Interval{0, Magnitude(a)};
    case Op::kMin:
      return Interval{std::min(a.low, b.low), std::min(a.high, b.high)};
    case Op::kMax:
      return Interval{std::max(a.low, b.low), std::max(a.high, b.high)};
    case Op::kDiv:
    case Op::kFloorDiv:
    case Op::kCeilDiv:
      return Quotient(op, a, b);
    case Op::kRem:
    case Op::kFloorMod:
      return Remainder(op, a, b);
    case Op::kAnd:
      if (a.low < 0 && b.low < 0) return std::nullopt;
      return Interval{0, std::min(a.low < 0 ? b.high : a.high, b.low < 0 ? a.high : b.high)};
    case Op::kOr:
    case Op::kXor:
      if (a.low < 0 || b.low < 0) return std::nullopt;
      return Interval{0, (Wide{1} << std::bit_width(static_cast<uint64_t>(a.high | b.high))) - 1};
    case Op::kShl:
      if (!shift_in_range) return std::nullopt;
      return Product(a, {Wide{1} << b.low, Wide{1} << b.high});
    case Op::kShr:
      if (!shift_in_range) b = {0, bits - 1};
      return Hull({a.low >> b.low, a.low >> b.high, a.high >> b.low, a.high >> b.high});
    case Op::kPopcount:
    case Op::kClz:
    case Op::kCtz:
      return Interval{0, bits};
    case Op::kLaneId:
    case Op::kSubgroupId:
      return Interval{0, std::numeric_limits<uint16_t>::max()};
    case Op::kSelect:
      return Hull({b.low, b.high, c.low, c.high});
    case Op::kCast:
      return a;
    case Op::kWithin: {
      const Wide low = std::max(a.low, b.low);
      return Interval{low, std::max(low, std::min(a.high, c.high))};
    }
    case Op::kBuiltin:
      return Interval{0, std::max<Wide>(a.high - 1, 0)};
    default:
      return std::nullopt;
  }
}

}  // namespace

Interval Interval::Of(DType dtype) {
  // Floats get an interval that fits no integer type.
  if (ir::IsFloat(dtype)) return {-(Wide{1} << 64), Wide{1} << 64};
  return {ir::Scalar::Lowest(dtype).AsInt(), ir::Scalar::Highest(dtype).bits()};
}

bool Interval::Fits(DType dtype) const {
  const Interval limits = Of(dtype);
  return low >= limits.low && high <= limits.high;
}

Ranges::Ranges(const ir::Kernel& kernel) : exact_(kernel.types.size()) {
  intervals_.reserve(kernel.types.size());
  for (const ir::Type type : kernel.types) intervals_.push_back(Interval::Of(type.dtype));
  ir::Walk(kernel.body, [&](const Instruction& instruction) {
    SetCounters(kernel, instruction);
    if (instruction.results.size() != 1) return;
    const ir::Value result = instruction.results[0];
    const DType dtype = kernel.types[result].dtype;
    if (!ir::IsInteger(dtype)) return;
    const auto in = [&](size_t i) {
      return i < instruction.operands.size() ? intervals_[instruction.operands[i]] : Interval{};
    };
    std::optional<Interval> found = Transfer(instruction.op, ir::Bits(dtype), in(0), in(1), in(2));
    if (instruction.op == Op::kConstant) {
      const ir::Scalar constant = ir::Scalar::FromBits(dtype, instruction.immediate);
      const Wide value = ir::IsSigned(dtype) ? Wide{constant.AsInt()} : Wide{constant.bits()};
      found = {value, value};
    }
    exact_[result] = found && found->Fits(dtype);
    if (exact_[result]) intervals_[result] = *found;
  });
}

int64_t Ranges::MostRuns(const Instruction& owner) const {
  constexpr int64_t kEndless = int64_t{1} << 62;
  if (owner.op != Op::kFor) return owner.op == Op::kLoop ? kEndless : 1;
  const auto in = [&](size_t i) { return intervals_[owner.operands[i]]; };
  const Wide up = in(2).high > 0 ? (in(1).high - in(0).low) / std::max<Wide>(in(2).low, 1) : 0;
  const Wide down = in(2).low < 0 ? (in(0).high - in(1).low) / std::max<Wide>(-in(2).high, 1) : 0;
  return static_cast<int64_t>(std::clamp<Wide>(std::max(up, down) + 1, 1, kEndless));
}

void Ranges::SetCounters(const ir::Kernel& kernel, const Instruction& loop) {
  const auto in = [&](size_t i) { return intervals_[loop.operands[i]]; };
  const auto set = [&](size_t counter, Wide low, Wide high) {
    intervals_[loop.blocks[0].arguments[1 + counter]] = {low, std::max(low, high)};
  };
  if (loop.op == Op::kFor) {
    const Wide low = in(2).low >= 0 ? in(0).low : std::min(in(0).low, in(1).low + 1);
    set(0, low, in(2).low >= 0 ? in(1).high - 1 : std::max(in(0).high, in(1).high - 1));
    if (in(2).high < 0) set(0, std::min(in(1).low + 1, in(0).high), in(0).high);
  } else if (loop.op == Op::kParallel) {
    for (size_t i = 0; 2 * i < loop.operands.size(); ++i) {
      set(i, in(2 * i).low, in(2 * i + 1).high - 1);
    }
  } else if (loop.op == Op::kWorkgroup) {
    for (size_t i = 0; i < 3; ++i) {
      set(i, 0, in(i).high - 1);
      set(3 + i, 0, kernel.threads[i] - 1);
    }
  }
}

}  // namespace kiln::analysis
