// What must hold of any input: a clean error, or valid SPIR-V. A breach aborts the process.
#pragma once

#include <string_view>

#include "kiln/v1/ir.pb.h"

namespace kiln::fuzz {

void TrySource(std::string_view source);
void TryModule(const v1::Module& module);

}  // namespace kiln::fuzz
