#include "compiler/check/value.h"

#include <array>

#include "absl/strings/str_cat.h"

namespace kiln::check {

int Type::size() const {
  if (kind == Kind::kStruct) return static_cast<int>(structure->parts.size());
  return kind == Kind::kTile ? 1 : rows * columns;
}

ir::Type Type::Part(int part) const {
  if (kind == Kind::kStruct) return {structure->parts[part]};
  if (kind != Kind::kTile) return {dtype};
  return {.dtype = dtype,
          .kind = ir::Type::Kind::kTile,
          .tile = {use, static_cast<uint16_t>(rows), static_cast<uint16_t>(columns)}};
}

std::vector<int> Type::Trailing() const {
  if (kind == Kind::kMatrix) return {rows, columns};
  if (kind == Kind::kVector || kind == Kind::kStruct) return {size()};
  return {};
}

std::shared_ptr<const Value::Variant> Value::Hold(Variant value) {
  return std::make_shared<const Variant>(std::move(value));
}

bool Value::real() const {
  if (const auto* literal = As<Literal>()) return literal->real;
  const auto* deferred = As<Deferred>();
  return deferred != nullptr && deferred->real;
}

std::string Name(const Type& type) {
  constexpr std::array<std::string_view, 4> kGrids = {"mat", "tile_a", "tile_b", "tile_c"};
  switch (type.kind) {
    case Type::Kind::kUnknown:
      return "T";
    case Type::Kind::kScalar:
      return std::string(ir::Name(type.dtype));
    case Type::Kind::kVector:
      return absl::StrCat("vec<", ir::Name(type.dtype), ", ", type.columns, ">");
    case Type::Kind::kStruct:
      return type.structure->name;
    default:
      return absl::StrCat(kGrids[static_cast<int>(type.use)], "<", ir::Name(type.dtype), ", ",
                          type.rows, ", ", type.columns, ">");
  }
}

std::string Spell(const Literal& literal) {
  if (!literal.real) {
    const bool negative = literal.integer < 0;
    return absl::StrCat(negative ? "-" : "",
                        static_cast<uint64_t>(negative ? -literal.integer : literal.integer));
  }
  const std::string text = ir::Scalar::FromDouble(DType::kF64, literal.number).ToString();
  return text.find_first_of(".en") == std::string::npos ? text + ".0" : text;
}

std::string Describe(const Value& value) {
  if (const auto* data = value.As<Data>()) return Name(data->type);
  if (const auto* place = value.As<Place>()) return Name(place->type);
  if (const auto* literal = value.As<Literal>()) return "the number " + Spell(*literal);
  if (const auto* type = value.As<Type>()) return "the type " + Name(*type);
  if (value.As<Deferred>()) return value.real() ? "a float" : "an integer";
  if (value.As<Array>()) return "an array";
  if (value.As<Table>()) return "a table";
  if (value.As<std::string>()) return "a string";
  return "a call that returns nothing";
}

std::string Count(int64_t count, std::string_view one, std::string_view many) {
  if (count == 1) return absl::StrCat("1 ", one);
  return many.empty() ? absl::StrCat(count, " ", one, "s") : absl::StrCat(count, " ", many);
}

}  // namespace kiln::check
