#pragma once

#include <memory>
#include <vector>

#include "absl/status/statusor.h"
#include "backends/reports.h"
#include "backends/webgpu/api.h"
#include "backends/webgpu/context.h"

namespace kiln::backend::webgpu {

class ComputePipeline final : public ReportingPipeline {
 public:
  // A shader that wgpu refuses is kInternal.
  static absl::StatusOr<std::shared_ptr<ComputePipeline>> Create(Context& context,
                                                                 const codegen::Program& program);
  explicit ComputePipeline(const codegen::Program& program)
      : ReportingPipeline(program), bindings_(program.bindings) {}

  WGPUComputePipeline handle() const { return handle_.get(); }
  // Its uniform buffer takes a dynamic offset.
  WGPUBindGroupLayout layout() const { return layout_.get(); }
  const std::vector<codegen::Program::Binding>& bindings() const { return bindings_; }

 private:
  absl::Status Compile(Context& context, const codegen::Program& program);

  std::vector<codegen::Program::Binding> bindings_;
  BindGroupLayoutHandle layout_;
  PipelineHandle handle_;
};

}  // namespace kiln::backend::webgpu
