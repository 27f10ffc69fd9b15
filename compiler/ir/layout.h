#pragma once

#include <cstdint>

#include "absl/container/inlined_vector.h"

namespace kiln::ir {

// The most that a shape's nonzero extents may multiply to, so that sizes in bytes fit in 63 bits.
inline constexpr int64_t kMaxElements = int64_t{1} << 59;

using Dims = absl::InlinedVector<int64_t, 4>;

// Where a view's elements lie in its buffer, counted in elements.
struct Layout {
  int64_t offset = 0;
  Dims shape;
  Dims strides;

  friend bool operator==(const Layout&, const Layout&) = default;
};

}  // namespace kiln::ir
