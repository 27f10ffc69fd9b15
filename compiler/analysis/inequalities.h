#pragma once

#include <vector>

#include "compiler/analysis/linear.h"

namespace kiln::analysis {

// True if no integers make every form at least zero. It takes bounded time, and so may give false
// for forms that do contradict one another.
bool Contradict(std::vector<Linear> forms);

}  // namespace kiln::analysis
