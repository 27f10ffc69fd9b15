#include "client/src/dsl/spelling.h"

#include <algorithm>
#include <utility>

#include "compiler/lang/syntax.h"

namespace kiln::dsl::internal {

v1::Operator OperatorOf(std::string_view text, bool prefix) {
  for (const lang::OperatorInfo& info : lang::kOperators) {
    if (info.text == text && info.IsPrefix() == prefix) return info.op;
  }
  return v1::OPERATOR_UNSPECIFIED;
}

Id YieldOf(const Trace& trace, Id block) { return trace[trace.block(block).back()].operands[0]; }

const std::string& Speller::GiveName(Id id, std::string_view wanted) {
  return names_[id] = pool_.Take(wanted);
}

uint32_t Speller::Refer(Id id, Where user, Literals literals) {
  if (id == 0) return 0;
  id = trace_.Resolve(id);
  return HasName(id) ? out_.Name(names_[id], user) : Expand(id, literals);
}

Speller::Literals Speller::LiteralsOf(const Step& step, size_t operand) const {
  const auto at = [&](size_t i) -> const Step& { return trace_[trace_.Resolve(step.operands[i])]; };
  const auto typed_from = [&](size_t first) {
    for (size_t i = first; i < step.operands.size(); ++i) {
      if (at(i).kind != Kind::kLiteral) return true;
    }
    return false;
  };
  bool bare = true;
  switch (step.kind) {
    case Kind::kBinary:
      bare = step.text == "<<" || step.text == ">>" ? operand == 1 : typed_from(0);
      break;
    case Kind::kMath:
      bare = typed_from(step.text == "select" ? 1 : 0);
      break;
    case Kind::kConvert:
      bare = at(operand).type.dtype == step.type.dtype;
      break;
    case Kind::kUnary:
    case Kind::kCall:
    case Kind::kCollective:
      bare = false;
      break;
    default:
      break;
  }
  return bare ? Literals::kBare : Literals::kTyped;
}

uint32_t Speller::Operand(const Step& step, size_t operand) {
  return Refer(step.operands[operand], step.where, LiteralsOf(step, operand));
}

v1::Range Speller::RangeOf(Id id) {
  v1::Range range;
  range.set_start(Operand(trace_[id], 0));
  range.set_end(Operand(trace_[id], 1));
  range.set_step(Operand(trace_[id], 2));
  return range;
}

uint32_t Speller::CallOf(const Step& step, std::string_view callee) {
  v1::Expression expression;
  if (step.kind == Kind::kConvert) {
    expression = out_.Constructor(step.type, step.where);
  } else {
    expression.mutable_call()->set_callee(callee);
  }
  v1::Expression::Call& call = *expression.mutable_call();
  for (size_t i = 0; i < step.extras.size(); ++i) {
    v1::Argument& generic = *call.add_generics();
    if (!step.names.empty()) generic.set_name(step.names[i]);
    generic.set_value(Refer(step.extras[i], step.where));
  }
  for (size_t i = 0; i < step.operands.size(); ++i)
    call.add_arguments()->set_value(Operand(step, i));
  return out_.Add(std::move(expression), step.where);
}

uint32_t Speller::Subscripted(const Step& step) {
  v1::Expression expression;
  if (step.form == Step::Form::kComponent) {
    constexpr std::string_view kLetters = "xyzw";
    const Step& position = trace_[step.operands[1]];
    const auto* known = std::get_if<int64_t>(&position.number);
    if (position.kind == Kind::kCount && known != nullptr && *known >= 0 && *known < 4) {
      expression.mutable_member()->set_base(Operand(step, 0));
      expression.mutable_member()->set_name(kLetters.substr(*known, 1));
      return out_.Add(std::move(expression), step.where);
    }
  }
  // `x[r][c]` is written `x[r, c]`, so that a fault names the array's own axis.
  Ids parts = step.operands;
  const auto is_range = [&](Id id) { return trace_[id].kind == Kind::kRange; };
  while (!HasName(parts[0]) && trace_[parts[0]].kind == Kind::kIndex &&
         std::ranges::none_of(trace_[parts[0]].operands, is_range)) {
    Ids whole = trace_[parts[0]].operands;
    whole.insert(whole.end(), parts.begin() + 1, parts.end());
    parts = std::move(whole);
  }
  expression.mutable_index()->set_base(Refer(parts[0], step.where));
  for (const Id subscript : std::span(parts).subspan(1)) {
    expression.mutable_index()->add_subscripts(Refer(subscript, step.where, Literals::kBare));
  }
  return out_.Add(std::move(expression), step.where);
}

uint32_t Speller::Expand(Id id, Literals literals) {
  const Step& step = trace_[id];
  v1::Expression expression;
  switch (step.kind) {
    case Kind::kCount:
      return out_.Number(step.number, step.where);
    case Kind::kLiteral:
      if (literals == Literals::kBare || step.type.dtype == Dtype::kBool) {
        return out_.Number(step.number, step.where);
      }
      expression = out_.Constructor(step.type, step.where);
      expression.mutable_call()->add_arguments()->set_value(out_.Number(step.number, step.where));
      break;
    case Kind::kText:
      expression.set_text(step.text);
      break;
    case Kind::kType:
      return out_.NameOf(step.type, step.where);
    case Kind::kBuiltin:
      return out_.Name(step.text, step.where);
    case Kind::kRange:
      *expression.mutable_range() = RangeOf(id);
      break;
    case Kind::kList:
      for (size_t i = 0; i < step.operands.size(); ++i) {
        expression.mutable_list()->add_elements(Operand(step, i));
      }
      break;
    case Kind::kUnary:
      return out_.Prefix(OperatorOf(step.text, true), Operand(step, 0), step.where);
    case Kind::kBinary:
    case Kind::kLogical:
      expression.mutable_binary()->set_op(OperatorOf(step.text));
      expression.mutable_binary()->set_left(Operand(step, 0));
      expression.mutable_binary()->set_right(
          step.kind == Kind::kBinary ? Operand(step, 1)
                                     : Refer(YieldOf(trace_, step.blocks[0]), step.where));
      break;
    case Kind::kRead:
      return Operand(step, 0);
    case Kind::kIndex:
    case Kind::kPlace:
      return Subscripted(step);
    default:
      return CallOf(step, step.text);
  }
  return out_.Add(std::move(expression), step.where);
}

}  // namespace kiln::dsl::internal
