// What graphs do besides calling kernels.
#pragma once

#include <cstddef>
#include <initializer_list>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "kiln/dsl/builder.h"
#include "kiln/dsl/view.h"
#include "kiln/value.h"

namespace kiln::dsl {
namespace internal {

// NOLINTBEGIN(google-explicit-constructor)
struct ValueOrView : Term {
  template <Quantity A>
  ValueOrView(const A& a, Where at = Where::current()) : Term(Operand<Held<A>>(a, at)) {}
  ValueOrView(const AnyView& view, Where at = Where::current()) : Term(view.term(at)) {}
};
// NOLINTEND(google-explicit-constructor)

struct NamedResult : Named {
  template <typename A>
  NamedResult(std::string_view label, const A& a, Where at = Where::current())
      : Named{label, ValueOrView(a, at)} {}
};

}  // namespace internal

// Streams a value or an array, as it is now, to the client.
inline void Emit(std::string_view name, const internal::ValueOrView& value) {
  internal::Send({name, value});
}

// Ends the graph with named results: `Return({{"kept", buffer[Range(0, n)]}, {"rounds", k}});`
inline void Return(std::initializer_list<internal::NamedResult> results,
                   internal::Where at = internal::Where::current()) {
  internal::Leave(std::vector<internal::Named>(results.begin(), results.end()), at);
}

// Exchanges two temporaries with no copy.
template <Element T, size_t Rank>
void Swap(const Local<T, Rank>& a, const Local<T, Rank>& b,
          internal::Where at = internal::Where::current()) {
  internal::Effect("swap", {a.term(at), b.term(at)}, at);
}

// An entry of the standard library: `Std("sum_along", {{"AXIS", 0}})(x, y);` The daemon checks its
// arguments.
class [[nodiscard]] Std {
 public:
  explicit Std(std::string name, Generics generics = {},
               internal::Where at = internal::Where::current())
      : name_(std::move(name)), generics_(std::move(generics)), where_(at) {}

  template <typename... Rest>
  void operator()(const internal::ValueOrView& first, const Rest&... rest) const {
    internal::CallLibrary(name_, generics_, {first, internal::ValueOrView(rest, first.where)...},
                          where_);
  }

 private:
  std::string name_;
  Generics generics_;
  internal::Where where_;
};

}  // namespace kiln::dsl
