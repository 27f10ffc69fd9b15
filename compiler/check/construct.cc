#include <algorithm>

#include "compiler/check/limits.h"
#include "compiler/check/lower.h"

namespace kiln::check {
namespace {

// Every part of the operand, converted to `dtype`.
std::optional<Data> CastParts(Context& c, const Operand& operand, DType dtype) {
  const Value& value = operand.value;
  if (const auto* literal = value.As<Literal>()) {
    const DType exact = literal->integer < 0 ? DType::kI64 : DType::kU64;
    const ir::Scalar scalar =
        literal->real ? ir::Scalar::FromDouble(DType::kF64, literal->number)
                      : ir::Scalar::FromBits(exact, static_cast<uint64_t>(literal->integer));
    return ScalarData(c, c.b().Constant(scalar.Cast(dtype)));
  }
  if (const auto* data = value.As<Data>(); data != nullptr && !data->literals.empty()) {
    Data result = {data->type.With(dtype)};
    for (const Literal& literal : data->literals) {
      result.parts.push_back(CastParts(c, operand.With(literal), dtype)->parts[0]);
    }
    return result;
  }
  const std::string what = absl::StrCat("what is converted to ", ir::Name(dtype));
  const bool takes_type =
      value.untyped() && (value.real() ? ir::IsFloat(dtype) : ir::IsInteger(dtype));
  std::optional<Data> data =
      takes_type ? Convert(c, operand, Type::Scalar(dtype), what) : Typed(c, operand, what);
  if (!data) return std::nullopt;
  if (data->type.kind == Type::Kind::kStruct ||
      (data->type.kind > Type::Kind::kVector && dtype == DType::kBool)) {
    c.Error(operand.position, "cannot convert ", Name(data->type), " to ", ir::Name(dtype),
            "; convert its parts one by one");
    return std::nullopt;
  }
  c.Spend(data->type.size());
  for (Reg& part : data->parts) part = c.b().Cast(dtype, part);
  data->type.dtype = dtype;
  return data;
}

// The scalars of the operands, one after another.
std::optional<Regs> Concatenate(Context& c, const std::vector<Operand>& operands, DType dtype) {
  Regs parts;
  for (const Operand& operand : operands) {
    const auto* given = operand.value.As<Data>();
    const bool vector = given != nullptr && given->type.kind == Type::Kind::kVector;
    const std::optional<Data> data =
        Convert(c, operand, vector ? given->type.With(dtype) : Type::Scalar(dtype), "a component");
    if (!data) return std::nullopt;
    parts.insert(parts.end(), data->parts.begin(), data->parts.end());
  }
  return parts;
}

std::vector<Operand> Unnamed(Context& c, const Arguments& arguments) {
  std::vector<Operand> operands;
  for (const v1::Argument& argument : arguments) {
    operands.push_back(Evaluate(c, argument.value()));
    if (argument.name().empty()) continue;
    operands.back().value = c.Error(operands.back().position, "only a struct's fields have names; ",
                                    "remove `", argument.name(), " =`");
  }
  return operands;
}

Value ConstructStruct(Context& c, const Type& type, const Arguments& arguments) {
  const std::vector<StructType::Field>& fields = type.structure->fields;
  Data data = Zeros(c, type);
  std::vector<bool> given(fields.size());
  bool valid = true;
  for (int i = 0; i < arguments.size(); ++i) {
    const Operand operand = Evaluate(c, arguments[i].value());
    const std::string& name = arguments[i].name();
    const size_t at =
        name.empty() ? i
                     : std::ranges::find(fields, name, &StructType::Field::name) - fields.begin();
    if (at >= fields.size()) {
      return c.Error(operand.position, Name(type), " has ",
                     name.empty() ? "only " + Count(fields.size(), "field") : "no field " + name);
    }
    if (given[at]) return c.Error(operand.position, fields[at].name, " is given twice");
    given[at] = true;
    const auto field = Convert(c, operand, fields[at].type, "the field " + fields[at].name);
    if (field) std::ranges::copy(field->parts, data.parts.begin() + fields[at].offset);
    valid = valid && field;
  }
  const auto missing = std::ranges::find(given, false);
  if (!arguments.empty() && missing != given.end()) {
    return c.Error(c.position, Name(type), " needs a value for ",
                   fields[missing - given.begin()].name, " too");
  }
  return valid ? data : Value();
}

}  // namespace

Value Construct(Context& c, const Type& type, const Arguments& arguments) {
  if (type.kind == Type::Kind::kStruct) return ConstructStruct(c, type, arguments);
  if (!type.known()) {
    for (const v1::Argument& argument : arguments) Evaluate(c, argument.value());
    return {};
  }
  const std::vector<Operand> operands = Unnamed(c, arguments);
  if (operands.empty()) return Zeros(c, type);
  if (operands.size() == 1) {
    const std::optional<Data> data = CastParts(c, operands[0], type.dtype);
    if (!data || type.scalar() || data->type == type) return data;
    if (!data->type.scalar()) {
      return c.Error(operands[0].position, "cannot convert ", Describe(operands[0].value), " to ",
                     Name(type), ": their shapes differ");
    }
    if (type.kind != Type::Kind::kTile) return Data{type, Regs(type.size(), data->parts[0])};
    if (c.launch == nullptr || !c.launch->workgroup) return Zeros(c, type);
    return Data{type, {c.b().Emit(Op::kTileFill, type.Part(0), data->parts)}};
  }
  if (type.scalar() || type.kind == Type::Kind::kTile) {
    return c.Error(c.position, Name(type), "(...) takes one value, but has ", operands.size());
  }
  const std::optional<Regs> parts = Concatenate(c, operands, type.dtype);
  if (!parts) return {};
  if (parts->size() == type.size()) return Data{type, *parts};
  return c.Error(c.position, Name(type), " has ", Count(type.size(), "component"), ", but ",
                 parts->size(), " are given");
}

// Its parts serve only where no place gives it a type, and then `Typed` checks that they fit.
Value LiteralVector(Context& c, std::vector<Literal> literals) {
  const DType dtype = std::ranges::any_of(literals, &Literal::real) ? DType::kF32 : DType::kI32;
  Data data = {Type::Vector(dtype, static_cast<int>(literals.size())), {}, std::move(literals)};
  data.parts = CastParts(c, {data}, dtype)->parts;
  return data;
}

Value ConstructVector(Context& c, const Arguments& arguments) {
  const std::vector<Operand> operands = Unnamed(c, arguments);
  std::optional<DType> dtype;
  std::vector<Literal> literals;
  bool real = false;
  bool deferred = false;
  for (const Operand& operand : operands) {
    if (operand.value.poison()) return {};
    const auto* data = operand.value.As<Data>();
    if (const auto* literal = operand.value.As<Literal>()) {
      literals.push_back(*literal);
    } else if (data == nullptr) {
      deferred = true;
    } else if (!data->literals.empty()) {
      literals.insert(literals.end(), data->literals.begin(), data->literals.end());
    } else if (!dtype) {
      dtype = data->type.dtype;
    }
    real = real || (data ? data->real() : operand.value.real());
  }
  if (!dtype && !deferred && !literals.empty() && literals.size() <= kMaxVectorSize) {
    return LiteralVector(c, std::move(literals));
  }
  if (!dtype) dtype = real ? DType::kF32 : DType::kI32;
  const std::optional<Regs> parts = Concatenate(c, operands, *dtype);
  if (!parts) return {};
  if (parts->empty() || parts->size() > kMaxVectorSize) {
    return c.Error(c.position, "a vec has 1 to ", kMaxVectorSize, " components, but ",
                   parts->size(), " are given");
  }
  return Data{Type::Vector(*dtype, static_cast<int>(parts->size())), *parts};
}

}  // namespace kiln::check
