#include "backends/webgpu/pipeline.h"

#include <functional>
#include <future>
#include <string>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_replace.h"
#include "common/status.h"
#include "compiler/emit/abi.h"

namespace kiln::backend::webgpu {
namespace {

BindGroupLayoutHandle CreateLayout(WGPUDevice device, const codegen::Program& program) {
  std::vector<WGPUBindGroupLayoutEntry> entries;
  const auto add = [&](uint32_t binding, WGPUBufferBindingLayout buffer) {
    entries.push_back(
        {.binding = binding, .visibility = WGPUShaderStage_Compute, .buffer = buffer});
  };
  add(abi::kArgumentsBinding, {.type = WGPUBufferBindingType_Uniform, .hasDynamicOffset = 1});
  add(abi::kStatusBinding, {.type = WGPUBufferBindingType_Storage});
  uint32_t next = abi::kFirstArrayBinding;
  for (const codegen::Program::Binding& array : program.bindings) {
    add(next++, {.type = array.written ? WGPUBufferBindingType_Storage
                                       : WGPUBufferBindingType_ReadOnlyStorage});
  }
  const WGPUBindGroupLayoutDescriptor descriptor = {.entryCount = entries.size(),
                                                    .entries = entries.data()};
  return BindGroupLayoutHandle(wgpuDeviceCreateBindGroupLayout(device, &descriptor));
}

}  // namespace

absl::StatusOr<std::shared_ptr<ComputePipeline>> ComputePipeline::Create(
    Context& context, const codegen::Program& program) {
  auto pipeline = std::make_shared<ComputePipeline>(program);
  // A panic leaves its mark on the thread, so that is not the caller's.
  KILN_RETURN_IF_ERROR(std::async([&] { return pipeline->Compile(context, program); }).get());
  return pipeline;
}

absl::Status ComputePipeline::Compile(Context& context, const codegen::Program& program) {
  WGPUDevice device = context.device();
  PipelineLayoutHandle groups;
  KILN_RETURN_IF_ERROR(context.Check("lay out a kernel's bindings", [&] {
    layout_ = CreateLayout(device, program);
    WGPUBindGroupLayoutImpl* const group = layout_.get();
    const WGPUPipelineLayoutDescriptor descriptor = {.bindGroupLayoutCount = 1,
                                                     .bindGroupLayouts = &group};
    groups.reset(wgpuDeviceCreatePipelineLayout(device, &descriptor));
  }));

  // The daemon adds a comment so that no driver takes one tenant's program for another's. Comments
  // do not reach the driver, but the name of the entry point does.
  const std::string entry = absl::StrCat("main_", std::hash<std::string>()(program.source), "x");
  const std::string text =
      absl::StrReplaceAll(program.source, {{"fn main(", absl::StrCat("fn ", entry, "(")}});
  const WGPUShaderSourceWGSL source = {.chain = {.sType = WGPUSType_ShaderSourceWGSL},
                                       .code = View(text)};
  const WGPUShaderModuleDescriptor module = {.nextInChain = &source.chain};
  ShaderHandle shader;
  KILN_RETURN_IF_ERROR(context.CheckRisky(
      "load a shader", [&] { shader.reset(wgpuDeviceCreateShaderModule(device, &module)); }));

  const WGPUComputePipelineDescriptor descriptor = {
      .layout = groups.get(), .compute = {.module = shader.get(), .entryPoint = View(entry)}};
  return context.CheckRisky("compile a kernel for the device", [&] {
    handle_.reset(wgpuDeviceCreateComputePipeline(device, &descriptor));
  });
}

}  // namespace kiln::backend::webgpu
