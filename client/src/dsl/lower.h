#pragma once

#include "client/src/dsl/trace.h"
#include "kiln/v1/ir.pb.h"

namespace kiln::dsl::internal {

// The module of `entry` and of all that it calls, in which `entry` is the last function.
//
// In the wire IR an expression is evaluated where it is used, and in C++ where it was made. So a
// value becomes a `let` at its own place, unless it is used once and with nothing written between.
v1::Module Lower(const Trace& entry);

}  // namespace kiln::dsl::internal
