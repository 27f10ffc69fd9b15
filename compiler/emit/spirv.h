#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

#include "absl/status/statusor.h"

namespace kiln::codegen {

// Compiles a compute shader for Vulkan 1.3. The source is ours, so a failure is kInternal. Nothing
// is optimised: drivers do that, and spirv-opt would assume no NaN.
absl::StatusOr<std::vector<uint32_t>> CompileGlsl(const std::string& source);

// Adds `text`, of at most 1,000 bytes, as a note that has no meaning.
void AddNote(std::vector<uint32_t>& spirv, std::string_view text);

// Runs SPIRV-Tools' validator, whose time grows with the square of the number of branches.
absl::Status ValidateSpirv(const std::vector<uint32_t>& spirv);

}  // namespace kiln::codegen
