#pragma once

#include <string>

namespace kiln::codegen {

// Differs between any two builds of the program that the compiler is linked into, and between
// versions of glslang.
std::string BuildId();

}  // namespace kiln::codegen
