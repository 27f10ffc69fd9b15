#include "compiler/emit/llvm/frame.h"

namespace kiln::codegen::llvm_ir {

using ir::DType;
using ir::Op;
using ir::Value;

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

Term Frame::Where(const Term& condition) {
  return mask_ ? Apply(Op::kAnd, {*mask_, condition}) : condition;
}

Term Frame::Blend(const Term& fresh, const Term& old) {
  return mask_ ? text_.Select(*mask_, fresh, old) : fresh;
}

Term Frame::Bits(const Term& flags) {
  const std::string bits = text_.Name("bitcast ", flags.Typed(), " to i", width());
  if (width() == 64) return {DType::kU64, kScalar, bits};
  return text_.Define(DType::kU64, kScalar, "zext i", width(), " ", bits, " to i64");
}

Term Frame::Any(const Term& flags) {
  const std::string bits = text_.Name("bitcast ", flags.Typed(), " to i", width());
  return text_.Define(DType::kBool, kScalar, "icmp ne i", width(), " ", bits, ", 0");
}

Term Frame::All(const Term& flags) { return Apply(Op::kNot, {Any(Apply(Op::kNot, {flags}))}); }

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
