#include "backends/vulkan/pipeline.h"

#include <string>
#include <string_view>

#include "absl/cleanup/cleanup.h"
#include "backends/vulkan/api.h"
#include "common/status.h"

namespace kiln::backend::vulkan {
namespace {

// Empty if the driver cannot give it.
std::string CacheData(VkDevice device, VkPipelineCache cache) {
  size_t size = 0;
  if (vkGetPipelineCacheData(device, cache, &size, nullptr) != VK_SUCCESS) return "";
  std::string data(size, '\0');
  if (vkGetPipelineCacheData(device, cache, &size, data.data()) != VK_SUCCESS) return "";
  data.resize(size);
  return data;
}

}  // namespace

absl::StatusOr<std::shared_ptr<Pipeline>> ComputePipeline::Create(const Context& context,
                                                                  const codegen::Program& program,
                                                                  std::string* compiled) {
  VkDevice device = context.device;
  const Capabilities& capabilities = context.capabilities;

  const VkShaderModuleCreateInfo module_info{.sType = VK_STRUCTURE_TYPE_SHADER_MODULE_CREATE_INFO,
                                             .codeSize = program.spirv.size() * sizeof(uint32_t),
                                             .pCode = program.spirv.data()};
  VkShaderModule shader = VK_NULL_HANDLE;
  KILN_RETURN_IF_ERROR(
      Check(vkCreateShaderModule(device, &module_info, nullptr, &shader), "load a shader"));
  const absl::Cleanup drop_shader = [&] { vkDestroyShaderModule(device, shader, nullptr); };

  // A VkPipelineCache for each program, so that storing one costs the same however many there are.
  const std::string_view found = compiled ? *compiled : std::string_view();
  const VkPipelineCacheCreateInfo cache_info{
      .sType = VK_STRUCTURE_TYPE_PIPELINE_CACHE_CREATE_INFO,
      .initialDataSize = found.size(),
      .pInitialData = found.empty() ? nullptr : found.data()};
  VkPipelineCache cache = VK_NULL_HANDLE;
  KILN_RETURN_IF_ERROR(
      Check(vkCreatePipelineCache(device, &cache_info, nullptr, &cache), "create a cache"));
  const absl::Cleanup drop_cache = [&] { vkDestroyPipelineCache(device, cache, nullptr); };

  VkComputePipelineCreateInfo info{
      .sType = VK_STRUCTURE_TYPE_COMPUTE_PIPELINE_CREATE_INFO,
      .stage = {.sType = VK_STRUCTURE_TYPE_PIPELINE_SHADER_STAGE_CREATE_INFO,
                .stage = VK_SHADER_STAGE_COMPUTE_BIT,
                .module = shader,
                .pName = "main"},
      .layout = context.layout};
  VkPipelineShaderStageRequiredSubgroupSizeCreateInfo subgroups{
      .sType = VK_STRUCTURE_TYPE_PIPELINE_SHADER_STAGE_REQUIRED_SUBGROUP_SIZE_CREATE_INFO,
      .requiredSubgroupSize = static_cast<uint32_t>(capabilities.info.target.subgroup_size)};
  if (capabilities.subgroups_vary) Prepend(info.stage.pNext, subgroups);
  if (program.full_subgroups) {
    info.stage.flags = VK_PIPELINE_SHADER_STAGE_CREATE_REQUIRE_FULL_SUBGROUPS_BIT;
  }
  auto pipeline = std::make_shared<ComputePipeline>(device, program);
  KILN_RETURN_IF_ERROR(
      Check(vkCreateComputePipelines(device, cache, 1, &info, nullptr, &pipeline->handle_),
            "compile a kernel for the device"));
  if (compiled != nullptr && found.empty()) *compiled = CacheData(device, cache);
  return pipeline;
}

}  // namespace kiln::backend::vulkan
