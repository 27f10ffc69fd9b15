// `Kernel` and `Graph`: a lambda's signature becomes a typed call.
#pragma once

#include <array>
#include <concepts>
#include <cstddef>
#include <functional>
#include <initializer_list>
#include <optional>
#include <span>
#include <string_view>
#include <tuple>
#include <type_traits>
#include <utility>

#include "kiln/array.h"
#include "kiln/client.h"
#include "kiln/dsl/entry.h"
#include "kiln/dsl/value.h"
#include "kiln/dsl/view.h"
#include "kiln/future.h"
#include "kiln/typed.h"

namespace kiln {
namespace dsl::internal {

// A caller's array. One whose rank is not known here is left to the daemon.
template <typename T, size_t Rank, Parameter::Access Access>
class ArrayArgument : public typed::Checked {
 public:
  // NOLINTBEGIN(google-explicit-constructor)
  template <typename A>
    requires(typed::kHolds<A, T> && typed::kHasRank<A, Rank> &&
             (Access == Parameter::Access::kRead || typed::kWritable<A>))
  ArrayArgument(A&& array) : Checked(array) {}  // NOLINT(bugprone-forwarding-reference-overload)
  ArrayArgument(std::nullopt_t /*omitted*/)
    requires(Access == Parameter::Access::kOut)
  {}
  // NOLINTEND(google-explicit-constructor)
};

// How a parameter of the lambda is declared, and what a client and a graph pass for it.
template <typename P>
struct Role {
  static_assert(sizeof(P) == 0, "a parameter must be an In, a Mut, an Out or a scalar Value");
};

template <Element T>
struct Role<Value<T>> {
  static constexpr Formal kFormal = {DtypeOf<T>(), std::nullopt};
  using FromClient = typed::Number<T>;
  using FromGraph = Operand<T>;
};

template <typename T, size_t Rank, Parameter::Access Access>
struct ArrayRole {
  static constexpr Formal kFormal = {DtypeOf<T>(), Rank, Access};
  using FromClient = ArrayArgument<T, Rank, Access>;
  using FromGraph = View<T, Rank, Access != Parameter::Access::kRead>;
  using Returned = Array<T, Rank>;
};
template <typename T, size_t Rank>
struct Role<View<T, Rank, false>> : ArrayRole<T, Rank, Parameter::Access::kRead> {};
template <typename T, size_t Rank>
struct Role<View<T, Rank, true>> : ArrayRole<T, Rank, Parameter::Access::kMut> {};
template <typename T, size_t Rank>
struct Role<Out<T, Rank>> : ArrayRole<T, Rank, Parameter::Access::kOut> {};

inline Term Passed(const Term& scalar, Where /*at*/) { return scalar; }
inline Term Passed(const AnyView& array, Where at) { return array.term(at); }

// A parameter and its position.
template <typename P, size_t Position>
struct Slot : Role<P> {
  using Declared = P;
  static constexpr size_t kPosition = Position;
};

template <typename... Slots>
struct List {};
template <typename... A, typename... B>
List<A..., B...> operator+(List<A...>, List<B...>);

// The slots that are outputs, or those that are not.
template <bool Outputs, typename... Slots>
using Only =
    decltype((List<>() + ... +
              std::conditional_t<(Slots::kFormal.access == Parameter::Access::kOut) == Outputs,
                                 List<Slots>, List<>>()));

template <bool IsGraph, typename All, typename Inputs, typename Outputs>
class Entry;

template <bool IsGraph, typename... All, typename... Input, typename... Output>
class Entry<IsGraph, List<All...>, List<Input...>, List<Output...>> : public AnyEntry {
  static constexpr bool kMayOmit = sizeof...(Output) > 0;

 public:
  // Traces `body` at once. Throws if it breaks a rule of the DSL.
  template <typename F>
  Entry(std::string_view name, F&& body, Where at = Where::current()) : Entry(name, {}, body, at) {}
  // With the names that messages and the printed text give the parameters.
  template <typename F>
  Entry(std::string_view name, std::initializer_list<std::string_view> parameters, F&& body,
        Where at = Where::current())
      : AnyEntry(
            IsGraph, name, parameters, std::array<Formal, sizeof...(All)>{All::kFormal...},
            [&]([[maybe_unused]] const Node* nodes) {
              body(typename All::Declared(nodes[All::kPosition])...);
            },
            at) {}

  // Called while a graph or kernel is traced.
  void operator()(const All::FromGraph&... arguments, Where at = Where::current()) const {
    TraceCall({Passed(arguments, at)...}, at);
  }

  // Starts a run and returns at once: with nothing, the one output or a tuple of them. Each of
  // these calls takes all the arguments, where std::nullopt omits an output, or all but the
  // outputs.
  auto operator()(const Client& client, const All::FromClient&... arguments,
                  const RunOptions& options = {}) const {
    return Call(client, Bind({arguments.argument()...}), options);
  }
  auto operator()(const Client& client, const Input::FromClient&... arguments,
                  const RunOptions& options = {}) const
    requires kMayOmit
  {
    return Call(client, Bind({arguments.argument()...}), options);
  }

  // The same for the run's future, which has its named results, prints and times.
  Future Launch(const Client& client, const All::FromClient&... arguments,
                const RunOptions& options = {}) const {
    return Loaded(client, options).Launch(name(), Bind({arguments.argument()...}), options);
  }
  Future Launch(const Client& client, const Input::FromClient&... arguments,
                const RunOptions& options = {}) const
    requires kMayOmit
  {
    return Loaded(client, options).Launch(name(), Bind({arguments.argument()...}), options);
  }

  // And for its snapshots, as they come.
  [[nodiscard]] kiln::Stream Stream(const Client& client, const All::FromClient&... arguments,
                                    const RunOptions& options = {}) const {
    return Loaded(client, options).Stream(name(), Bind({arguments.argument()...}), options);
  }
  [[nodiscard]] kiln::Stream Stream(const Client& client, const Input::FromClient&... arguments,
                                    const RunOptions& options = {}) const
    requires kMayOmit
  {
    return Loaded(client, options).Stream(name(), Bind({arguments.argument()...}), options);
  }

 private:
  Module Loaded(const Client& client, const RunOptions& options) const {
    return Load(client, {options.timeout, options.stop});
  }

  auto Call(const Client& client, const Arguments& arguments, const RunOptions& options) const {
    [[maybe_unused]] const Future future =
        Loaded(client, options).Launch(name(), arguments, options);
    if constexpr (kMayOmit) {
      std::tuple<typename Output::Returned...> outputs{typename Output::Returned(
          kiln::internal::Unchecked{}, OutputAt(Output::kPosition, arguments, future))...};
      if constexpr (sizeof...(Output) == 1) {
        return std::get<0>(std::move(outputs));
      } else {
        return outputs;
      }
    }
  }
};

template <bool IsGraph, typename... P, size_t... I>
auto MakeEntry(void (*)(P...), std::index_sequence<I...>)
    -> Entry<IsGraph, List<Slot<P, I>...>, Only<false, Slot<P, I>...>, Only<true, Slot<P, I>...>>;
template <bool IsGraph, typename... P>
using EntryOf = decltype(MakeEntry<IsGraph>(static_cast<void (*)(P...)>(nullptr),
                                            std::index_sequence_for<P...>()));

// Results leave through parameters, so the lambda must return nothing.
template <typename... P>
auto Plainly(std::function<void(P...)>) -> void (*)(std::remove_cvref_t<P>...);
template <typename F>
using SignatureOf = std::remove_pointer_t<decltype(Plainly(std::function(std::declval<F>())))>;

}  // namespace dsl::internal

// `const kiln::Kernel relu("relu", [](In<float, 1> x, Out<float, 1> y) { ... });`
template <typename Signature>
class Kernel;
template <typename... P>
class Kernel<void(P...)> : public dsl::internal::EntryOf<false, P...> {
  using Base = dsl::internal::EntryOf<false, P...>;

 public:
  using Base::Base;
};

// Like a kernel, and it may also emit snapshots and return named results.
template <typename Signature>
class Graph;
template <typename... P>
class Graph<void(P...)> : public dsl::internal::EntryOf<true, P...> {
  using Base = dsl::internal::EntryOf<true, P...>;

 public:
  using Base::Base;
};

template <typename F>
Kernel(std::string_view, F) -> Kernel<dsl::internal::SignatureOf<F>>;
template <typename F>
Kernel(std::string_view, std::initializer_list<std::string_view>, F)
    -> Kernel<dsl::internal::SignatureOf<F>>;
template <typename F>
Graph(std::string_view, F) -> Graph<dsl::internal::SignatureOf<F>>;
template <typename F>
Graph(std::string_view, std::initializer_list<std::string_view>, F)
    -> Graph<dsl::internal::SignatureOf<F>>;

}  // namespace kiln
