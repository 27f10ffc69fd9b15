#include "compiler/emit/llvm/frame.h"

namespace kiln::codegen::llvm_ir {

using ir::DType;
using ir::Op;
using ir::Value;

constexpr int kDeepestCondition = 3;

void Frame::Bind(Value value, const Term& term) {
  terms_[value] = term.lanes == LanesOf(value) ? term : text_.Splat(term, width());
}

Term Frame::Truncated(Value value, DType to) {
  Term term = text_.Convert("trunc", terms_[value], to);
  if (term.lanes != kScalar) return term;
  Term first = text_.Splat(term, width());
  const int64_t stride = lanes_[value].stride;
  if (stride == 0) return first;
  return Apply(Op::kAdd,
               {first, Integers(term.dtype, width(), [&](int lane) { return lane * stride; })});
}

Term Frame::Get(Value value, int lanes) { return lanes == kScalar ? terms_[value] : Vector(value); }

Term Frame::InLane(Value value, const Term& lane) {
  return lanes_[value].uniform() ? Get(value) : text_.Extract(Vector(value), lane);
}

Term Frame::InFirstRunningLane(Value value) {
  if (lanes_[value].uniform()) return Get(value);
  return InLane(value, mask_ ? Apply(Op::kCtz, {Bits(*mask_)}) : Integer(DType::kU64, 0));
}

Term Frame::Every(bool in) const {
  return Integer(has_mask_registers_ ? DType::kBool : DType::kI32, in ? -1 : 0, width());
}

// LLVM would turn the words back into bools, and those it packs into bytes between blocks, which
// doubles the time of a short loop. A fence hides them, and costs no instruction.
Term Frame::SetOf(const Term& bools) {
  if (has_mask_registers_) return bools;
  const Term words = text_.Convert("sext", bools, DType::kI32);
  const Term floats = text_.Convert("bitcast", words, DType::kF32);
  return text_.Convert("bitcast", text_.Intrinsic("arithmetic.fence", {&floats, 1}), DType::kI32);
}

// It packs bools to combine them too, so the words are combined instead.
Term Frame::SetOf(Value condition, int depth) {
  const ir::Instruction* source = values().Source(condition);
  if (has_mask_registers_ || depth == kDeepestCondition || !lanes_[condition].varying() ||
      source->op < Op::kAnd || source->op > Op::kNot) {
    return SetOf(Vector(condition));
  }
  std::vector<Term> sets;
  sets.reserve(source->operands.size());
  for (const Value operand : source->operands) sets.push_back(SetOf(operand, depth + 1));
  return Apply(source->op, std::move(sets));
}

Term Frame::Among(const Term& set) { return mask_ ? Apply(Op::kAnd, {*mask_, set}) : set; }

Term Frame::Blend(const Term& fresh, const Term& old) {
  return mask_ ? text_.Select(Bools(*mask_), fresh, old) : fresh;
}

Term Frame::Bools(const Term& set) {
  return set.dtype == DType::kBool ? set : Apply(Op::kLess, {set, Every(false)});
}

Term Frame::Bits(const Term& set) {
  const std::string bits = text_.Name("bitcast ", Bools(set).Typed(), " to i", width());
  if (width() == 64) return {DType::kU64, kScalar, bits};
  return text_.Define(DType::kU64, kScalar, "zext i", width(), " ", bits, " to i64");
}

Term Frame::Any(const Term& set) {
  return Apply(Op::kNotEqual, {Bits(set), Integer(DType::kU64, 0)});
}

Term Frame::All(const Term& set) {
  const auto full = static_cast<int64_t>(~uint64_t{0} >> (64 - width()));
  return Apply(Op::kEqual, {Bits(set), Integer(DType::kU64, full)});
}

void Frame::ForEachLane(absl::FunctionRef<void(const Term&)> write) {
  const Cell waiting = text_.NewCell(Bits(Running()));
  const Label head = text_.NewLabel("lane");
  text_.Begin(head);
  const Term bits = text_.Get(waiting);
  write(Apply(Op::kCtz, {bits}));
  const Term rest = Apply(Op::kAnd, {bits, Apply(Op::kSub, {bits, Integer(DType::kU64, 1)})});
  text_.Set(waiting, rest);
  text_.ProceedIf(Apply(Op::kEqual, {rest, Integer(DType::kU64, 0)}), head);
}

}  // namespace kiln::codegen::llvm_ir
