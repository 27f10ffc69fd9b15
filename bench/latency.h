// The measurements that are made by the client's clock. Each prints a table.
#pragma once

#include "kiln/kiln.h"

namespace kiln::bench {

// From a deadline that lands in the middle of a kernel, to the result of the next run.
void MeasureStopping(const Client& client, size_t threads);

// From source to SPIR-V, for a large kernel and for one ten times its size.
void MeasureCompiling(const Client& client, int statements);

}  // namespace kiln::bench
