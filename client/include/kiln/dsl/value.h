// Values, variables and their operators.
#pragma once

#include <concepts>
#include <cstdint>
#include <type_traits>
#include <utility>

#include "kiln/dsl/builder.h"
#include "kiln/dsl/types.h"

namespace kiln::dsl {

template <typename T>
class Value;
template <typename T>
class Var;
template <typename T>
class Ref;

// NOLINTBEGIN(google-explicit-constructor)
namespace internal {

// What an update changes.
template <typename T>
struct Place : Term {
  Place(Var<T>& variable, Where at = Where::current()) : Term{variable.node(), at} {}
  Place(Ref<T>&& element, Where at = Where::current()) : Term{element.node(), at} {}
};

// The left side of `&&` or `||`. C++ converts it before it evaluates the right side.
struct Gate : Operand<bool> {
  template <OperandFor<bool> A>
  Gate(const A& a, Where at = Where::current()) : Operand<bool>(a, at), mark(Here(at)) {}

  Mark mark;
};

// The base of all that holds a T. Its operators are friends, not templates, so that their operands
// may convert.
template <typename T>
class Holder {
  using V = Value<T>;
  using Test = Value<With<T, bool>>;
  using Part = Value<Component<T>>;
  using O = Operand<T>;
  using P = Place<T>;
  static constexpr bool kNumbers = !Bools<T>;
  static constexpr bool kTruth = std::same_as<T, bool>;

 public:
  using Held = T;

  Node node() const { return node_; }

  // clang-format off
  Part x(Where at = Where::current()) const requires Vector<T> { return Part(At({0, at})); }
  Part y(Where at = Where::current()) const requires Vector<T> { return Part(At({1, at})); }
  Part z(Where at = Where::current()) const requires Vector<T> { return Part(At({2, at})); }
  Part w(Where at = Where::current()) const requires Vector<T> { return Part(At({3, at})); }
  Part operator[](Integer position) const requires Vector<T> { return Part(At(position)); }

  friend V operator+(O a, O b) requires kNumbers { return V(Binary("+", a, b)); }
  friend V operator-(O a, O b) requires kNumbers { return V(Binary("-", a, b)); }
  friend V operator*(O a, O b) requires kNumbers { return V(Binary("*", a, b)); }
  friend V operator/(O a, O b) requires kNumbers { return V(Binary("/", a, b)); }
  friend V operator%(O a, O b) requires kNumbers { return V(Binary("%", a, b)); }
  friend V operator&(O a, O b) requires Bits<T> { return V(Binary("&", a, b)); }
  friend V operator|(O a, O b) requires Bits<T> { return V(Binary("|", a, b)); }
  friend V operator^(O a, O b) requires Bits<T> { return V(Binary("^", a, b)); }
  friend V operator<<(O a, Integer b) requires Integers<T> { return V(Binary("<<", a, b)); }
  friend V operator>>(O a, Integer b) requires Integers<T> { return V(Binary(">>", a, b)); }
  friend V operator-(O a) requires kNumbers { return V(Unary("-", a)); }
  friend V operator~(O a) requires Integers<T> { return V(Unary("~", a)); }
  friend V operator!(O a) requires Bools<T> { return V(Unary("!", a)); }
  friend V operator&&(Gate a, O b) requires kTruth { return V(Logical("&&", a, a.mark, b)); }
  friend V operator||(Gate a, O b) requires kTruth { return V(Logical("||", a, a.mark, b)); }

  friend Test operator==(O a, O b) { return Test(Binary("==", a, b)); }
  friend Test operator!=(O a, O b) { return Test(Binary("!=", a, b)); }
  friend Test operator<(O a, O b) requires kNumbers { return Test(Binary("<", a, b)); }
  friend Test operator<=(O a, O b) requires kNumbers { return Test(Binary("<=", a, b)); }
  friend Test operator>(O a, O b) requires kNumbers { return Test(Binary(">", a, b)); }
  friend Test operator>=(O a, O b) requires kNumbers { return Test(Binary(">=", a, b)); }

  friend void operator+=(P a, O b) requires kNumbers { Assign(a, "+", b); }
  friend void operator-=(P a, O b) requires kNumbers { Assign(a, "-", b); }
  friend void operator*=(P a, O b) requires kNumbers { Assign(a, "*", b); }
  friend void operator/=(P a, O b) requires kNumbers { Assign(a, "/", b); }
  friend void operator%=(P a, O b) requires kNumbers { Assign(a, "%", b); }
  friend void operator&=(P a, O b) requires Bits<T> { Assign(a, "&", b); }
  friend void operator|=(P a, O b) requires Bits<T> { Assign(a, "|", b); }
  friend void operator^=(P a, O b) requires Bits<T> { Assign(a, "^", b); }
  friend void operator<<=(P a, Integer b) requires Integers<T> { Assign(a, "<<", b); }
  friend void operator>>=(P a, Integer b) requires Integers<T> { Assign(a, ">>", b); }
  friend void operator++(P a) requires kNumbers { Assign(a, "+", O(1, a.where)); }
  friend void operator--(P a) requires kNumbers { Assign(a, "-", O(1, a.where)); }
  friend void operator++(P a, int /*postfix*/) requires kNumbers { Assign(a, "+", O(1, a.where)); }
  friend void operator--(P a, int /*postfix*/) requires kNumbers { Assign(a, "-", O(1, a.where)); }
  // clang-format on

 protected:
  explicit Holder(Node node) : node_(node) {}

  Node At(Integer position) const { return ComponentAt({node_, position.where}, position); }

 private:
  Node node_;
};

}  // namespace internal

// A T that the kernel computes, once, at the point where the C++ made it. It cannot change.
template <typename T>
class Value : public internal::Holder<T> {
 public:
  template <internal::OperandFor<T> A>
  Value(const A& a, internal::Where at = internal::Where::current())
      : internal::Holder<T>(internal::Operand<T>(a, at).node) {}
  explicit Value(internal::Node node) : internal::Holder<T>(node) {}
  Value(const Value&) = default;
  // What must change is a `Var`.
  void operator=(const Value&) = delete;

  internal::Term term(internal::Where at) const { return {this->node(), at}; }
};

// The type of extents, counters and ids.
using Index = Value<int64_t>;

// An element of a writable array, or a component of a `Var`. It can be assigned where it is
// written, as in `y[i] = v`. Once it has a name it is only the value that it had.
template <typename T>
class Ref : public Value<T> {
 public:
  explicit Ref(internal::Node load) : Value<T>(load) {}
  Ref(const Ref&) = default;

  void operator=(internal::Operand<T> value) && {
    internal::Assign({this->node(), value.where}, "", value);
  }
  void operator=(const Ref&) & = delete;
};

// A mutable cell, which starts as zero unless given a value. A copy is a new cell.
template <typename T>
class Var : public internal::Holder<T> {
 public:
  Var(internal::Where at = internal::Where::current()) : Var(internal::Term{{}, at}) {}
  template <internal::OperandFor<T> A>
  Var(const A& a, internal::Where at = internal::Where::current())
      : Var(internal::Operand<T>(a, at)) {}
  Var(const Var& other, internal::Where at = internal::Where::current()) : Var(other.term(at)) {}

  void operator=(internal::Operand<T> value) & {
    internal::Assign({this->node(), value.where}, "", value);
  }
  // Takes the place of the implicit one, so that `a = b` too converts its operand.
  void operator=(const Var&) && = delete;

  using internal::Holder<T>::operator[];
  Ref<internal::Component<T>> operator[](internal::Integer position)
    requires internal::Vector<T>
  {
    return Ref<internal::Component<T>>(this->At(position));
  }

  internal::Term term(internal::Where at) const { return {internal::Read({this->node(), at}), at}; }

 private:
  explicit Var(const internal::Term& initial)
      : internal::Holder<T>(internal::DeclareVariable(internal::Traits<T>::kType, initial)) {}
};
// NOLINTEND(google-explicit-constructor)

template <internal::Quantity A>
Value(const A&) -> Value<internal::Held<A>>;
template <internal::Quantity A>
Var(const A&) -> Var<internal::Held<A>>;

// `min=` and `max=`, on a variable or an element. Like `+=`, they are safe from many iterations.
template <typename P, typename T = std::remove_cvref_t<P>::Held>
  requires std::convertible_to<P, internal::Place<T>>
void UpdateMin(P&& place, std::type_identity_t<internal::Operand<T>> value) {
  internal::Assign(internal::Place<T>(std::forward<P>(place), value.where), "min", value);
}
template <typename P, typename T = std::remove_cvref_t<P>::Held>
  requires std::convertible_to<P, internal::Place<T>>
void UpdateMax(P&& place, std::type_identity_t<internal::Operand<T>> value) {
  internal::Assign(internal::Place<T>(std::forward<P>(place), value.where), "max", value);
}

}  // namespace kiln::dsl
