// Workgroup kernels, atomics and subgroups.
#pragma once

#include <cstdint>
#include <string_view>
#include <type_traits>
#include <vector>

#include "kiln/dsl/builder.h"
#include "kiln/dsl/math.h"
#include "kiln/dsl/value.h"

namespace kiln::dsl {
namespace internal {

// `n`, `{x, y}` or `{x, y, z}`. In a std::initializer_list of literals GCC leaves the call of
// `Where::current` unevaluated, which then fails to link.
struct Sizes {
  template <IntegerOperand A>
  // NOLINTNEXTLINE(google-explicit-constructor)
  Sizes(const A& x, Where at = Where::current()) : terms{Integer(x, at)} {}
  Sizes(Integer x, Integer y) : terms{x, y} {}
  Sizes(Integer x, Integer y, Integer z) : terms{x, y, z} {}

  std::vector<Term> terms;
};

template <typename T>
struct Query {
  Value<T> operator()(Where at = Where::current()) const { return Value<T>(Builtin(name, at)); }

  std::string_view name;
};

template <Family Takes>
struct Exchange {
  template <typename T>
    requires(Belongs<T>(Takes))
  Value<T> operator()(Ref<T>&& element, std::type_identity_t<Operand<T>> value) const {
    return Value<T>(Atomic(name, element.term(value.where), {value}));
  }

  std::string_view name;
};

template <Family Takes>
struct Combination {
  template <typename A>
    requires Accepted<Takes, A>
  Value<Held<A>> operator()(const A& a, Where at = Where::current()) const {
    return Value<Held<A>>(Collective(name, {Operand<Held<A>>(a, at)}));
  }

  std::string_view name;
};

struct Shuffle {
  template <Traced A>
  Value<Held<A>> operator()(const A& a, Integer lane) const {
    return Value<Held<A>>(Collective(name, {a.term(lane.where), lane}));
  }

  std::string_view name;
};

template <typename T>
struct Vote {
  Value<T> operator()(Operand<bool> condition) const {
    return Value<T>(Collective(name, {condition}));
  }

  std::string_view name;
};

}  // namespace internal

// Makes the lambda the code of one thread, in a grid of groups. Each takes one to three sizes, and
// those of `threads` are constants. No statement may come before it.
inline void Grid(const internal::Sizes& groups, const internal::Sizes& threads,
                 internal::Where at = internal::Where::current()) {
  internal::StateGrid(groups.terms, threads.terms, at);
}

// `ThreadId().x()`
inline constexpr internal::Query<Vec<int64_t, 3>> ThreadId{"thread_id"};
inline constexpr internal::Query<Vec<int64_t, 3>> GroupId{"group_id"};
inline constexpr internal::Query<Vec<int64_t, 3>> GlobalId{"global_id"};
inline constexpr internal::Query<Vec<int64_t, 3>> GroupSize{"group_size"};
inline constexpr internal::Query<Vec<int64_t, 3>> GroupCount{"group_count"};
inline constexpr internal::Query<int64_t> LaneId{"lane_id"};
inline constexpr internal::Query<int64_t> SubgroupId{"subgroup_id"};
inline constexpr internal::Query<int64_t> SubgroupSize{"subgroup_size"};

// Waits for the whole group, and makes its writes visible to it.
inline void Barrier(internal::Where at = internal::Where::current()) {
  internal::Effect("barrier", {}, at);
}

// Whether the device has the type, or atomics on it. An `If` on one compiles only the branch taken.
template <Element T>
Value<bool> HasType(internal::Where at = internal::Where::current()) {
  return Value<bool>(internal::Call("has_type", {internal::TypeName({DtypeOf<T>()}, at)}, {}, at));
}
template <Element T>
Value<bool> HasAtomic(internal::Where at = internal::Where::current()) {
  return Value<bool>(
      internal::Call("has_atomic", {internal::TypeName({DtypeOf<T>()}, at)}, {}, at));
}

// Likewise, whether the device is `cpu`.
inline Value<bool> IsCpu(internal::Where at = internal::Where::current()) {
  return Value<bool>(internal::Call("is_cpu", {}, {}, at));
}

// `AtomicAdd(x[i], v)`. Each gives the element's old value.
inline constexpr internal::Exchange<internal::kNumbers> AtomicAdd{"atomic_add"};
inline constexpr internal::Exchange<internal::kNumbers> AtomicMin{"atomic_min"};
inline constexpr internal::Exchange<internal::kNumbers> AtomicMax{"atomic_max"};
inline constexpr internal::Exchange<internal::kNumbers> AtomicExchange{"atomic_exchange"};
inline constexpr internal::Exchange<internal::kIntegers> AtomicAnd{"atomic_and"};
inline constexpr internal::Exchange<internal::kIntegers> AtomicOr{"atomic_or"};
inline constexpr internal::Exchange<internal::kIntegers> AtomicXor{"atomic_xor"};

template <typename T>
Value<T> AtomicCompareExchange(Ref<T>&& element,
                               std::type_identity_t<internal::Operand<T>> expected,
                               std::type_identity_t<internal::Operand<T>> value) {
  return Value<T>(
      internal::Atomic("atomic_compare_exchange", element.term(value.where), {expected, value}));
}

// Every thread of the subgroup must reach these.
inline constexpr internal::Vote<bool> SubgroupAny{"subgroup_any"};
inline constexpr internal::Vote<bool> SubgroupAll{"subgroup_all"};
inline constexpr internal::Vote<uint64_t> SubgroupBallot{"subgroup_ballot"};
inline constexpr internal::Shuffle SubgroupBroadcast{"subgroup_broadcast"};
inline constexpr internal::Shuffle SubgroupShuffle{"subgroup_shuffle"};
inline constexpr internal::Shuffle SubgroupShuffleXor{"subgroup_shuffle_xor"};
inline constexpr internal::Shuffle SubgroupShuffleUp{"subgroup_shuffle_up"};
inline constexpr internal::Shuffle SubgroupShuffleDown{"subgroup_shuffle_down"};
inline constexpr internal::Combination<internal::kNumbers> SubgroupAdd{"subgroup_add"};
inline constexpr internal::Combination<internal::kNumbers> SubgroupMul{"subgroup_mul"};
inline constexpr internal::Combination<internal::kNumbers> SubgroupMin{"subgroup_min"};
inline constexpr internal::Combination<internal::kNumbers> SubgroupMax{"subgroup_max"};
inline constexpr internal::Combination<internal::kBits> SubgroupAnd{"subgroup_and"};
inline constexpr internal::Combination<internal::kBits> SubgroupOr{"subgroup_or"};
inline constexpr internal::Combination<internal::kBits> SubgroupXor{"subgroup_xor"};
inline constexpr internal::Combination<internal::kNumbers> SubgroupInclusiveAdd{
    "subgroup_inclusive_add"};
inline constexpr internal::Combination<internal::kNumbers> SubgroupInclusiveMul{
    "subgroup_inclusive_mul"};
inline constexpr internal::Combination<internal::kNumbers> SubgroupInclusiveMin{
    "subgroup_inclusive_min"};
inline constexpr internal::Combination<internal::kNumbers> SubgroupInclusiveMax{
    "subgroup_inclusive_max"};
inline constexpr internal::Combination<internal::kBits> SubgroupInclusiveAnd{
    "subgroup_inclusive_and"};
inline constexpr internal::Combination<internal::kBits> SubgroupInclusiveOr{
    "subgroup_inclusive_or"};
inline constexpr internal::Combination<internal::kBits> SubgroupInclusiveXor{
    "subgroup_inclusive_xor"};
inline constexpr internal::Combination<internal::kNumbers> SubgroupExclusiveAdd{
    "subgroup_exclusive_add"};
inline constexpr internal::Combination<internal::kNumbers> SubgroupExclusiveMul{
    "subgroup_exclusive_mul"};
inline constexpr internal::Combination<internal::kNumbers> SubgroupExclusiveMin{
    "subgroup_exclusive_min"};
inline constexpr internal::Combination<internal::kNumbers> SubgroupExclusiveMax{
    "subgroup_exclusive_max"};
inline constexpr internal::Combination<internal::kBits> SubgroupExclusiveAnd{
    "subgroup_exclusive_and"};
inline constexpr internal::Combination<internal::kBits> SubgroupExclusiveOr{
    "subgroup_exclusive_or"};
inline constexpr internal::Combination<internal::kBits> SubgroupExclusiveXor{
    "subgroup_exclusive_xor"};

}  // namespace kiln::dsl
