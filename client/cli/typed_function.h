// The C++ function for one kernel or graph.
#pragma once

#include <set>
#include <string>

#include "client/cli/source.h"
#include "compiler/check/unit.h"
#include "kiln/v1/signature.pb.h"

namespace kiln::cli {

struct TypedFunction {
  // Its structs, each in a namespace of its own.
  std::string structs;
  // It calls `detail::Image()`.
  std::string definition;
  // All that the two declare.
  std::set<std::string> identifiers;
};

// `unit` is that of the source's module, which has no errors. `name` is the function's in C++.
TypedFunction WriteFunction(const Source& source, const check::Unit& unit,
                            const v1::Signature& signature, const std::string& name);

}  // namespace kiln::cli
