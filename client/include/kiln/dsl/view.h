// Arrays inside a kernel: parameters, local and shared arrays, tables, and views of them all.
#pragma once

#include <array>
#include <concepts>
#include <cstddef>
#include <cstdint>
#include <ranges>
#include <string_view>
#include <type_traits>
#include <utility>
#include <vector>

#include "kiln/dsl/builder.h"
#include "kiln/dsl/value.h"

namespace kiln::dsl {

// The positions from `start` up to `end`, which is left out. With neither it is a whole axis.
class Range {
 public:
  explicit Range(internal::Where at = internal::Where::current()) : where_(at) {}
  Range(internal::Integer start, internal::Integer end)
      : start_(start), end_(end), where_(start.where) {}

  // Every `step`-th. A negative one counts down.
  [[nodiscard]] Range Step(internal::Integer step) const {
    Range range = *this;
    range.step_ = step;
    return range;
  }

  internal::Term term() const { return internal::MakeRange(start_, end_, step_, where_); }

 private:
  internal::Term start_;
  internal::Term end_;
  internal::Term step_;
  internal::Where where_;
};

// For `HasShape`: an extent that the caller chooses.
inline constexpr struct AnyExtent {
} kAnyExtent;

namespace internal {

// NOLINTBEGIN(google-explicit-constructor)
struct StatedExtent : Term {
  template <OperandFor<int64_t> A>
  StatedExtent(const A& a, Where at = Where::current()) : Term(Operand<int64_t>(a, at)) {}
  StatedExtent(AnyExtent /*any*/, Where at = Where::current()) : Term{{}, at} {}
};
// NOLINTEND(google-explicit-constructor)

template <typename A>
concept Subscripting = IntegerOperand<A> || std::same_as<A, Range>;

template <Subscripting A>
Term ToSubscript(const A& a, [[maybe_unused]] Where at) {
  if constexpr (std::same_as<A, Range>) {
    return a.term();
  } else {
    return Integer(a, at);
  }
}

class AnyView {
 public:
  explicit AnyView(Node node) : node_(node) {}
  AnyView(const AnyView&) = default;
  // `Copy` assigns the elements.
  void operator=(const AnyView&) = delete;

  // The number of elements.
  Index len(Where at = Where::current()) const { return Index(LengthOf(term(at))); }
  Index shape(int axis, Where at = Where::current()) const {
    return Index(ExtentOf(term(at), axis));
  }
  // In elements.
  Index stride(Integer axis) const {
    return Index(Call("stride", {}, {term(axis.where), axis}, axis.where));
  }
  // The elements of the storage under the view.
  Index buffer_len(Where at = Where::current()) const {
    return Index(Call("buffer_len", {}, {term(at)}, at));
  }

  Term term(Where at) const { return {node_, at}; }

 private:
  Node node_;
};

// A handle: its copies see the same elements. A writable view is also a read-only one.
template <Element T, size_t Rank, bool Writable>
class View : public std::conditional_t<Writable, View<T, Rank, false>, AnyView> {
  using Base = std::conditional_t<Writable, View<T, Rank, false>, AnyView>;
  using Item = std::conditional_t<Writable, Ref<T>, Value<T>>;

 public:
  explicit View(Node node) : Base(node) {}

  // An element, or with ranges or too few subscripts a view.
  template <Subscripting... Rest>
    requires(sizeof...(Rest) < Rank)
  auto operator()(Integer first, const Rest&... rest) const {
    return At<Rank - 1>(first, rest...);
  }
  template <Subscripting... Rest>
    requires(sizeof...(Rest) < Rank)
  auto operator()(const Range& first, const Rest&... rest) const {
    return At<Rank>(first.term(), rest...);
  }
  Item operator()(Where at = Where::current()) const
    requires(Rank == 0)
  {
    return Item(Subscript(this->term(at), {}));
  }
  auto operator[](Integer position) const
    requires(Rank > 0)
  {
    return At<Rank - 1>(position);
  }
  View operator[](const Range& range) const
    requires(Rank > 0)
  {
    return At<Rank>(range.term());
  }

  // With the axes reversed, or in the order given.
  [[nodiscard]] View Transpose(Where at = Where::current()) const {
    return View(Call("transpose", {}, {this->term(at)}, at));
  }
  template <std::integral... Rest>
    requires(1 + sizeof...(Rest) == Rank)
  [[nodiscard]] View Transpose(Integer first, Rest... rest) const {
    return View(Apply("transpose", {}, first, rest...));
  }
  // The same elements in row-major order.
  template <IntegerOperand... Rest>
  [[nodiscard]] auto Reshape(Integer first, const Rest&... rest) const {
    return View<T, 1 + sizeof...(Rest), Writable>(Apply("reshape", {}, first, rest...));
  }

  // N consecutive elements along the last axis.
  template <int N, IntegerOperand... Rest>
    requires(1 + sizeof...(Rest) == Rank)
  Value<Vec<T, N>> Load(Integer first, const Rest&... rest) const {
    return Value<Vec<T, N>>(Apply("load", {Count(int64_t{N}, first.where)}, first, rest...));
  }
  template <Traced V, IntegerOperand... Rest>
    requires(Writable && 1 + sizeof...(Rest) == Rank && !Element<Held<V>> &&
             std::same_as<Component<Held<V>>, T>)
  void Store(const V& block, Integer first, const Rest&... rest) const {
    const Where at = first.where;
    Effect(Vector<Held<V>> ? "store" : "tile_store",
           {this->term(at), first, Integer(rest, at)..., block.term(at)}, at);
  }
  // The tile that starts there in the last two axes.
  template <AnyTile Block, IntegerOperand... Rest>
    requires(1 + sizeof...(Rest) == Rank && std::same_as<Component<Block>, T>)
  Value<Block> Load(Integer first, const Rest&... rest) const {
    const Term type = TypeName(Traits<Block>::kType, first.where);
    return Value<Block>(Apply("tile_load", {type}, first, rest...));
  }

  // States a parameter's shape, in terms of numbers, `Index` parameters and other extents. An
  // argument must have it, and an omitted output gets it.
  template <typename... Rest>
    requires(1 + sizeof...(Rest) == Rank)
  void HasShape(StatedExtent first, const Rest&... rest) const {
    StateShape(this->term(first.where),
               std::array<Term, Rank>{first, StatedExtent(rest, first.where)...});
  }
  template <Element U>
  void HasShapeOf(const View<U, Rank, false>& other, Where at = Where::current()) const {
    std::array<Term, Rank> extents;
    int axis = 0;
    for (Term& extent : extents) extent = other.shape(axis++, at).term(at);
    StateShape(this->term(at), extents);
  }

 private:
  template <size_t Axes, typename... Rest>
  auto At(const Term& first, const Rest&... rest) const {
    constexpr size_t kLeft = (Axes - ... - size_t{IntegerOperand<Rest>});
    const Where at = first.where;
    const Node node = Subscript(this->term(at), {first, ToSubscript(rest, at)...});
    return std::conditional_t<kLeft == 0, Item, View<T, kLeft, Writable>>(node);
  }

  template <typename... Rest>
  Node Apply(std::string_view name, Terms generics, const Term& first, const Rest&... rest) const {
    const Where at = first.where;
    return Call(name, generics, {this->term(at), first, Integer(rest, at)...}, at);
  }
};

template <typename T, size_t>
using Each = T;

template <Storage Kind, Element T, size_t Rank, typename = std::make_index_sequence<Rank>>
class Declared;

template <Storage Kind, Element T, size_t Rank, size_t... Axis>
class Declared<Kind, T, Rank, std::index_sequence<Axis...>> : public View<T, Rank, true> {
 public:
  // Zeros.
  explicit Declared(Each<Integer, Axis>... extents, Where at = Where::current())
      : View<T, Rank, true>(DeclareArray(Kind, DtypeOf<T>(), {extents...}, at)) {}
  Declared(const Declared&) = delete;

  // What faults and the printed text call it.
  void SetName(std::string_view name, Where at = Where::current()) const {
    Rename(this->term(at), name);
  }
};

}  // namespace internal

// An array that is only read.
template <Element T, size_t Rank>
using In = internal::View<T, Rank, false>;
// One that is read and written.
template <Element T, size_t Rank>
using Mut = internal::View<T, Rank, true>;

// A parameter that starts as zeros, and which the caller may omit. Unless its shape is stated, it
// has that of the first `In` or `Mut` of its rank.
template <Element T, size_t Rank>
class Out : public Mut<T, Rank> {
 public:
  explicit Out(internal::Node node) : Mut<T, Rank>(node) {}

  // Saves the zeros, for a kernel that assigns every element.
  void Uninit(internal::Where at = internal::Where::current()) const {
    internal::StateUninit(this->term(at));
  }
};

// In a launch an array of the thread, of constant shape; outside, a temporary on the device.
template <Element T, size_t Rank>
using Local = internal::Declared<internal::Storage::kVar, T, Rank>;
// An array of the group, of constant shape.
template <Element T, size_t Rank>
using Shared = internal::Declared<internal::Storage::kShared, T, Rank>;

// Numbers that are known while tracing, as an array that the kernel can index.
template <std::ranges::input_range Values, internal::Plain T = std::ranges::range_value_t<Values>>
In<T, 1> Table(const Values& values, internal::Where at = internal::Where::current()) {
  std::vector<Scalar> scalars;
  // NOLINTNEXTLINE(performance-inefficient-vector-operation): the range need not know its size.
  for (const T value : values) scalars.push_back(ToScalar(value));
  return In<T, 1>(internal::DeclareTable(DtypeOf<T>(), scalars, at));
}

template <Element T, size_t Rank>
void Copy(const std::type_identity_t<In<T, Rank>>& from, const Mut<T, Rank>& to,
          internal::Where at = internal::Where::current()) {
  internal::Effect("copy", {from.term(at), to.term(at)}, at);
}

template <Element T, size_t Rank>
void Fill(const Mut<T, Rank>& array, std::type_identity_t<internal::Operand<T>> value) {
  internal::Effect("fill", {array.term(value.where), value}, value.where);
}

}  // namespace kiln::dsl
