#include <cmath>
#include <limits>

#include "compiler/check/lower.h"

namespace kiln::check {
namespace {

Wide WideOf(ir::Scalar value) {
  return ir::IsSigned(value.dtype()) ? Wide{value.AsInt()} : Wide{value.bits()};
}

// How to get from the operand to a value of the type.
std::string Remedy(const Operand& operand, const Type& type) {
  const std::string text = operand.Text();
  const auto* data = operand.value.As<Data>();
  if (const auto* array = operand.value.As<Array>()) {
    if (operand.expression != 0 && operand.unit->expression(operand.expression).has_index()) {
      return absl::StrCat("; give ", array->name, " one index for each axis, as in ", array->name,
                          "[r, c]");
    }
    return absl::StrCat("; take one element, as in ", text, array->rank() == 0 ? "[]" : "[i]");
  }
  if (operand.value.As<Table>() && type.kind == Type::Kind::kVector) {
    return absl::StrCat("; build one with ", Name(type), "(...)");
  }
  if (operand.value.As<std::string>()) return "; strings are only for print and assert";
  if (type == Type::Scalar(DType::kBool) && operand.value.untyped()) return "; write true or false";
  if (type.kind == Type::Kind::kStruct)
    return absl::StrCat("; build one with ", Name(type), "(...)");
  if (data != nullptr && type.scalar() && data->type.kind == Type::Kind::kVector) {
    return type.dtype == DType::kBool && data->type.dtype == DType::kBool
               ? "; reduce it with any(...) or all(...)"
               : absl::StrCat("; take one component, as in ", text, ".x");
  }
  if (data != nullptr && data->type.scalar() && type == Type::Scalar(DType::kBool)) {
    return absl::StrCat("; compare it, as in ", text, " != 0");
  }
  const bool castable = data != nullptr && data->type.kind != Type::Kind::kStruct &&
                        (data->type.scalar() || data->type.With(type.dtype) == type);
  if (!castable && !operand.value.untyped()) return "";
  return absl::StrCat("; convert it, as in ", Name(type), "(", text, ")");
}

}  // namespace

Data ScalarData(Context& c, Reg value) { return {Type::Scalar(c.b().dtype(value)), {value}}; }

Data Zeros(Context& c, const Type& type) {
  Data data = {type, {}};
  c.Spend(type.size());
  for (int i = 0; i < type.size(); ++i) data.parts.push_back(c.b().Int(type.Part(i).dtype, 0));
  if (type.kind == Type::Kind::kTile) {
    if (c.launch == nullptr || !c.launch->workgroup) {
      c.Error(c.position, "tiles exist only in a kernel with groups(...) threads(...)");
    }
    data.parts = {c.b().Emit(Op::kTileFill, type.Part(0), data.parts)};
  }
  return data;
}

std::optional<ir::Scalar> Fit(Context& c, const Literal& literal, DType dtype, Position position) {
  if (ir::IsFloat(dtype)) {
    const ir::Scalar value = ir::Scalar::FromDouble(dtype, literal.AsDouble());
    if (std::isinf(value.AsDouble()) && !std::isinf(literal.AsDouble())) {
      c.Error(position, Spell(literal), " does not fit ", ir::Name(dtype),
              "; use a wider type, or INFINITY");
      return std::nullopt;
    }
    if (literal.truncated) {
      c.Report(lang::Diagnostic::Severity::kWarning, position,
               absl::StrCat("this divides integers, which gives ", Spell(literal),
                            "; for a fraction write one side as a float, as in 1.0 / 2"));
    }
    return value;
  }
  if (literal.real || dtype == DType::kBool) {
    c.Error(position, Spell(literal), " is not a value of ", ir::Name(dtype),
            dtype == DType::kBool ? "; write true or false" : "; use a float type");
    return std::nullopt;
  }
  const ir::Scalar lowest = ir::Scalar::Lowest(dtype);
  const ir::Scalar highest = ir::Scalar::Highest(dtype);
  const Wide low = literal.pattern ? -1 - WideOf(highest) : WideOf(lowest);
  if (literal.integer < low || literal.integer > WideOf(highest)) {
    // With nothing to say otherwise a literal is i32, and only a cast can widen it.
    const std::string wider =
        dtype != DType::kI32
            ? ""
            : absl::StrCat(", as in ",
                           literal.integer > std::numeric_limits<int64_t>::max() ? "u64(" : "i64(",
                           Spell(literal), ")");
    c.Error(position, Spell(literal), " does not fit ", ir::Name(dtype), ", which holds ",
            lowest.ToString(), " to ", highest.ToString(), "; use a wider type", wider,
            ", or write ", ir::Name(dtype), "(", Spell(literal), ") to wrap it");
    return std::nullopt;
  }
  return ir::Scalar::FromBits(dtype, static_cast<uint64_t>(literal.integer));
}

Value Retype(Context& c, const Operand& operand, DType dtype) {
  const auto* data = operand.value.As<Data>();
  if (data == nullptr || data->literals.empty() ||
      !ir::IsIn(dtype, data->real() ? ir::kFloats : ir::kNumbers)) {
    return operand.value;
  }
  Data result = {data->type.With(dtype)};
  for (const Literal& literal : data->literals) {
    const std::optional<ir::Scalar> scalar = Fit(c, literal, dtype, operand.position);
    if (!scalar) return {};
    result.parts.push_back(c.b().Constant(*scalar));
  }
  return result;
}

std::optional<Data> Convert(Context& c, const Operand& operand, const Type& type,
                            std::string_view what) {
  const Value value = type.known() ? Retype(c, operand, type.dtype) : Value();
  if (value.poison()) return std::nullopt;
  if (const auto* data = value.As<Data>(); data != nullptr && data->type == type) return *data;
  const bool numeric = type.kind <= Type::Kind::kMatrix &&
                       ir::IsIn(type.dtype, value.real() ? ir::kFloats : ir::kNumbers);
  if (!value.untyped() || !numeric) {
    c.Error(operand.position, what, " must be ", Name(type), ", but this is ", Describe(value),
            Remedy(operand, type));
    return std::nullopt;
  }
  std::optional<Reg> part;
  if (const auto* deferred = value.As<Deferred>()) {
    const Override at(c.position, operand.position);
    part = deferred->make(type.dtype);
  } else if (const auto scalar = Fit(c, *value.As<Literal>(), type.dtype, operand.position)) {
    part = c.b().Constant(*scalar);
  }
  if (!part) return std::nullopt;
  return Data{type, Regs(type.size(), *part)};
}

std::optional<Data> Typed(Context& c, const Operand& operand, std::string_view what) {
  const Value& value = operand.value;
  if (const auto* data = value.As<Data>()) return Convert(c, operand, data->type, what);
  if (value.untyped()) {
    return Convert(c, operand, Type::Scalar(value.real() ? DType::kF32 : DType::kI32), what);
  }
  if (!value.poison()) {
    c.Error(operand.position, what, " must be a value, but this is ", Describe(value),
            Remedy(operand, Type::Scalar(DType::kF32)));
  }
  return std::nullopt;
}

std::optional<Reg> ToBool(Context& c, const Operand& operand, std::string_view what) {
  const std::optional<Data> data = Convert(c, operand, Type::Scalar(DType::kBool), what);
  return data ? std::optional(data->parts[0]) : std::nullopt;
}

std::optional<Reg> ToIndex(Context& c, const Operand& operand, std::string_view what) {
  const Type index = Type::Scalar(DType::kIndex);
  const auto* data = operand.value.As<Data>();
  if (data != nullptr && data->type.scalar() && ir::IsInteger(data->type.dtype)) {
    return c.b().Cast(DType::kIndex, data->parts[0]);
  }
  if (operand.value.untyped() && !operand.value.real()) {
    const std::optional<Data> converted = Convert(c, operand, index, what);
    return converted ? std::optional(converted->parts[0]) : std::nullopt;
  }
  if (!operand.value.poison()) {
    c.Error(operand.position, what, " must be an integer, but this is ", Describe(operand.value),
            Remedy(operand, index));
  }
  return std::nullopt;
}

std::optional<int64_t> ToConstant(Context& c, const Operand& operand, std::string_view what,
                                  int64_t low, int64_t high) {
  const std::optional<Reg> value = ToIndex(c, operand, what);
  if (!value) return std::nullopt;
  const std::optional<int64_t> known = c.Known(*value);
  if (known && *known >= low && *known <= high) return known;
  if (known) {
    c.Error(operand.position, what, " must be from ", low, " to ", high, ", but is ", *known);
  } else if (!c.lone_fn) {
    c.Error(operand.position, what, " must be known at compile time, but ", operand.Text(),
            " is not; use a number, a const, or a generic such as <const N = 16>");
  }
  return std::nullopt;
}

std::optional<Array> ToArray(Context& c, const Operand& operand, std::string_view what) {
  if (const auto* array = operand.value.As<Array>()) return *array;
  if (const auto* table = operand.value.As<Table>()) {
    std::optional<Array> array = TableArray(c, *table, {});
    if (array) array->name = operand.Text();
    return array;
  }
  if (!operand.value.poison()) {
    c.Error(operand.position, what, " must be an array, but this is ", Describe(operand.value));
  }
  return std::nullopt;
}

}  // namespace kiln::check
