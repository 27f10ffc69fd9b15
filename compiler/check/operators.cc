#include <algorithm>
#include <array>

#include "compiler/check/lower.h"
#include "compiler/ir/evaluate.h"

namespace kiln::check {
namespace {

struct OperatorInfo {
  v1::Operator source;
  Op op;
  std::string_view spelling;
  // What messages call it, if not by its spelling.
  std::string_view verb;
};

constexpr auto kOperators = std::to_array<OperatorInfo>({
    {v1::OPERATOR_ADD, Op::kAdd, "+", "add"},
    {v1::OPERATOR_SUBTRACT, Op::kSub, "-", "subtract"},
    {v1::OPERATOR_MULTIPLY, Op::kMul, "*", "multiply"},
    {v1::OPERATOR_DIVIDE, Op::kDiv, "/", "divide"},
    {v1::OPERATOR_REMAINDER, Op::kRem, "%"},
    {v1::OPERATOR_BIT_AND, Op::kAnd, "&"},
    {v1::OPERATOR_BIT_OR, Op::kOr, "|"},
    {v1::OPERATOR_BIT_XOR, Op::kXor, "^"},
    {v1::OPERATOR_SHIFT_LEFT, Op::kShl, "<<"},
    {v1::OPERATOR_SHIFT_RIGHT, Op::kShr, ">>"},
    {v1::OPERATOR_EQUAL, Op::kEqual, "==", "compare"},
    {v1::OPERATOR_NOT_EQUAL, Op::kNotEqual, "!=", "compare"},
    {v1::OPERATOR_LESS, Op::kLess, "<", "compare"},
    {v1::OPERATOR_LESS_EQUAL, Op::kLessEqual, "<=", "compare"},
    {v1::OPERATOR_GREATER, Op::kLess, ">", "compare"},
    {v1::OPERATOR_GREATER_EQUAL, Op::kLessEqual, ">=", "compare"},
    {v1::OPERATOR_MIN, Op::kMin, "min"},
    {v1::OPERATOR_MAX, Op::kMax, "max"},
});

bool GivesBool(Op op) {
  return ir::Info(op).form == ir::Form::kCompare || ir::Info(op).form == ir::Form::kPredicate;
}

// Exact, or nothing if the result depends on the type's width.
std::optional<Wide> FoldIntegers(Op op, Wide a, Wide b) {
  const bool shifts = b >= 0 && b < 64;
  Wide product = 0;
  // clang-format off
  switch (op) {
    case Op::kMul: return __builtin_mul_overflow(a, b, &product) ? Wide{1} << 100 : product;
    case Op::kNot: return ~a;
    case Op::kShl: return shifts ? std::optional(a * (Wide{1} << b)) : std::nullopt;
    case Op::kShr: return shifts && a >= 0 ? std::optional(a >> b) : std::nullopt;
    case Op::kEqual: return a == b;
    case Op::kNotEqual: return a != b;
    case Op::kLess: return a < b;
    case Op::kLessEqual: return a <= b;
    default: return ir::EvaluateExactly(op, a, b);
  }
  // clang-format on
}

std::optional<Value> FoldLiterals(Context& c, Op op, const std::vector<Operand>& operands,
                                  bool real) {
  if (real) {
    std::vector<ir::Scalar> scalars;
    for (const Operand& operand : operands) {
      const Literal& literal = *operand.value.As<Literal>();
      const std::optional<ir::Scalar> scalar = Fit(c, literal, DType::kF64, operand.position);
      scalars.push_back(*scalar);
    }
    const ir::Scalar result = ir::Evaluate(op, GivesBool(op) ? DType::kBool : DType::kF64, scalars);
    if (GivesBool(op)) return ScalarData(c, c.b().Constant(result));
    return Literal::Real(result.AsDouble());
  }
  const Literal& a = *operands.front().value.As<Literal>();
  const Literal& b = *operands.back().value.As<Literal>();
  if (op == Op::kShr && a.integer < 0 && !a.pattern && b.integer >= 0 && b.integer < 64) {
    return Literal::Integer(a.integer >> b.integer);
  }
  const std::optional<Wide> result = FoldIntegers(op, a.integer, b.integer);
  if (!result) return std::nullopt;
  if (GivesBool(op)) return ScalarData(c, c.b().Bool(*result != 0));
  const bool pattern =
      op == Op::kNot || (op >= Op::kAnd && op <= Op::kShl && (a.pattern || b.pattern));
  if (*result >= Wide{1} << 64 || *result < -(Wide{1} << (pattern ? 64 : 63))) {
    return c.Error(c.position,
                   "this constant does not fit 64 bits; write one side as a float, or "
                   "give it a type to wrap in, as in u64(...)");
  }

  return Literal{.integer = *result,
                 .pattern = pattern,
                 .truncated = op == Op::kDiv && *result * b.integer != a.integer};
}

// An operation on only literals and vectors of them gives such a vector, if each component folds.
std::optional<Value> FoldVectors(Context& c, Op op, const std::vector<Operand>& operands,
                                 std::string_view spelling) {
  size_t size = 0;
  for (const Operand& operand : operands) {
    if (operand.value.As<Literal>()) continue;
    const auto* data = operand.value.As<Data>();
    if (data == nullptr || data->literals.empty()) return std::nullopt;
    if (size != 0 && size != data->literals.size()) return std::nullopt;
    size = data->literals.size();
  }
  if (size == 0 || GivesBool(op)) return std::nullopt;
  std::vector<Literal> literals;
  for (size_t i = 0; i < size; ++i) {
    std::vector<Operand> parts = operands;
    for (Operand& part : parts) {
      const auto* data = part.value.As<Data>();
      if (data == nullptr) continue;
      const Literal& literal = data->literals[i];
      part.value = data->real() ? Literal::Real(literal.AsDouble()) : literal;
    }
    Value result = Arithmetic(c, op, std::move(parts), spelling);
    if (result.poison()) return result;
    if (!result.As<Literal>()) return std::nullopt;
    literals.push_back(*result.As<Literal>());
  }
  return LiteralVector(c, std::move(literals));
}

// Gives vectors of literals the scalar type of the other operands.
void SettleVectors(Context& c, std::vector<Operand>& operands, bool real = false) {
  std::optional<DType> dtype;
  for (const Operand& operand : operands) {
    const auto* data = operand.value.As<Data>();
    if (data != nullptr && data->literals.empty() && !dtype) dtype = data->type.dtype;
    real = real || (data ? data->real() : operand.value.real());
  }
  for (Operand& operand : operands) {
    operand.value = Retype(c, operand, dtype.value_or(real ? DType::kF32 : DType::kI32));
  }
}

// `compute` once the operands have a type, which must be one of `types`.
Deferred Defer(Context& c, bool real, ir::TypeSet types, std::vector<Operand> operands,
               std::function<Value(std::vector<Operand>)> compute) {
  return {real,
          [&c, types, operands = std::move(operands),
           compute = std::move(compute)](DType dtype) -> std::optional<Reg> {
            if (!ir::IsIn(dtype, types)) {
              c.Error(c.position, "this is an integer, but ", ir::Name(dtype),
                      " is needed; convert it with ", ir::Name(dtype), "(...)");
              return std::nullopt;
            }
            std::vector<Operand> typed;
            for (const Operand& operand : operands) {
              typed.push_back(operand.With(Convert(c, operand, Type::Scalar(dtype), "this")));
            }
            const Value value = compute(std::move(typed));
            return value.poison() ? std::nullopt : std::optional(value.As<Data>()->parts[0]);
          }};
}

Value Mismatch(Context& c, std::string_view spelling, const Operand& a, const Operand& b) {
  const auto row = std::ranges::find(kOperators, spelling, &OperatorInfo::spelling);
  const bool verb = row != kOperators.end() && !row->verb.empty();
  const std::string start =
      absl::StrCat("cannot ", verb ? row->verb : absl::StrCat("apply ", spelling, " to"), " ",
                   Describe(a.value), " and ", Describe(b.value));
  const auto dtype = [](const Operand& operand) {
    const auto* data = operand.value.As<Data>();
    return data ? data->type.dtype : operand.value.real() ? DType::kF32 : DType::kI32;
  };
  const auto* left = a.value.As<Data>();
  const auto* right = b.value.As<Data>();
  if (left && right && dtype(a) == dtype(b)) {
    const Type::Kind kind =
        spelling == "*" ? std::max(left->type.kind, right->type.kind) : Type::Kind::kScalar;
    return c.Error(c.position, start,
                   kind == Type::Kind::kTile ? "; the product of tiles is tile_mul_add(a, b, c)"
                   : kind == Type::Kind::kMatrix
                       ? "; the left needs as many columns as the right has rows"
                       : ": their shapes differ");
  }
  // Suggest the conversion that loses least.
  const auto width = [&](const Operand& operand) {
    return std::pair(ir::IsFloat(dtype(operand)), ir::Bytes(dtype(operand)));
  };
  const bool second = right != nullptr && (left == nullptr || width(b) <= width(a));
  const Operand& narrow = second ? b : a;
  return c.Error(narrow.position, start, "; convert one side, as in ",
                 ir::Name(dtype(second ? a : b)), "(", narrow.Text(), ")");
}

bool RequireNumeric(Context& c, const Operand& operand, std::string_view spelling) {
  const Value& value = operand.value;
  const auto* data = value.As<Data>();
  if (value.untyped() || (data != nullptr && data->type.kind != Type::Kind::kStruct)) return true;
  std::string advice;
  if (const auto* array = value.As<Array>()) {
    advice = array->rank() == 0
                 ? absl::StrCat("; read its element with ", operand.Text(), "[]")
                 : absl::StrCat("; work on elements in a loop, as in parallel i in 0..n { ... ",
                                operand.Text(), "[i] ... }");
  } else if (data != nullptr) {
    advice = "; work on its fields";
  }
  c.Error(operand.position, "cannot apply ", spelling, " to ", Describe(value), advice);
  return false;
}

// Gives operands that are not all untyped one scalar type, and finds the type of the whole:
// scalars go with any shape.
std::optional<Type> Unify(Context& c, std::vector<Operand>& operands, std::string_view spelling) {
  const Operand* lead = nullptr;
  for (const Operand& operand : operands) {
    const auto* data = operand.value.As<Data>();
    if (data &&
        (lead == nullptr || (lead->value.As<Data>()->type.scalar() && !data->type.scalar()))) {
      lead = &operand;
    }
  }
  const Type type = lead->value.As<Data>()->type;
  for (Operand& operand : operands) {
    const auto* data = operand.value.As<Data>();
    const bool suits =
        data ? data->type == type || data->type == Type::Scalar(type.dtype)
             : ir::IsIn(type.dtype, operand.value.real() ? ir::kFloats : ir::kNumbers);
    if (!suits) {
      Mismatch(c, spelling, *std::min<const Operand*>(lead, &operand),
               *std::max<const Operand*>(lead, &operand));
      return std::nullopt;
    }
    if (!data) operand.value = Convert(c, operand, Type::Scalar(type.dtype), "this");
    if (operand.value.poison()) return std::nullopt;
  }
  return type;
}

Reg PartOf(const Operand& operand, int part) {
  const Regs& parts = operand.value.As<Data>()->parts;
  return parts[parts.size() == 1 ? 0 : part];
}

Value OnTiles(Context& c, Op op, const Type& type, const std::vector<Operand>& operands) {
  if (GivesBool(op)) {
    return c.Error(c.position,
                   "tiles cannot be compared; test the elements in a fn, with tile_map");
  }
  const bool native = op <= Op::kDiv || op == Op::kNeg;
  Regs tiles;
  Regs elements;
  Regs inputs;
  for (const Operand& operand : operands) {
    Reg input = PartOf(operand, 0);
    const bool scalar = operand.value.As<Data>()->type.scalar();
    if (native && scalar) input = c.b().Emit(Op::kTileFill, type.Part(0), {input});
    if (!native && !scalar) {
      tiles.push_back(input);
      input = elements.emplace_back(c.b().NewValue({type.dtype}));
    }
    inputs.push_back(input);
  }
  if (native) return Data{type, {c.Apply(op, inputs)}};
  return MapTiles(c, type, tiles, elements, [&] { return c.Apply(op, inputs); });
}

Value WrongFamily(Context& c, Op op, std::string_view spelling, const Operand& operand) {
  const ir::TypeSet types = ir::Info(op).types;
  const std::string start = absl::StrCat(spelling, " takes ",
                                         types == ir::kFloats    ? "floats"
                                         : types == ir::kNumbers ? "numbers"
                                                                 : "integers",
                                         ", not ", Describe(operand.value));
  if (op == Op::kXor) return c.Error(c.position, start, "; for a power write pow(x, y) or x * x");
  const auto* data = operand.value.As<Data>();
  if (ir::Info(op).form == ir::Form::kCompare && data != nullptr) {
    return c.Error(c.position, start, "; join two comparisons with &&, as in a < b && b < c");
  }
  return c.Error(operand.position, start, "; convert it, as in ",
                 types == ir::kFloats ? "f32(" : "i32(", operand.Text(), ")");
}

Value MatrixProduct(Context& c, const Operand& left, const Operand& right) {
  const Data& a = *left.value.As<Data>();
  const Data& b = *right.value.As<Data>();
  // A vector on the right is a column.
  const bool column = b.type.kind == Type::Kind::kVector;
  const int inner = a.type.columns;
  const int columns = column ? 1 : b.type.columns;
  if (a.type.dtype != b.type.dtype || inner != b.type.size() / columns) {
    return Mismatch(c, "*", left, right);
  }
  Regs parts;
  for (int i = 0; i < a.type.rows * columns; ++i) {
    for (int k = 0; k < inner; ++k) {
      const Reg term =
          c.Apply(Op::kMul, {a.parts[i / columns * inner + k], b.parts[k * columns + i % columns]});
      if (k == 0) parts.push_back(term);
      if (k > 0) parts.back() = c.Apply(Op::kAdd, {parts.back(), term});
    }
  }
  const bool matrix = a.type.kind == b.type.kind;
  return Data{matrix ? Type::Matrix(a.type.dtype, a.type.rows, columns)
                     : Type::Vector(a.type.dtype, static_cast<int>(parts.size())),
              parts};
}

// The count may be of any integer type, and has no say in the type of the result.
Value Shift(Context& c, Op op, std::string_view spelling, const Operand& left,
            const Operand& right) {
  const auto* count = right.value.As<Data>();
  if (count == nullptr || !count->literals.empty() || count->type.kind > Type::Kind::kVector ||
      !ir::IsInteger(count->type.dtype)) {
    return Arithmetic(c, op, {left, right}, spelling);
  }
  if (left.value.untyped() && !left.value.real() && count->type.scalar()) {
    return Defer(c, false, ir::kIntegers, {left}, [=, &c](std::vector<Operand> typed) {
      return Shift(c, op, spelling, typed[0], right);
    });
  }
  Data converted = *count;
  if (const auto* data = left.value.As<Data>()) {
    converted.type.dtype = data->type.dtype;
    for (Reg& part : converted.parts) part = c.b().Cast(data->type.dtype, part);
  }
  return Arithmetic(c, op, {left, right.With(converted)}, spelling);
}

}  // namespace

Value MapTiles(Context& c, const Type& type, const Regs& tiles, const Regs& elements,
               absl::FunctionRef<std::optional<Reg>()> compute) {
  std::optional<Reg> element;
  std::vector<ir::Block> blocks;
  blocks.push_back(c.b().Nest(elements, [&] {
    c.Inside([&] { element = compute(); });
    if (element) c.b().Do(Op::kYield, {*element});
  }));
  if (!element) return {};
  // The device decides which thread computes which element, and how many.
  bool effects = false;
  ir::Walk(blocks[0], [&](const ir::Instruction& instruction) {
    effects = effects || (instruction.op >= Op::kBarrier && instruction.op <= Op::kTileMap);
  });
  if (effects) {
    return c.Error(c.position,
                   "the fn of tile_map sees one element, so it cannot use barriers, subgroups or "
                   "tiles; do that outside it");
  }
  const Reg result = c.b().NewValue(type.Part(0));
  c.b().Append({Op::kTileMap, {result}, tiles, 0, std::move(blocks), c.position});
  return Data{type, {result}};
}

Value Arithmetic(Context& c, Op op, std::vector<Operand> operands, std::string_view spelling) {
  bool literals = true;
  bool untyped = true;
  bool real = ir::Info(op).types == ir::kFloats;
  if (const std::optional<Value> folded = FoldVectors(c, op, operands, spelling)) return *folded;
  SettleVectors(c, operands, real);
  for (const Operand& operand : operands) {
    if (operand.value.poison()) return {};
  }
  for (const Operand& operand : operands) {
    if (!RequireNumeric(c, operand, spelling)) return {};
    const auto* data = operand.value.As<Data>();
    if (data ? !ir::IsIn(data->type.dtype, ir::Info(op).types)
             : operand.value.real() && !ir::IsIn(DType::kF32, ir::Info(op).types)) {
      return WrongFamily(c, op, spelling, operand);
    }
    literals = literals && operand.value.As<Literal>() != nullptr;
    untyped = untyped && data == nullptr;
    real = real || operand.value.real();
  }
  if (literals) {
    if (const std::optional<Value> folded = FoldLiterals(c, op, operands, real)) return *folded;
  }
  if (untyped && !GivesBool(op)) {
    return Defer(c, real, ir::Info(op).types, std::move(operands),
                 [=, &c](std::vector<Operand> typed) {
                   return Arithmetic(c, op, std::move(typed), spelling);
                 });
  }
  if (untyped) {
    const Type type = Type::Scalar(real ? DType::kF32 : DType::kI32);
    operands[0].value = Convert(c, operands[0], type, "this");
    if (operands[0].value.poison()) return {};
  }
  const std::optional<Type> type = Unify(c, operands, spelling);
  if (!type) return {};
  if (type->kind == Type::Kind::kTile) return OnTiles(c, op, *type, operands);
  if (type->kind == Type::Kind::kMatrix && GivesBool(op)) {
    return c.Error(c.position, "matrices cannot be compared; compare their rows, as in m[0]");
  }
  Data result = {GivesBool(op) ? type->With(DType::kBool) : *type, {}};
  for (int i = 0; i < type->size(); ++i) {
    Regs inputs;
    for (const Operand& operand : operands) inputs.push_back(PartOf(operand, i));
    if (spelling.starts_with('>') && GivesBool(op)) std::swap(inputs[0], inputs[1]);
    result.parts.push_back(c.Apply(op, std::move(inputs)));
  }
  return result;
}

Value Binary(Context& c, v1::Operator op, const Operand& left, const Operand& right) {
  const OperatorInfo& info = *std::ranges::find(kOperators, op, &OperatorInfo::source);
  const auto* a_type = left.value.As<Type>();
  const auto* b_type = right.value.As<Type>();
  if (a_type && b_type && (info.op == Op::kEqual || info.op == Op::kNotEqual)) {
    if (!a_type->known() || !b_type->known()) return {};
    return ScalarData(c, c.b().Bool((*a_type == *b_type) == (info.op == Op::kEqual)));
  }
  if (info.op == Op::kShl || info.op == Op::kShr) {
    return Shift(c, info.op, info.spelling, left, right);
  }
  const auto* a = left.value.As<Data>();
  const auto* b = right.value.As<Data>();
  if (info.op == Op::kMul && a != nullptr && b != nullptr) {
    const auto [least, most] = std::minmax(a->type.kind, b->type.kind);
    if (least >= Type::Kind::kVector && most == Type::Kind::kMatrix) {
      std::vector<Operand> factors = {left, right};
      SettleVectors(c, factors);
      if (factors[0].value.poison() || factors[1].value.poison()) return {};
      return MatrixProduct(c, factors[0], factors[1]);
    }
  }
  // Folding does not look at the spelling, so two literals change places here.
  if (info.spelling.starts_with('>') && left.value.As<Literal>() && right.value.As<Literal>()) {
    return Arithmetic(c, info.op, {right, left}, "<");
  }
  return Arithmetic(c, info.op, {left, right}, info.spelling);
}

Value Unary(Context& c, v1::Operator op, const Operand& operand) {
  if (op == v1::OPERATOR_NEGATE) return Arithmetic(c, Op::kNeg, {operand}, "-");
  const auto* data = operand.value.As<Data>();
  const bool boolean = data != nullptr && data->type.dtype == DType::kBool;
  if (op == v1::OPERATOR_BIT_NOT && boolean) {
    return c.Error(c.position, "~ takes integers; negate a bool with !");
  }
  if (op == v1::OPERATOR_NOT && !boolean) {
    ToBool(c, operand, "the operand of !");
    return {};
  }
  return Arithmetic(c, Op::kNot, {operand}, boolean ? "!" : "~");
}

Value Select(Context& c, const Operand& condition, const Operand& a, const Operand& b) {
  const auto* mask = condition.value.As<Data>();
  const bool each = mask != nullptr && mask->type == Type::Vector(DType::kBool, mask->type.columns);
  if (!each && !ToBool(c, condition, "the first argument of select")) return {};
  std::vector<Operand> operands = {a, b};
  SettleVectors(c, operands);
  if (operands[0].value.poison() || operands[1].value.poison()) return {};
  if (a.value.untyped() && b.value.untyped()) {
    const bool real = a.value.real() || b.value.real();
    const std::optional<int64_t> known = c.Known(mask->parts[0]);
    if (!each && known && a.value.real() == b.value.real()) return (*known != 0 ? a : b).value;
    if (!each) {
      return Defer(c, real, ir::kNumbers, operands, [=, &c](std::vector<Operand> typed) {
        return Select(c, condition, typed[0], typed[1]);
      });
    }
    operands[0].value = Convert(c, a, Type::Scalar(real ? DType::kF32 : DType::kI32), "this");
    if (operands[0].value.poison()) return {};
  }
  const auto* first = a.value.As<Data>();
  std::optional<Type> type;
  if (first != nullptr && first->type.kind == Type::Kind::kStruct) {
    if (Convert(c, b, first->type, "the last argument of select")) type = first->type;
  } else if (RequireNumeric(c, a, "select") && RequireNumeric(c, b, "select")) {
    type = Unify(c, operands, "select");
  }
  if (!type) return {};
  if (each && type->scalar()) type = mask->type.With(type->dtype);
  if (type->kind == Type::Kind::kTile || (each && *type != mask->type.With(type->dtype))) {
    return c.Error(c.position, "cannot select a ", Name(*type), " by ", Name(mask->type),
                   "; use if");
  }
  Data result = {*type, {}};
  for (int i = 0; i < type->size(); ++i) {
    result.parts.push_back(c.Apply(
        Op::kSelect, {PartOf(condition, i), PartOf(operands[0], i), PartOf(operands[1], i)}));
  }
  return result;
}

}  // namespace kiln::check
