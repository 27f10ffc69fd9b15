// Casts, vectors, math and random numbers: the language's built-in functions, in CamelCase.
#pragma once

#include <concepts>
#include <cstdint>
#include <string_view>
#include <type_traits>

#include "kiln/dsl/builder.h"
#include "kiln/dsl/value.h"

namespace kiln::dsl {
namespace internal {

// The types that a function takes.
enum Family : uint8_t {
  kNumbers,
  kIntegers,
  kFloats,
  kBits,
  kScalars,
  kVectors,
  kFloatVectors,
  kBoolVectors
};
// What it gives: the same type, a bool for each component, or one component.
enum Outcome : uint8_t { kSame, kTruths, kPart };

template <typename T>
constexpr bool Belongs(Family family) {
  switch (family) {
    case kNumbers:
      return !Bools<T>;
    case kIntegers:
      return Integers<T>;
    case kFloats:
      return Floats<T>;
    case kBits:
      return Bits<T>;
    case kScalars:
      return Element<T> && !Bools<T>;
    case kVectors:
      return Vector<T> && !Bools<T>;
    case kFloatVectors:
      return Vector<T> && Floats<T>;
    case kBoolVectors:
      return Vector<T> && Bools<T>;
  }
  return false;
}

template <Family Takes, typename... A>
concept Accepted = Alike<A...> && (Belongs<Common<A...>>(Takes));

template <int Arity, Family Takes, Outcome Gives = kSame>
class Function {
 public:
  constexpr explicit Function(std::string_view name) : name_(name) {}

  template <typename A>
    requires(Arity == 1 && Accepted<Takes, A>)
  auto operator()(const A& a, Where at = Where::current()) const {
    return Apply(at, a);
  }
  template <typename A, typename B>
    requires(Arity == 2 && Accepted<Takes, A, B>)
  auto operator()(const A& a, const B& b, Where at = Where::current()) const {
    return Apply(at, a, b);
  }
  template <typename A, typename B, typename C>
    requires(Arity == 3 && Accepted<Takes, A, B, C>)
  auto operator()(const A& a, const B& b, const C& c, Where at = Where::current()) const {
    return Apply(at, a, b, c);
  }

 private:
  template <typename... A>
  auto Apply(Where at, const A&... operands) const {
    using T = Common<A...>;
    using Given =
        std::conditional_t<Gives == kSame, T,
                           std::conditional_t<Gives == kPart, Component<T>, With<T, bool>>>;
    return Value<Given>(Math(name_, {Operand<T>(operands, at)...}));
  }

  std::string_view name_;
};

// A seed, counter or stream, which keeps all its bits.
struct Word : Term {
  template <IntegerOperand A>
  // NOLINTNEXTLINE(google-explicit-constructor)
  Word(const A& a, Where at = Where::current()) : Term(Operand<Held<A>>(a, at)) {}
};

template <typename T>
Value<T> Draw(std::string_view name, const Term& seed, const Term& counter, const Term& stream) {
  const Term type = TypeName(Traits<T>::kType, seed.where);
  return Value<T>(Call(name, {type}, {seed, counter, stream}, seed.where));
}

}  // namespace internal

inline constexpr internal::Function<1, internal::kNumbers> Abs{"abs"};
inline constexpr internal::Function<2, internal::kNumbers> Min{"min"};
inline constexpr internal::Function<2, internal::kNumbers> Max{"max"};
inline constexpr internal::Function<3, internal::kNumbers> Clamp{"clamp"};

inline constexpr internal::Function<1, internal::kIntegers> Popcount{"popcount"};
inline constexpr internal::Function<1, internal::kIntegers> Clz{"clz"};
inline constexpr internal::Function<1, internal::kIntegers> Ctz{"ctz"};
inline constexpr internal::Function<1, internal::kIntegers> ReverseBits{"reverse_bits"};
inline constexpr internal::Function<2, internal::kIntegers> FloorDiv{"floor_div"};
inline constexpr internal::Function<2, internal::kIntegers> FloorMod{"floor_mod"};
inline constexpr internal::Function<2, internal::kIntegers> CeilDiv{"ceil_div"};
inline constexpr internal::Function<2, internal::kIntegers> MulHi{"mul_hi"};
inline constexpr internal::Function<2, internal::kIntegers> AddSat{"add_sat"};
inline constexpr internal::Function<2, internal::kIntegers> SubSat{"sub_sat"};

inline constexpr internal::Function<1, internal::kFloats> Floor{"floor"};
inline constexpr internal::Function<1, internal::kFloats> Ceil{"ceil"};
inline constexpr internal::Function<1, internal::kFloats> Round{"round"};
inline constexpr internal::Function<1, internal::kFloats> Trunc{"trunc"};
inline constexpr internal::Function<1, internal::kFloats> Sqrt{"sqrt"};
inline constexpr internal::Function<1, internal::kFloats> Rsqrt{"rsqrt"};
inline constexpr internal::Function<1, internal::kFloats> Cbrt{"cbrt"};
inline constexpr internal::Function<1, internal::kFloats> Exp{"exp"};
inline constexpr internal::Function<1, internal::kFloats> Exp2{"exp2"};
inline constexpr internal::Function<1, internal::kFloats> Expm1{"expm1"};
inline constexpr internal::Function<1, internal::kFloats> Log{"log"};
inline constexpr internal::Function<1, internal::kFloats> Log2{"log2"};
inline constexpr internal::Function<1, internal::kFloats> Log10{"log10"};
inline constexpr internal::Function<1, internal::kFloats> Log1p{"log1p"};
inline constexpr internal::Function<1, internal::kFloats> Erf{"erf"};
inline constexpr internal::Function<1, internal::kFloats> Erfc{"erfc"};
inline constexpr internal::Function<1, internal::kFloats> Sin{"sin"};
inline constexpr internal::Function<1, internal::kFloats> Cos{"cos"};
inline constexpr internal::Function<1, internal::kFloats> Tan{"tan"};
inline constexpr internal::Function<1, internal::kFloats> Asin{"asin"};
inline constexpr internal::Function<1, internal::kFloats> Acos{"acos"};
inline constexpr internal::Function<1, internal::kFloats> Atan{"atan"};
inline constexpr internal::Function<1, internal::kFloats> Sinh{"sinh"};
inline constexpr internal::Function<1, internal::kFloats> Cosh{"cosh"};
inline constexpr internal::Function<1, internal::kFloats> Tanh{"tanh"};
inline constexpr internal::Function<1, internal::kFloats> Asinh{"asinh"};
inline constexpr internal::Function<1, internal::kFloats> Acosh{"acosh"};
inline constexpr internal::Function<1, internal::kFloats> Atanh{"atanh"};
inline constexpr internal::Function<2, internal::kFloats> Fmin{"fmin"};
inline constexpr internal::Function<2, internal::kFloats> Fmax{"fmax"};
inline constexpr internal::Function<2, internal::kFloats> Fmod{"fmod"};
inline constexpr internal::Function<2, internal::kFloats> CopySign{"copysign"};
inline constexpr internal::Function<2, internal::kFloats> Pow{"pow"};
inline constexpr internal::Function<2, internal::kFloats> Hypot{"hypot"};
inline constexpr internal::Function<2, internal::kFloats> Atan2{"atan2"};
inline constexpr internal::Function<3, internal::kFloats> Fma{"fma"};
inline constexpr internal::Function<3, internal::kFloats> Mix{"mix"};
inline constexpr internal::Function<1, internal::kFloats, internal::kTruths> IsNan{"isnan"};
inline constexpr internal::Function<1, internal::kFloats, internal::kTruths> IsInf{"isinf"};
inline constexpr internal::Function<1, internal::kFloats, internal::kTruths> IsFinite{"isfinite"};

inline constexpr internal::Function<1, internal::kScalars> Sign{"sign"};
inline constexpr internal::Function<2, internal::kVectors, internal::kPart> Dot{"dot"};
inline constexpr internal::Function<2, internal::kVectors> Cross{"cross"};
inline constexpr internal::Function<1, internal::kFloatVectors, internal::kPart> Length{"length"};
inline constexpr internal::Function<2, internal::kFloatVectors, internal::kPart> Distance{
    "distance"};
inline constexpr internal::Function<1, internal::kFloatVectors> Normalize{"normalize"};
inline constexpr internal::Function<1, internal::kBoolVectors, internal::kPart> Any{"any"};
inline constexpr internal::Function<1, internal::kBoolVectors, internal::kPart> All{"all"};

// Converts each component to U.
template <Element U, internal::Quantity A, typename T = internal::With<internal::Held<A>, U>>
Value<T> Cast(const A& a, internal::Where at = internal::Where::current()) {
  const internal::Operand<internal::Held<A>> operand(a, at);
  return Value<T>(internal::Convert(internal::Traits<T>::kType, {operand}));
}

template <Element U, internal::Quantity A>
  requires(sizeof(U) == sizeof(internal::Component<internal::Held<A>>))
auto BitCast(const A& a, internal::Where at = internal::Where::current()) {
  const internal::Operand<internal::Held<A>> operand(a, at);
  const internal::Term type = internal::TypeName(internal::Traits<U>::kType, at);
  return Value<internal::With<internal::Held<A>, U>>(
      internal::Call("bitcast", {type}, {operand}, at));
}

// `a` where the condition holds, and otherwise `b`. Both are evaluated.
template <typename C, typename A, typename B>
  requires internal::Alike<A, B> &&
           internal::OperandFor<C, internal::With<internal::Common<A, B>, bool>>
auto Select(const C& condition, const A& a, const B& b,
            internal::Where at = internal::Where::current()) {
  using T = internal::Common<A, B>;
  return Value<T>(
      internal::Math("select", {internal::Operand<internal::Held<C>>(condition, at),
                                internal::Operand<T>(a, at), internal::Operand<T>(b, at)}));
}

// `MakeVec<float>(a, b, 0)`
template <Element T, internal::OperandFor<T>... Rest, typename V = Vec<T, 1 + sizeof...(Rest)>>
Value<V> MakeVec(std::type_identity_t<internal::Operand<T>> first, const Rest&... rest) {
  return Value<V>(internal::Convert(internal::Traits<V>::kType,
                                    {first, internal::Operand<T>(rest, first.where)...}));
}

// Functions of their arguments alone, so they do not depend on the order of iterations.
inline Value<Vec<uint32_t, 4>> RandomBits(internal::Word seed, internal::Word counter,
                                          internal::Word stream = 0) {
  return Value<Vec<uint32_t, 4>>(
      internal::Call("random_bits", {}, {seed, counter, stream}, seed.where));
}
template <internal::Floats T = float>
Value<T> RandomUniform(internal::Word seed, internal::Word counter, internal::Word stream = 0) {
  return internal::Draw<T>("random_uniform", seed, counter, stream);
}
template <internal::Floats T = float>
Value<T> RandomNormal(internal::Word seed, internal::Word counter, internal::Word stream = 0) {
  return internal::Draw<T>("random_normal", seed, counter, stream);
}

}  // namespace kiln::dsl
