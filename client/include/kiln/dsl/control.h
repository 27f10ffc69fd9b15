// Branches and loops that run in the kernel. C++'s own run while it is traced.
#pragma once

#include <array>
#include <concepts>
#include <cstddef>
#include <string_view>
#include <type_traits>
#include <utility>

#include "kiln/dsl/builder.h"
#include "kiln/dsl/value.h"
#include "kiln/dsl/view.h"

namespace kiln::dsl {
namespace internal {

// A result would be lost: a block hands values on through a `Var`.
template <typename F, typename... Counters>
concept Block = std::is_void_v<std::invoke_result_t<F&, Counters...>>;

// NOLINTBEGIN(google-explicit-constructor)
// The range of a loop. A number n stands for `Range(0, n)`.
struct Bounds : Term {
  template <IntegerOperand A>
  Bounds(const A& end, Where at = Where::current()) : Term(Range({0, at}, {end, at}).term()) {}
  Bounds(const Range& range) : Term(range.term()) {}
};

struct Printable : Term {
  template <Quantity A>
  Printable(const A& a, Where at = Where::current()) : Term(Operand<Held<A>>(a, at)) {}
  template <std::convertible_to<std::string_view> A>
  Printable(const A& text, Where at = Where::current()) : Term(Text(text, at)) {}
};
// NOLINTEND(google-explicit-constructor)

template <typename F, size_t... I>
  requires Block<F, Each<Index, I>...>
void Loop(bool parallel, const Bounds* ranges, F& body, std::index_sequence<I...> /*counters*/) {
  CountedLoop(parallel, std::array<Term, sizeof...(I)>{ranges[I]...},
              [&](const Node* counters) { body(Index(counters[I])...); });
}

// An `If` that may go on.
class Chain {
 public:
  explicit Chain(Branches branches) : branches_(branches) {}

  // The condition is evaluated only if none before it held.
  template <Block F>
  Chain ElseIf(Operand<bool> condition, F&& body) && {
    return Chain(BranchAgain(branches_, condition, [&] { body(); }));
  }
  template <Block F>
  void Else(F&& body, Where at = Where::current()) && {
    BranchAgain(branches_, {{}, at}, [&] { body(); });
  }

 private:
  Branches branches_;
};

}  // namespace internal

// `If(c, [&] { ... }).ElseIf(d, [&] { ... }).Else([&] { ... });`
template <internal::Block F>
internal::Chain If(internal::Operand<bool> condition, F&& body) {
  return internal::Chain(internal::Branch(condition, [&] { body(); }));
}

// `While([&] { return x > 1; }, [&] { ... });` The test is a lambda as it runs before each trip.
template <typename Test, internal::Block F>
  requires internal::OperandFor<std::remove_cvref_t<std::invoke_result_t<Test&>>, bool>
void While(Test&& test, F&& body, internal::Where at = internal::Where::current()) {
  internal::ConditionalLoop([&] { internal::Yield(internal::Operand<bool>(test(), at)); },
                            [&] { body(); }, at);
}

// `For(n, [&](Index i) { ... });` The range is evaluated once.
template <internal::Block<Index> F>
void For(const internal::Bounds& range, F&& body) {
  internal::Loop(false, &range, body, std::make_index_sequence<1>());
}

// One launch, whose iterations run in any order.
template <internal::Block<Index> F>
void Parallel(const internal::Bounds& range, F&& body) {
  internal::Loop(true, &range, body, std::make_index_sequence<1>());
}
// `Parallel({h, w}, [&](Index r, Index c) { ... });`
template <size_t N, typename F>
  requires(N > 1)
// NOLINTNEXTLINE(modernize-avoid-c-arrays): only this deduces N from braces.
void Parallel(const internal::Bounds (&ranges)[N], F&& body) {
  internal::Loop(true, ranges, body, std::make_index_sequence<N>());
}

inline void Break(internal::Where at = internal::Where::current()) { internal::Jump(true, at); }
inline void Continue(internal::Where at = internal::Where::current()) { internal::Jump(false, at); }
// Ends the thread of a workgroup kernel, or else the whole kernel or graph.
inline void Return(internal::Where at = internal::Where::current()) { internal::Leave({}, at); }

// The accesses in `body` are meant as written, and none is reported as a race.
template <internal::Block F>
void Trusted(F&& body, internal::Where at = internal::Where::current()) {
  internal::Trust([&] { body(); }, at);
}

// Fails the run unless the condition holds.
inline void Assert(internal::Operand<bool> condition, std::string_view message = {}) {
  internal::Assertion(condition, message);
}

// Sends the client a line of strings and values, joined by spaces.
template <typename... Rest>
void Print(const internal::Printable& first, const Rest&... rest) {
  internal::PrintLine({first, internal::Printable(rest, first.where)...});
}

}  // namespace kiln::dsl
