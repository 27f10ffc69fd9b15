// What an expression stands for while it is lowered. The core IR has only scalars, so everything
// larger is taken apart here, at compile time.
#pragma once

#include <cstdint>
#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <utility>
#include <variant>
#include <vector>

#include "compiler/ir/ir.h"

namespace kiln::check {

using ir::DType;
using ir::Op;
using ir::Position;
// A value of the core IR.
using Reg = ir::Value;
using Regs = std::vector<Reg>;
// Holds every value of every integer type.
using Wide = __int128_t;

struct Origin;
struct StructType;

// The type of a value, or of an array's elements.
struct Type {
  // kUnknown is a generic type that is still open, or one with an error in it. It suits any use.
  enum class Kind : uint8_t { kUnknown, kScalar, kVector, kMatrix, kTile, kStruct };
  Kind kind = Kind::kUnknown;
  DType dtype = DType::kF32;
  // A vector is one row.
  int rows = 1;
  int columns = 1;
  ir::Tile::Use use = ir::Tile::Use::kNone;
  const StructType* structure = nullptr;

  static Type Scalar(DType dtype) { return {Kind::kScalar, dtype}; }
  static Type Vector(DType dtype, int size) { return {Kind::kVector, dtype, 1, size}; }
  static Type Matrix(DType dtype, int rows, int columns) {
    return {Kind::kMatrix, dtype, rows, columns};
  }
  bool known() const { return kind != Kind::kUnknown; }
  bool scalar() const { return kind == Kind::kScalar; }
  Type With(DType other) const { return {kind, other, rows, columns, use}; }
  // How many values of the core IR make one of this type, and the type of each.
  int size() const;
  ir::Type Part(int part) const;
  // The axes that an array of this type has after those that its shape names.
  std::vector<int> Trailing() const;

  friend bool operator==(const Type&, const Type&) = default;
};

struct StructType {
  struct Field {
    std::string name;
    Type type;
    // Its first part.
    int offset = 0;
  };
  std::string name;
  std::vector<Field> fields;
  std::vector<DType> parts;
};

// The result of a call that has none.
struct Nothing {};

// A number that has no type yet.
struct Literal {
  bool real = false;
  Wide integer = 0;
  double number = 0;
  // It came from `~`, so it stands for its bits and suits an unsigned type though it is negative.
  bool pattern = false;
  // It came from a division of integers that left a remainder.
  bool truncated = false;

  static Literal Integer(Wide value) { return {.integer = value}; }
  static Literal Real(double value) { return {.real = true, .number = value}; }
  double AsDouble() const { return real ? number : static_cast<double>(integer); }
};

// A run-time scalar that has no type yet, such as `select(c, 1, 0)`. Its code is written when its
// place gives it one, so it never outlives its statement.
struct Deferred {
  bool real = false;
  std::function<std::optional<Reg>(DType)> make;
};

// A typed value: a scalar or tile is one part, and anything else its scalars in row-major order.
struct Data {
  Type type;
  Regs parts;
  // For a vector that is written with only literals: those, so that its place can give it another
  // scalar type.
  std::vector<Literal> literals;

  // It is such a vector, and only floats can hold it.
  bool real() const { return !literals.empty() && ir::IsFloat(type.dtype); }
};

// A list of constants, or one of its rows. It belongs to no function.
struct Table {
  struct Contents {
    // Unknown while the elements are literals. Vectors of literals have both a type and `literals`.
    Type element;
    bool real = false;
    std::vector<Literal> literals;
    std::vector<ir::Scalar> scalars;
  };
  std::shared_ptr<const Contents> contents;
  std::vector<int64_t> shape;
  // In elements.
  int64_t start = 0;
};

// The axes that a name such as `..s` stands for.
struct Pack {
  Regs extents;
  Reg product = 0;
};

// A view of a buffer, in the plan.
struct Strided {
  struct Axis {
    Reg extent = 0;
    Reg stride = 0;

    friend bool operator==(const Axis&, const Axis&) = default;
  };
  Reg buffer = 0;
  Reg offset = 0;
  std::vector<Axis> axes;
  // How many axes each subscript stands for.
  std::vector<int> groups;
  // For a temporary that is swapped: the variable that holds its buffer.
  std::optional<Reg> cell;
};

struct Access {
  Regs subscripts;
  Reg guard = 0;
};

// A view of a kGlobal, kShared, kLocal or kTable, as a map from its subscripts to the root's.
struct Mapped {
  struct Step {
    std::function<void(Access&)> apply;
    std::shared_ptr<const Step> next;
    int depth = 1;
  };
  // The axes that one subscript stands for. Asking for their extents may give the launch more
  // parameters, so it waits until they are needed.
  struct Group {
    int count = 1;
    std::function<Regs()> extents;
  };
  Reg root = 0;
  Regs root_extents;
  Reg guard = 0;
  std::shared_ptr<const Step> steps;
  // For each subscript, the root's subscript that grows with it one for one, or -1.
  std::vector<int> along;
  // One for each subscript, or none if there are no packs.
  std::vector<Group> groups;
  // For a kGlobal: its position in Kernel::arrays.
  int parameter = -1;
};

struct Array {
  std::string name;
  Type element;
  // One for each subscript, and then the element's trailing axes.
  Regs extents;
  std::variant<Strided, Mapped> layout;
  bool writable = false;
  // The argument or temporary that it is a view of, if any, and whether it is all of that as it is.
  Origin* origin = nullptr;
  bool whole = true;

  // How many subscripts select an element.
  int rank() const { return static_cast<int>(extents.size() - element.Trailing().size()); }
  const Strided* strided() const { return std::get_if<Strided>(&layout); }
  const Mapped* mapped() const { return std::get_if<Mapped>(&layout); }
};

// A variable, an array's element or a part of either: what can be assigned.
struct Place {
  Type type;
  // Null for a variable.
  std::shared_ptr<const Array> array;
  // For each part: its cell, its offset in the buffer, or its subscripts in the root.
  std::vector<Regs> slots;
  Reg guard = 0;
  // After a run-time subscript on a vector, `slots` holds every candidate, and this picks one.
  std::optional<Reg> choice;
};

template <typename T, typename Variant>
inline constexpr bool kIsAlternative = false;
template <typename T, typename... Alternatives>
inline constexpr bool kIsAlternative<T, std::variant<Alternatives...>> =
    (std::is_same_v<T, Alternatives> || ...);

// Immutable and cheap to copy. The default is poison: the value of an expression whose error has
// been reported, or that depends on an open generic. Whatever uses poison gives poison, silently.
class Value {
 public:
  using Variant =
      std::variant<Nothing, Literal, Deferred, Data, Type, std::string, Table, Pack, Place, Array>;
  Value() = default;
  // NOLINTBEGIN(google-explicit-constructor): each alternative is a value.
  template <typename T>
    requires kIsAlternative<T, Variant>
  Value(T value) : held_(Hold(Variant(std::in_place_type<T>, std::move(value)))) {}
  template <typename T>
  Value(std::optional<T> value) : Value(value ? Value(*std::move(value)) : Value()) {}
  // NOLINTEND(google-explicit-constructor)

  bool poison() const { return held_ == nullptr; }
  template <typename T>
  const T* As() const {
    return std::get_if<T>(held_.get());
  }
  bool untyped() const { return As<Literal>() != nullptr || As<Deferred>() != nullptr; }
  // It is untyped, and only a float can hold it.
  bool real() const;

 private:
  static std::shared_ptr<const Variant> Hold(Variant value);

  std::shared_ptr<const Variant> held_;
};

// For messages: `vec<f32, 3>`, `-3`, and "f32", "the number 0.5" or "an array".
std::string Name(const Type& type);
std::string Spell(const Literal& literal);
std::string Describe(const Value& value);
// "1 axis", "2 axes"
std::string Count(int64_t count, std::string_view one, std::string_view many = "");

}  // namespace kiln::check
