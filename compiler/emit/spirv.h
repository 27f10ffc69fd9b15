#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "absl/status/statusor.h"

namespace kiln::codegen {

// Compiles a compute shader for Vulkan 1.3 and validates the result. The source is ours, so a
// failure is kInternal. Nothing is optimised: drivers do that, and spirv-opt would assume no NaN.
absl::StatusOr<std::vector<uint32_t>> CompileGlsl(const std::string& source);

}  // namespace kiln::codegen
