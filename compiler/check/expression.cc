#include "compiler/check/lower.h"

namespace kiln::check {
namespace {

Value ShortCircuit(Context& c, const v1::Expression::Binary& binary) {
  const bool conjunction = binary.op() == v1::OPERATOR_AND;
  const auto side = [&](uint32_t id) {
    return ToBool(c, Evaluate(c, id), conjunction ? "each side of &&" : "each side of ||");
  };
  const std::optional<Reg> left = side(binary.left());
  const std::optional<int64_t> known = left ? c.Known(*left) : std::nullopt;
  if (known && (*known != 0) != conjunction) return ScalarData(c, *left);
  if (!left || known || c.frame->unit->IsHarmless(binary.right())) {
    const std::optional<Reg> right = side(binary.right());
    if (!left || !right) return {};
    return ScalarData(c, c.Apply(conjunction ? Op::kAnd : Op::kOr, {*left, *right}));
  }
  const Reg cell = c.b().Variable(*left);
  std::optional<Reg> right;
  const auto rest = [&] {
    right = side(binary.right());
    if (right) c.b().Set(cell, *right);
  };
  if (conjunction) {
    c.If(*left, rest, [] {});
  } else {
    c.If(*left, [] {}, rest);
  }
  return right ? ScalarData(c, c.b().Get(cell)) : Value();
}

// A number that is written out and can never be in range is refused here, not at run time.
std::optional<Reg> EvaluateIndex(Context& c, uint32_t id, std::string_view name,
                                 std::optional<int64_t> extent) {
  const Operand operand = Evaluate(c, id);
  if (const auto* literal = operand.value.As<Literal>(); literal != nullptr && !literal->real) {
    if (literal->integer < 0) {
      c.Error(operand.position, "a subscript cannot be negative; count from the extent, as in ",
              name, "[n - ", Spell(Literal::Integer(-literal->integer)), "]");
      return std::nullopt;
    }
    if (extent && literal->integer >= *extent) {
      c.Error(operand.position, "index ", Spell(*literal), " is out of range for ", name,
              ", whose extent is ", *extent, "; subscripts count from 0");
      return std::nullopt;
    }
  }
  return ToIndex(c, operand, "a subscript");
}

std::optional<Subscript> EvaluateSubscript(Context& c, uint32_t id, std::string_view name,
                                           std::optional<int64_t> extent) {
  const v1::Expression& expression = c.frame->unit->expression(id);
  Subscript subscript;
  if (!expression.has_range()) {
    subscript.index = EvaluateIndex(c, id, name, extent);
    return subscript.index ? std::optional(subscript) : std::nullopt;
  }
  const v1::Range& range = expression.range();
  if (range.start() != 0) subscript.start = EvaluateIndex(c, range.start(), name, std::nullopt);
  if (range.step() != 0) subscript.step = EvaluateStep(c, range.step());
  if (range.end() != 0) {
    // Counting down to the first element ends at -1.
    subscript.end = range.step() != 0 ? ToIndex(c, Evaluate(c, range.end()), "a subscript")
                                      : EvaluateIndex(c, range.end(), name, std::nullopt);
  }
  const bool valid = (range.start() == 0 || subscript.start) &&
                     (range.end() == 0 || subscript.end) && (range.step() == 0 || subscript.step);
  return valid ? std::optional(subscript) : std::nullopt;
}

Value IndexValue(Context& c, Operand base, const v1::Expression::Index& index) {
  if (index.subscripts().empty() && !base.value.poison()) {
    return c.Error(c.position, base.Text(), " is ", Describe(base.value),
                   ", not an array; remove the []");
  }
  for (const uint32_t id : index.subscripts()) {
    if (!c.frame->unit->expression(id).has_range()) {
      base.value = Component(c, base, Evaluate(c, id));
    } else if (!base.value.poison()) {
      return c.Error(c.position, "only an array can be sliced, and ", base.Text(), " is ",
                     Describe(base.value));
    }
  }
  return base.value;
}

Value IndexExpression(Context& c, const v1::Expression::Index& index) {
  const Operand base = Refer(c, index.base());
  const auto* table = base.value.As<Table>();
  const auto* given = base.value.As<Array>();
  if (table == nullptr && given == nullptr) return IndexValue(c, base, index);

  const std::string name = table ? base.Text() : given->name;
  const int rank = table ? static_cast<int>(table->shape.size()) : given->rank();
  if (index.subscripts_size() > rank) {
    return c.Error(
        c.position, name, " takes ", Count(rank, "subscript"), ", but has ",
        index.subscripts_size(), " here",
        rank == 0 ? absl::StrCat("; write ", name, "[], or give its type an axis, as in [n]f32")
                  : "; give one for each dimension of its type");
  }
  std::vector<Subscript> subscripts;
  Regs indices;
  for (int i = 0; i < index.subscripts_size(); ++i) {
    const auto extent = table ? table->shape[i] : c.Known(given->extents[i]);
    if (const auto subscript = EvaluateSubscript(c, index.subscripts(i), name, extent)) {
      subscripts.push_back(*subscript);
      if (subscript->index) indices.push_back(*subscript->index);
    }
  }
  if (subscripts.size() != index.subscripts_size()) {
    // The element is not known, but it may be what assigns an `out` array.
    if (given != nullptr && given->writable) NoteWrite(c, *given, Op::kStore);
    return {};
  }
  if (table != nullptr && indices.size() == subscripts.size()) {
    return TableElement(c, *table, name, indices);
  }
  const std::optional<Array> array = ToArray(c, base, "this");
  if (!array) return {};
  if (indices.size() == rank) return CheckedElement(c, *array, indices);
  return Slice(c, *array, subscripts);
}

Value Dispatch(Context& c, const v1::Expression& expression) {
  switch (expression.kind_case()) {
    case v1::Expression::kInteger:
      return Literal::Integer(expression.integer());
    case v1::Expression::kReal:
      return Literal::Real(expression.real());
    case v1::Expression::kBoolean:
      return ScalarData(c, c.b().Bool(expression.boolean()));
    case v1::Expression::kText:
      c.Spend(static_cast<int64_t>(expression.text().size() / 32));
      return std::string(expression.text());
    case v1::Expression::kName:
      return Lookup(c, expression.name().name(), expression.name().generics());
    case v1::Expression::kUnary:
      return Unary(c, expression.unary().op(), Evaluate(c, expression.unary().operand()));
    case v1::Expression::kBinary: {
      const v1::Expression::Binary& binary = expression.binary();
      if (binary.op() == v1::OPERATOR_AND || binary.op() == v1::OPERATOR_OR) {
        return ShortCircuit(c, binary);
      }
      const Operand left = Evaluate(c, binary.left());
      return Binary(c, binary.op(), left, Evaluate(c, binary.right()));
    }
    case v1::Expression::kCall:
      return Call(c, expression.call());
    case v1::Expression::kIndex:
      return IndexExpression(c, expression.index());
    case v1::Expression::kMember:
      return Member(c, Refer(c, expression.member().base()), expression.member().name());
    case v1::Expression::kList:
      return ListOf(c, expression.list());
    default:
      return c.Error(c.position, "a range may stand only in a subscript or a loop");
  }
}

}  // namespace

Operand Refer(Context& c, uint32_t id) {
  const v1::Expression& expression = c.frame->unit->expression(id);
  const Visit visit(c, expression.position());
  return {c.stopped ? Value() : Dispatch(c, expression), c.position, c.frame->unit, id};
}

Operand Evaluate(Context& c, uint32_t id) {
  Operand operand = Refer(c, id);
  const Override at(c.position, operand.position);
  operand.value = Load(c, operand.value);
  c.partial = c.partial || operand.value.poison();
  return operand;
}

}  // namespace kiln::check
