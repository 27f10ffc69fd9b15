// What a traced value can hold, and what converts to an operand.
#pragma once

#include <concepts>
#include <cstdint>
#include <type_traits>

#include "kiln/dsl/builder.h"
#include "kiln/dtype.h"

namespace kiln::dsl {

// For `Value` and `Var`: N components.
template <Element T, int N>
struct Vec {};

namespace internal {

template <Type::Kind Use, Element T, int Rows, int Columns>
struct Tile {};

template <typename T>
struct Traits {
  using Component = T;
  template <typename U>
  using With = U;
  static constexpr Type kType = {DtypeOf<T>()};
};

template <typename T, int N>
struct Traits<Vec<T, N>> {
  using Component = T;
  template <typename U>
  using With = Vec<U, N>;
  static constexpr Type kType = {DtypeOf<T>(), Type::Kind::kVector, N};
};

template <Type::Kind Use, typename T, int Rows, int Columns>
struct Traits<Tile<Use, T, Rows, Columns>> {
  using Component = T;
  template <typename U>
  using With = Tile<Use, U, Rows, Columns>;
  static constexpr Type kType = {DtypeOf<T>(), Use, Rows, Columns};
};

template <typename T>
using Component = Traits<T>::Component;
// T with components of type U.
template <typename T, typename U>
using With = Traits<T>::template With<U>;

template <typename T>
concept Vector = (Traits<T>::kType.kind == Type::Kind::kVector);
template <typename T>
concept AnyTile = (Traits<T>::kType.kind > Type::Kind::kVector);
// These four look at the components.
template <typename T>
concept Bools = std::same_as<Component<T>, bool>;
template <typename T>
concept Bits = std::integral<Component<T>>;
template <typename T>
concept Integers = Bits<T> && !Bools<T>;
template <typename T>
concept Floats = !Bits<T>;

// A `Value`, a `Var` or an element.
template <typename A>
concept Traced = requires { typename A::Held; };
// A number that is known while tracing.
template <typename A>
concept Plain = std::is_arithmetic_v<A> && Element<A>;
template <typename A>
concept Quantity = Traced<A> || Plain<A>;

template <typename A>
struct HeldBy {
  using type = A;
};
template <Traced A>
struct HeldBy<A> {
  using type = A::Held;
};
template <typename A>
using Held = HeldBy<A>::type;

// A plain number takes the type of its place, but a fraction is no integer and a number no bool.
template <typename A, typename T>
concept PlainFor = Plain<A> && std::same_as<A, bool> == Bools<T> && (std::integral<A> || Floats<T>);
// A scalar goes with any vector or tile.
template <typename A, typename T>
concept OperandFor =
    PlainFor<A, T> ||
    (Traced<A> && (std::same_as<Held<A>, T> || std::same_as<Held<A>, Component<T>>));
template <typename A>
concept IntegerOperand = Quantity<A> && std::integral<Held<A>> && !std::same_as<Held<A>, bool>;

// An operator cannot have a default argument, so the conversion of its operand notes the place.
// NOLINTBEGIN(google-explicit-constructor)
template <typename T>
struct Operand : Term {
  template <OperandFor<T> A>
  Operand(const A& a, Where at = Where::current()) {
    if constexpr (Plain<A>) {
      Term::operator=(Constant(DtypeOf<Component<T>>(), ToScalar(a), at));
    } else {
      Term::operator=(a.term(at));
    }
    if constexpr (!Element<T> && !std::same_as<Held<A>, T>) {
      node = Convert(Traits<T>::kType, {*this});
    }
  }
};

// A subscript, bound, extent or count, of any integer type.
struct Integer : Term {
  template <IntegerOperand A>
  Integer(const A& a, Where at = Where::current()) {
    if constexpr (Plain<A>) {
      Term::operator=(Count(ToScalar(a), at));
    } else {
      Term::operator=(a.term(at));
    }
  }
};
// NOLINTEND(google-explicit-constructor)

// The type that several operands share: a vector's or tile's, or else the first traced one's.
template <typename A, typename... Rest>
struct CommonTo {
  using type = A;
};
template <typename A, typename B, typename... Rest>
struct CommonTo<A, B, Rest...>
    : CommonTo<std::conditional_t<Traced<A>,
                                  std::conditional_t<Element<Held<A>> && !Element<Held<B>>, B, A>,
                                  std::conditional_t<Traced<B> || std::floating_point<B>, B, A>>,
               Rest...> {};
template <typename... A>
using Common = Held<typename CommonTo<A...>::type>;
template <typename... A>
concept Alike = (Quantity<A> && ...) && (OperandFor<A, Common<A...>> && ...);

}  // namespace internal
}  // namespace kiln::dsl
