#pragma once

#include <cstdint>
#include <vector>

#include "kiln/host_array.h"

namespace kiln::internal {

// Some of an array's elements. The offset and strides count elements.
struct ArrayView {
  // Whether they follow one another with no gap.
  bool Contiguous() const;

  int64_t offset = 0;
  Shape shape;
  std::vector<int64_t> strides;
};

}  // namespace kiln::internal
