#pragma once

#include <cstdint>
#include <string>

#include "compiler/emit/arguments.h"
#include "compiler/ir/target.h"
#include "compiler/ir/validate.h"
#include "compiler/specialize.h"

namespace kiln::codegen {

struct LlvmModule {
  // LLVM's IR, for no processor in particular. Its `main` is an abi::CpuEntry.
  std::string text;
  int64_t arena_bytes = 0;
};

// For a kernel that has been through MapToVectors and the passes after it.
LlvmModule EmitLlvm(const ir::ValidKernel& kernel, const Arguments& arguments,
                    const Specialization& facts, const ir::Target& target);

}  // namespace kiln::codegen
