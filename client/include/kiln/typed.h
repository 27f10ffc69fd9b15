// What the headers of `kiln_add_module` are made of. Programs need name none of it.
#pragma once

#include <concepts>
#include <cstddef>
#include <cstdint>
#include <functional>
#include <initializer_list>
#include <optional>
#include <ranges>
#include <span>
#include <stop_token>
#include <string>
#include <string_view>
#include <type_traits>
#include <utility>
#include <variant>
#include <vector>

#include "kiln/array.h"
#include "kiln/client.h"
#include "kiln/error.h"
#include "kiln/future.h"
#include "kiln/module.h"

namespace kiln::typed {

template <typename T>
inline constexpr bool kIsFloat =
    std::floating_point<T> || std::same_as<T, Float16> || std::same_as<T, BFloat16>;
template <typename T>
inline constexpr bool kIsInt = std::integral<T> && !std::same_as<T, bool>;
template <typename T>
inline constexpr bool kIsNumber = kIsFloat<T> || kIsInt<T>;

// The language's `compute_type<T>`.
template <typename T>
using ComputeType = std::conditional_t<std::is_arithmetic_v<T>, T, float>;
template <typename Given, typename Otherwise>
using Or = std::conditional_t<std::is_void_v<Given>, Otherwise, Given>;

// What an argument's type says. For what is no `Array` it says the least that can be wrong, so that
// the assertion in `kHolds` is the only error.
template <typename Other>
struct Traits {
  static constexpr bool kArray = false;
  using Type = float;
  static constexpr size_t kRank = kAnyRank;
};
template <typename T, size_t Rank>
struct Traits<Array<T, Rank>> {
  static constexpr bool kArray = true;
  using Type = T;
  static constexpr size_t kRank = Rank;
};

template <typename A>
using ElementOf = Traits<std::remove_cvref_t<A>>::Type;
template <typename A>
inline constexpr size_t kRankOf = Traits<std::remove_cvref_t<A>>::kRank;

template <typename A, typename T>
inline constexpr bool kHolds =
    Traits<std::remove_cvref_t<A>>::kArray && DtypeOf<ElementOf<A>>() == DtypeOf<T>();
// A rank that is not known here is left to the daemon.
template <typename A, size_t Rank>
inline constexpr bool kHasRank = kRankOf<A> == Rank || kRankOf<A> == kAnyRank || Rank == kAnyRank;
template <typename A, size_t Least>
inline constexpr bool kHasAtLeast = kRankOf<A> >= Least;
template <typename A>
inline constexpr bool kWritable = !std::is_const_v<std::remove_reference_t<A>>;

// The rank of an array that has the packs of `Arrays`, and `More` axes than they have together.
template <int More, typename... Arrays>
inline constexpr size_t kRankFrom = [] {
  if (((kRankOf<Arrays> == kAnyRank) || ...)) return kAnyRank;
  const int rank = (More + ... + static_cast<int>(kRankOf<Arrays>));
  return rank < 0 ? kAnyRank : static_cast<size_t>(rank);
}();

// An argument that has passed its parameter's checks, or none.
class Checked {
 public:
  const std::optional<Argument>& argument() const { return argument_; }

 protected:
  Checked() = default;
  explicit Checked(Argument argument) : argument_(std::move(argument)) {}

 private:
  std::optional<Argument> argument_;
};

// NOLINTBEGIN(google-explicit-constructor): these stand for the arguments that convert to them.

// A scalar of type T, or of any type if T is void. It travels as it was given, not narrowed to T,
// so that the daemon refuses one that does not fit.
template <typename T>
class Number : public Checked {
 public:
  template <Element Given>
  Number(Given number) : Checked(Widen(number)) {
    static_assert(std::is_void_v<T> || std::same_as<T, bool> == std::same_as<Given, bool>,
                  "a bool does not pass for a number, nor a number for a bool");
    static_assert(!kIsInt<T> || !kIsFloat<Given>, "an integer parameter takes no float");
  }

  const Scalar& scalar() const { return std::get<Scalar>(argument()->variant()); }

 protected:
  Number() = default;

 private:
  template <typename Given>
  static Argument Widen(Given number) {
    if constexpr (std::is_arithmetic_v<Given>) {
      return number;
    } else {
      return HostArray(std::span(&number, 1), {}).at(0);
    }
  }
};

// A `vec` or struct (rank 1) or a `mat` (rank 2): numbers in braces or in a container, or an array.
template <typename T, size_t Rank>
class Compound : public Checked {
  using Part = std::conditional_t<Rank == 1, Number<T>, Compound<T, Rank - 1>>;

 public:
  Compound(std::initializer_list<Part> parts) : Checked(Join(parts)) {}
  template <std::ranges::sized_range Parts>
  Compound(const Parts& parts) : Checked(Join(parts)) {}
  template <typename Given, size_t GivenRank>
  Compound(const Array<Given, GivenRank>& array) : Checked(array) {
    static_assert(kHolds<Array<Given>, T> && kHasRank<Array<Given, GivenRank>, Rank>,
                  "this array has not the dtype and rank of the vec, mat or struct");
  }

 protected:
  Compound() = default;

 private:
  template <typename Parts>
  static Literal Join(const Parts& parts) {
    const size_t count = std::ranges::size(parts);
    Literal whole{.shape = {count}, .elements = {}};
    for (const auto& given : parts) {
      const Part part(given);
      if constexpr (Rank == 1) {
        whole.elements.push_back(part.scalar());
      } else {
        const auto* row = std::get_if<Literal>(&part.argument()->variant());
        if (row == nullptr || (whole.shape.rank() == 2 && row->shape[0] != whole.shape[1])) {
          throw Error(Code::kInvalidArgument, "BAD_SHAPE",
                      "the rows of a mat must be lists of numbers, all of one length");
        }
        whole.shape = {count, row->shape[0]};
        whole.elements.insert(whole.elements.end(), row->elements.begin(), row->elements.end());
      }
    }
    return whole;
  }
};

// A parameter with a default, which `{}` stands for.
template <typename Kind>
class Optional : public Kind {
 public:
  using Kind::Kind;
  Optional() = default;
};

// The caller's array for an `out`, or none if the daemon is to make it.
template <typename Wanted>
class Target : public Checked {
 public:
  Target() = default;
  template <typename Given>
    requires std::derived_from<std::remove_cvref_t<Given>, AnyArray>
  Target(Given&& array) : Checked(array) {  // NOLINT(bugprone-forwarding-reference-overload)
    static_assert(kHolds<Given, ElementOf<Wanted>>, "the array for this out has the wrong dtype");
    static_assert(kHasRank<Given, kRankOf<Wanted>>, "the array for this out has the wrong rank");
    static_assert(kWritable<Given>, "the array for an out cannot be const");
  }
};

// NOLINTEND(google-explicit-constructor)

// One of a graph's named results. Reading it waits for the run.
class Returned {
 public:
  Returned(Future future, std::string_view name) : future_(std::move(future)), name_(name) {}

  // Throws the run's error, or kNotFound if the graph ended without returning it.
  HostArray ToHost(const CallOptions& options = {}) const { return future_.Get(options)[name_]; }
  // These throw unless T is its dtype, and the second unless it is a scalar.
  template <Element T>
  std::vector<T> Download(const CallOptions& options = {}) const {
    return ToHost(options).ToVector<T>();
  }
  template <Element T>
  T Get(const CallOptions& options = {}) const {
    const HostArray array = ToHost(options);
    internal::RequireRank(array.shape(), 0);
    return array.values<T>()[0];
  }

 private:
  Future future_;
  std::string name_;
};

// Gathers the arguments of one call, and makes it.
class Call {
 public:
  template <typename Options>
  Call(const Client& client, const ModuleImage& image, std::string_view entry,
       const Options& options)
      : module_(client.Load(image, {options.timeout, options.stop})), entry_(entry) {
    options_.timeout = options.timeout;
    options_.stop = options.stop;
    if constexpr (requires { options.on_print; }) options_.on_print = options.on_print;
  }

  // Anything else has failed an assertion by now.
  template <typename Given>
  void Pass(const char* name, const Given& given) {
    if constexpr (std::derived_from<Given, AnyArray>) {
      arguments_.emplace_back(name, given);
    } else if constexpr (std::derived_from<Given, Checked>) {
      if (given.argument()) arguments_.emplace_back(name, *given.argument());
    }
  }

  template <typename T>
  void SetType(const char* name) {
    if constexpr (!std::is_void_v<T>) options_.generics[name] = DtypeOf<T>();
  }

  void SetConstant(const char* name, const Number<void>& constant) {
    if (!constant.argument()) return;
    const auto narrow = []<typename T>(T value) -> Generic {
      if constexpr (std::same_as<T, uint64_t>) {
        if (std::in_range<int64_t>(value)) return static_cast<int64_t>(value);
        throw Error(Code::kInvalidArgument, "BAD_VALUE", "a generic constant must fit an i64");
      } else {
        return value;
      }
    };
    options_.generics[name] = std::visit(narrow, constant.scalar());
  }

  Stream Start() const { return module_.Stream(entry_, arguments_, options_); }

  // Also leaves the future in `copy`, unless that is null.
  const Future& Launch(std::optional<Future>* copy) {
    future_ = module_.Launch(entry_, arguments_, options_);
    if (copy != nullptr) *copy = future_;
    return *future_;
  }

  // After `Launch`.
  template <typename Wanted>
  Wanted Out(std::string_view name) const {
    for (const auto& [given, argument] : arguments_) {
      if (given == name) return {internal::Unchecked{}, std::get<AnyArray>(argument.variant())};
    }
    return {internal::Unchecked{}, (*future_)[name]};
  }
  Returned Named(std::string_view name) const { return {*future_, name}; }

 private:
  Module module_;
  std::string_view entry_;
  Arguments arguments_;
  RunOptions options_;
  std::optional<Future> future_;
};

}  // namespace kiln::typed
