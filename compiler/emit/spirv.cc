#include "compiler/emit/spirv.h"

#include <glslang/Public/ResourceLimits.h>
#include <glslang/Public/ShaderLang.h>
#include <glslang/SPIRV/GlslangToSpv.h>

#include <spirv-tools/libspirv.hpp>

#include "absl/strings/str_cat.h"

namespace kiln::codegen {

absl::StatusOr<std::vector<uint32_t>> CompileGlsl(const std::string& source) {
  static const bool initialized = glslang::InitializeProcess();
  if (!initialized) return absl::InternalError("glslang failed to start");

  constexpr auto kRules = static_cast<EShMessages>(EShMsgSpvRules | EShMsgVulkanRules);
  glslang::TShader shader(EShLangCompute);
  const char* text = source.c_str();
  shader.setStrings(&text, 1);
  shader.setEnvInput(glslang::EShSourceGlsl, EShLangCompute, glslang::EShClientVulkan, 100);
  shader.setEnvClient(glslang::EShClientVulkan, glslang::EShTargetVulkan_1_3);
  shader.setEnvTarget(glslang::EShTargetSpv, glslang::EShTargetSpv_1_6);
  glslang::TProgram program;
  program.addShader(&shader);
  if (!shader.parse(GetDefaultResources(), 460, false, kRules) || !program.link(kRules)) {
    return absl::InternalError(absl::StrCat(
        "glslang refused the generated shader: ", shader.getInfoLog(), program.getInfoLog()));
  }
  std::vector<uint32_t> spirv;
  glslang::SpvOptions options;
  options.disableOptimizer = true;
  glslang::GlslangToSpv(*program.getIntermediate(EShLangCompute), spirv, &options);

  std::string problem;
  spvtools::SpirvTools tools(SPV_ENV_VULKAN_1_3);
  tools.SetMessageConsumer([&](spv_message_level_t /*level*/, const char* /*source*/,
                               const spv_position_t& /*position*/,
                               const char* message) { problem += message; });
  spvtools::ValidatorOptions rules;
  rules.SetScalarBlockLayout(true);
  rules.SetAllowLocalSizeId(true);
  // Naming every id for messages takes longer than validating.
  rules.SetFriendlyNames(false);
  if (!tools.Validate(spirv.data(), spirv.size(), rules)) {
    return absl::InternalError(absl::StrCat("the generated SPIR-V is invalid: ", problem));
  }
  return spirv;
}

}  // namespace kiln::codegen
