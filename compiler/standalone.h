// WGSL for a host that is not Kiln.
#pragma once

#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "compiler/check/check.h"
#include "compiler/ir/ir.h"
#include "compiler/ir/target.h"
#include "kiln/v1/signature.pb.h"

namespace kiln::codegen {

struct StandaloneShader {
  std::string kernel;
  std::string text;
};

// One shader for each launch of the instance's plan, in order. Each does its own prologue, and
// starts with a comment that says how to run it in terms of the entry's arguments (docs/wgsl.md).
absl::StatusOr<std::vector<StandaloneShader>> ExportWgsl(const v1::Signature& signature,
                                                         const check::Instance& instance,
                                                         const ir::Plan& plan,
                                                         const ir::Target& target, bool revalidate);

}  // namespace kiln::codegen
