// Which elements of its arrays each iteration of a `parallel` loop touches.
#pragma once

#include "compiler/ir/ir.h"

namespace kiln::analysis {

// Arrays `a` and `b` of the kernel may be the identical view: every access to either is to the
// iteration's own element.
bool MayBeIdentical(const ir::Kernel& kernel, int a, int b);

// The kernel stores to every element of the array and never reads or updates one, so what the
// array held before does not matter.
bool AssignsEveryElement(const ir::Kernel& kernel, int array);

}  // namespace kiln::analysis
