#pragma once

#include <string>

#include "absl/status/status.h"
#include "kiln/v1/ir.pb.h"

namespace kiln::lang {

// Checks that a module from outside is one that the parser could have made: references point
// backwards and form trees of bounded depth, required parts are there, enums are known and names
// are identifiers. Everything else that reads a module relies on this. Fails with
// kInvalidArgument, naming the node.
absl::Status ValidateModule(const v1::Module& module);

// What is wrong with the function's lists of candidates taken together, or an empty string.
std::string CandidatesProblem(const v1::Function& function);

}  // namespace kiln::lang
