// Small helpers for WebGPU's C API.
#pragma once

#include <wgpu.h>

#include <memory>
#include <string>
#include <string_view>

namespace kiln::backend::webgpu {

template <typename Object, void (*release)(Object*)>
struct Releaser {
  void operator()(Object* object) const { release(object); }
};

template <typename Object, void (*release)(Object*)>
using Owned = std::unique_ptr<Object, Releaser<Object, release>>;

using BindGroupHandle = Owned<WGPUBindGroupImpl, wgpuBindGroupRelease>;
using BindGroupLayoutHandle = Owned<WGPUBindGroupLayoutImpl, wgpuBindGroupLayoutRelease>;
using BufferHandle = Owned<WGPUBufferImpl, wgpuBufferRelease>;
using CommandBufferHandle = Owned<WGPUCommandBufferImpl, wgpuCommandBufferRelease>;
using EncoderHandle = Owned<WGPUCommandEncoderImpl, wgpuCommandEncoderRelease>;
using InstanceHandle = Owned<WGPUInstanceImpl, wgpuInstanceRelease>;
using PassHandle = Owned<WGPUComputePassEncoderImpl, wgpuComputePassEncoderRelease>;
using PipelineHandle = Owned<WGPUComputePipelineImpl, wgpuComputePipelineRelease>;
using PipelineLayoutHandle = Owned<WGPUPipelineLayoutImpl, wgpuPipelineLayoutRelease>;
using QuerySetHandle = Owned<WGPUQuerySetImpl, wgpuQuerySetRelease>;
using ShaderHandle = Owned<WGPUShaderModuleImpl, wgpuShaderModuleRelease>;

inline WGPUStringView View(std::string_view text) { return {text.data(), text.size()}; }

inline std::string Text(WGPUStringView view) {
  if (view.data == nullptr) return "";
  return view.length == WGPU_STRLEN ? std::string(view.data) : std::string(view.data, view.length);
}

}  // namespace kiln::backend::webgpu
