#include "compiler/emit/spirv.h"

#include <glslang/Public/ResourceLimits.h>
#include <glslang/Public/ShaderLang.h>
#include <glslang/SPIRV/GlslangToSpv.h>

#include <algorithm>
#include <array>
#include <cstring>
#include <spirv-tools/libspirv.hpp>

#include "absl/strings/str_cat.h"

namespace kiln::codegen {
namespace {

// The instructions follow. The first word of each has its length above its opcode.
constexpr size_t kHeaderWords = 5;

// The execution mode SignedZeroInfNanPreserve holds for one width of float, and glslang keeps only
// one mode of a kind. So the one for 32 bits is repeated here for each other width in the module.
void PreserveEveryWidth(std::vector<uint32_t>& spirv) {
  constexpr uint32_t kExecutionMode = 4U << 16 | 16;
  constexpr uint32_t kTypeFloat = 3U << 16 | 22;
  constexpr uint32_t kPreserve = 4461;
  size_t mode = 0;
  std::vector<uint32_t> more;
  for (size_t at = kHeaderWords; at < spirv.size(); at += spirv[at] >> 16) {
    if (spirv[at] == kExecutionMode && spirv[at + 2] == kPreserve) mode = at;
    if (spirv[at] == kTypeFloat && spirv[at + 2] != 32 && mode != 0) {
      more.insert(more.end(), {kExecutionMode, spirv[mode + 1], kPreserve, spirv[at + 2]});
    }
  }
  spirv.insert(spirv.begin() + static_cast<ptrdiff_t>(mode), more.begin(), more.end());
}

// What `precise` means, for every float operation. glslang is not left to do it, as it searches all
// decorations for each access to memory, which takes quadratic time.
void ForbidContraction(std::vector<uint32_t>& spirv) {
  constexpr uint32_t kDecorate = 71;
  constexpr uint32_t kNoContraction = 42;
  // OpFNegate, OpFAdd, OpFSub, OpFMul and OpFDiv.
  constexpr std::array<uint32_t, 5> kArithmetic = {127, 129, 131, 133, 136};
  size_t decorations = 0;
  std::vector<uint32_t> more;
  for (size_t at = kHeaderWords; at < spirv.size(); at += spirv[at] >> 16) {
    const uint32_t opcode = spirv[at] & 0xffff;
    if (opcode == kDecorate) decorations = at;
    if (std::ranges::count(kArithmetic, opcode) > 0) {
      more.insert(more.end(), {3U << 16 | kDecorate, spirv[at + 2], kNoContraction});
    }
  }
  spirv.insert(spirv.begin() + static_cast<ptrdiff_t>(decorations), more.begin(), more.end());
}

}  // namespace

absl::StatusOr<std::vector<uint32_t>> CompileGlsl(const std::string& source) {
  static const bool initialized = glslang::InitializeProcess();
  if (!initialized) return absl::InternalError("glslang failed to start");

  constexpr auto kRules = static_cast<EShMessages>(EShMsgSpvRules | EShMsgVulkanRules);
  glslang::TShader shader(EShLangCompute);
  const char* text = source.c_str();
  shader.setStrings(&text, 1);
  shader.setPreamble("#define precise\n");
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
  PreserveEveryWidth(spirv);
  ForbidContraction(spirv);
  return spirv;
}

void AddNote(std::vector<uint32_t>& spirv, std::string_view text) {
  constexpr uint32_t kSourceExtension = 4;
  // What must come before it: OpExtension, OpExtInstImport, OpMemoryModel, OpEntryPoint,
  // OpExecutionMode, OpCapability and OpExecutionModeId.
  constexpr std::array<uint32_t, 7> kEarlier = {10, 11, 14, 15, 16, 17, 331};
  size_t at = kHeaderWords;
  while (std::ranges::count(kEarlier, spirv[at] & 0xffff) > 0) at += spirv[at] >> 16;
  // The text ends with at least one zero byte.
  std::vector<uint32_t> note(2 + text.size() / sizeof(uint32_t));
  note[0] = note.size() << 16 | kSourceExtension;
  std::memcpy(&note[1], text.data(), text.size());
  spirv.insert(spirv.begin() + static_cast<ptrdiff_t>(at), note.begin(), note.end());
}

absl::Status ValidateSpirv(const std::vector<uint32_t>& spirv) {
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
  return absl::OkStatus();
}

}  // namespace kiln::codegen
