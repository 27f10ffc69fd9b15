// Arithmetic on shapes and strided views. None of it overflows, whatever a client sends.
#pragma once

#include <cstdint>
#include <span>
#include <string>

#include "absl/status/statusor.h"
#include "compiler/ir/layout.h"

namespace kiln::daemon {

// `[3, 4]`
std::string ShapeText(std::span<const int64_t> shape);

// Refuses a negative extent, too many axes, and a shape whose size in bytes might not fit in 63
// bits, even if another of its extents is zero.
absl::StatusOr<int64_t> CountElements(std::span<const int64_t> shape);

// For a shape that `CountElements` accepts.
ir::Layout RowMajor(std::span<const int64_t> shape);

bool LiesWithin(const ir::Layout& view, int64_t elements);

// What follows is for views that lie within their buffer.

// From the lowest element of a view to one past its highest.
struct Reach {
  int64_t begin = 0;
  int64_t end = 0;
};
Reach ReachOf(const ir::Layout& view);

// The same subscripts lead to the same elements.
bool Identical(const ir::Layout& a, const ir::Layout& b);

// The question is a bounded knapsack problem, so the search for the answer may give up.
enum class Overlap : uint8_t { kNo, kYes, kUnknown };
Overlap FindOverlap(const ir::Layout& a, const ir::Layout& b);
Overlap FindSelfOverlap(const ir::Layout& view);

}  // namespace kiln::daemon
