// Cooperative matrices. An array's `Load<TileA<...>>` and `Store` move them.
#pragma once

#include <cstdint>

#include "kiln/dsl/builder.h"
#include "kiln/dsl/value.h"

namespace kiln::dsl {

// For `Value` and `Var`: the three parts of `a * b + c`.
template <Element T, int M, int K>
using TileA = internal::Tile<internal::Type::Kind::kTileA, T, M, K>;
template <Element T, int K, int N>
using TileB = internal::Tile<internal::Type::Kind::kTileB, T, K, N>;
template <Element T, int M, int N>
using TileC = internal::Tile<internal::Type::Kind::kTileC, T, M, N>;

template <Element T, Element Sum, int M, int N, int K>
Value<TileC<Sum, M, N>> TileMulAdd(const Value<TileA<T, M, K>>& a, const Value<TileB<T, K, N>>& b,
                                   const internal::Holder<TileC<Sum, M, N>>& c,
                                   internal::Where at = internal::Where::current()) {
  return Value<TileC<Sum, M, N>>(
      internal::Call("tile_mul_add", {}, {a.term(at), b.term(at), {c.node(), at}}, at));
}

// Whether the device multiplies such tiles. An `If` on it compiles only the branch taken.
template <Element T, Element Sum, int M, int N, int K>
Value<bool> HasTile(internal::Where at = internal::Where::current()) {
  return Value<bool>(
      internal::Call("has_tile",
                     {internal::TypeName({DtypeOf<T>()}, at),
                      internal::TypeName({DtypeOf<Sum>()}, at), internal::Count(int64_t{M}, at),
                      internal::Count(int64_t{N}, at), internal::Count(int64_t{K}, at)},
                     {}, at));
}

}  // namespace kiln::dsl
