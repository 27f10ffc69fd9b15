#pragma once

#include <string_view>

#include "compiler/lang/diagnostic.h"
#include "kiln/v1/ir.pb.h"

namespace kiln::lang {

// Text to wire IR. It recovers from a syntax error to report the next; if it adds no error, the
// module passes `ValidateModule`.
v1::Module Parse(std::string_view source, std::string_view file, Diagnostics& diagnostics);

}  // namespace kiln::lang
