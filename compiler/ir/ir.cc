#include "compiler/ir/ir.h"

#include <numeric>

namespace kiln::ir {

int ArrayParameter::rank() const { return std::reduce(axes.begin(), axes.end()); }

}  // namespace kiln::ir
