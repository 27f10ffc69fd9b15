#include "compiler/analysis/lanes.h"

#include <algorithm>
#include <bit>
#include <cstdlib>
#include <optional>
#include <span>
#include <utility>

namespace kiln::analysis {

using ir::Instruction;
using ir::Op;
using ir::Value;

namespace {

constexpr Spread kVaries = {Spread::Kind::kVarying};
// Enough for the widest vector, and no more than the narrowest type has.
constexpr int kMostZeroBits = 8;
constexpr int64_t kLargestStride = int64_t{1} << 30;
// A round carries a fact once around a loop, so a long chain of variables would take very many.
constexpr int kPatientRounds = 32;

Spread Stepping(Wide stride, int zero_bits) {
  if (stride > kLargestStride || stride < -kLargestStride) return kVaries;
  return {Spread::Kind::kLinear, static_cast<int64_t>(stride), std::min(zero_bits, kMostZeroBits)};
}

Spread Same(int zero_bits = 0) { return Stepping(0, zero_bits); }

Spread Either(Spread a, Spread b) {
  if (a.kind == Spread::Kind::kUnseen) return b;
  if (b.kind == Spread::Kind::kUnseen) return a;
  if (a.varying() || b.varying() || a.stride != b.stride) return kVaries;
  return Stepping(a.stride, std::min(a.zero_bits, b.zero_bits));
}

}  // namespace

Lanes::Lanes(const ir::Kernel& kernel)
    : values_(kernel),
      ranges_(kernel),
      width_(kernel.threads[0]),
      width_bits_(std::countr_zero<unsigned>(width_)),
      spreads_(kernel.types.size()),
      depths_(kernel.types.size()) {
  for (const Value parameter : kernel.body.arguments) spreads_[parameter] = Same();
  for (int round = 0; std::exchange(changed_, false); ++round) {
    for (Value value = 0; round == kPatientRounds && value < kernel.types.size(); ++value) {
      const ir::Type type = kernel.types[value];
      if (type.cell || type.kind == ir::Type::Kind::kLocal) Widen(value, kVaries);
    }
    Visit(kernel.body);
  }
}

bool Lanes::IsAligned(Value value) const {
  return spreads_[value].stride == 1 && spreads_[value].zero_bits >= width_bits_;
}

bool Lanes::IsMultipleOfWidth(Value value) const {
  return spreads_[value].uniform() && spreads_[value].zero_bits >= width_bits_;
}

bool Lanes::IsExact(Value value) const {
  if (spreads_[value].varying()) return false;
  // A range holds only for the lanes that are running, which may be any one.
  const Wide reach = Wide{std::abs(spreads_[value].stride)} * (width_ - 1);
  const Interval range = ranges_[value];
  return IsAligned(value) ||
         Interval{range.low - reach, range.high + reach}.Fits(values_.type(value).dtype);
}

bool Lanes::AgreeOnLess(Value a, Value b) const {
  return (spreads_[a].uniform() && spreads_[b].uniform()) || (IsAligned(a) && IsMultipleOfWidth(b));
}

void Lanes::Widen(Value value, Spread spread) {
  spread = Either(spreads_[value], spread);
  changed_ |= std::exchange(spreads_[value], spread) != spread;
}

void Lanes::Raise(bool& flag) { changed_ |= !std::exchange(flag, true); }

void Lanes::Visit(const ir::Block& block) {
  for (const Instruction& instruction : block.instructions) {
    const Op op = instruction.op;
    const bool local =
        IsAccess(op) && values_.ResultOf(Op::kLocal, instruction.operands[0]) != nullptr;
    if (local && !spreads_[instruction.operands[2]].uniform()) {
      Widen(instruction.operands[0], kVaries);
    }
    if (!instruction.blocks.empty()) {
      VisitConstruct(instruction);
    } else if (ir::IsExit(op)) {
      VisitExit(instruction);
    } else if (op == Op::kSet || (local && op == Op::kStore)) {
      VisitWrite(instruction);
    }
    for (const Value result : instruction.results) {
      depths_[result] = open_.size();
      Widen(result, Transfer(instruction));
    }
  }
}

void Lanes::VisitConstruct(const Instruction& construct) {
  const std::vector<Value>& in = construct.operands;
  const std::vector<Value>& arguments = construct.blocks[0].arguments;
  Parting& parting = partings_[&construct];
  if (construct.op == Op::kIf && !spreads_[in[0]].uniform()) Raise(parting.splits);
  if (construct.op == Op::kFor) {
    Spread counter = spreads_[in[2]].uniform() ? spreads_[in[0]] : kVaries;
    counter.zero_bits = std::min(counter.zero_bits, spreads_[in[2]].zero_bits);
    Widen(arguments[1], counter);
    if (!AgreeOnLess(arguments[1], in[1])) Raise(parting.splits);
  }
  if (!arguments.empty()) depths_[arguments[0]] = open_.size();
  open_.push_back(&construct);
  const int outside = waiting_depth_;
  if (parting.waits()) waiting_depth_ = open_.size();
  for (const ir::Block& block : construct.blocks) Visit(block);
  waiting_depth_ = outside;
  open_.pop_back();
}

void Lanes::VisitExit(const Instruction& exit) {
  const int depth = depths_[exit.operands[0]];
  if (!WaitsBelow(depth)) return;
  Parting& target = partings_[open_[depth]];
  Raise(exit.op == Op::kBreak ? target.breaks : target.continues);
  for (const Instruction* left : std::span(open_).subspan(depth + 1)) Raise(partings_[left].leaks);
}

void Lanes::VisitWrite(const Instruction& write) {
  const Value place = write.operands[0];
  const bool partial = partial_[&write] = WaitsBelow(depths_[place]);
  Widen(place, partial ? kVaries : spreads_[write.operands.back()]);
}

Spread Lanes::Transfer(const Instruction& instruction) const {
  const std::vector<Value>& in = instruction.operands;
  switch (instruction.op) {
    case Op::kConstant:
      return Same(std::countr_zero(instruction.immediate));
    case Op::kLaneId:
      return Stepping(1, kMostZeroBits);
    case Op::kWithin:
    case Op::kVariable:
    case Op::kGet:
      return spreads_[in[0]];
    case Op::kLocal:
      return instruction.immediate == 0 ? Same(kMostZeroBits) : Spread();
    case Op::kLoad:
      if (values_.ResultOf(Op::kLocal, in[0])) return spreads_[in[0]];
      return spreads_[in[2]].uniform() ? Same() : kVaries;
    case Op::kShuffle:
      return spreads_[in[1]].uniform() ? Same() : kVaries;
    case Op::kAtomic:
    case Op::kCompareExchange:
    case Op::kSubgroupScan:
      return kVaries;
    default:
      if (!ir::IsScalarOp(instruction.op)) return Same();
  }
  const auto any_is = [&](Spread::Kind kind) {
    return std::ranges::any_of(in, [&](Value value) { return spreads_[value].kind == kind; });
  };
  if (any_is(Spread::Kind::kVarying)) return kVaries;
  if (any_is(Spread::Kind::kUnseen)) return {};
  const Spread found =
      ir::IsInteger(values_.type(in.back()).dtype) ? TransferInteger(instruction) : kVaries;
  const auto uniform = [&](Value value) { return spreads_[value].uniform(); };
  return found.varying() && std::ranges::all_of(in, uniform) ? Same() : found;
}

// A result that is not varying is always the operation on the first lane's operands.
Spread Lanes::TransferInteger(const Instruction& instruction) const {
  const std::vector<Value>& in = instruction.operands;
  const Spread a = spreads_[in[0]];
  const Spread b = spreads_[in.back()];
  const int zero_bits = std::min(a.zero_bits, b.zero_bits);
  const std::optional<int64_t> constant = values_.Constant(in.back());
  switch (instruction.op) {
    case Op::kAdd:
      return Stepping(a.stride + b.stride, zero_bits);
    case Op::kSub:
      return Stepping(a.stride - b.stride, zero_bits);
    case Op::kNeg:
      return Stepping(-a.stride, zero_bits);
    case Op::kMul:
      if (!constant && !(a.uniform() && b.uniform())) return kVaries;
      return Stepping(Wide{a.stride} * constant.value_or(0), a.zero_bits + b.zero_bits);
    case Op::kSelect:
      return Either(spreads_[in[1]], b);
    case Op::kLess:
      return AgreeOnLess(in[0], in[1]) ? Same() : kVaries;
    case Op::kLessEqual:
      return AgreeOnLess(in[1], in[0]) ? Same() : kVaries;
    case Op::kCast:
    case Op::kBitcast: {
      const ir::DType to = values_.type(instruction.results[0]).dtype;
      const bool widens = ir::Bits(to) > ir::Bits(values_.type(in[0]).dtype);
      return ir::IsInteger(to) && (!widens || IsExact(in[0])) ? a : kVaries;
    }
    default:
      return constant && in.size() == 2 ? TransferByConstant(instruction, *constant) : kVaries;
  }
}

Spread Lanes::TransferByConstant(const Instruction& instruction, int64_t constant) const {
  const Op op = instruction.op;
  const Value value = instruction.operands[0];
  const Spread spread = spreads_[value];
  const bool shifts = constant >= 0 && constant < ir::Bits(values_.type(value).dtype);
  if (op == Op::kShl && shifts) {
    return Stepping(spread.stride * (Wide{1} << constant), spread.zero_bits + constant);
  }
  if (!IsAligned(value)) return kVaries;
  const int64_t low_bits = constant & (width_ - 1);
  if (op == Op::kShr && shifts && constant >= width_bits_) return Same();
  if (op == Op::kAnd && low_bits == 0) return Same(width_bits_);
  if (op == Op::kAnd && low_bits == width_ - 1) return spread;
  if (constant <= 0 || low_bits != 0 || ranges_[value].low < 0) return kVaries;
  if (op == Op::kDiv || op == Op::kFloorDiv) return Same();
  return op == Op::kRem || op == Op::kFloorMod ? Stepping(1, width_bits_) : kVaries;
}

}  // namespace kiln::analysis
