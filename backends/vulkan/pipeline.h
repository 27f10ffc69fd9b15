#pragma once

#include <memory>
#include <string>

#include "absl/status/statusor.h"
#include "backends/reports.h"
#include "backends/vulkan/context.h"

namespace kiln::backend::vulkan {

class ComputePipeline final : public ReportingPipeline {
 public:
  static absl::StatusOr<std::shared_ptr<Pipeline>> Create(const Context& context,
                                                          const codegen::Program& program,
                                                          std::string* compiled);
  ComputePipeline(VkDevice device, const codegen::Program& program)
      : ReportingPipeline(program), device_(device) {}
  ComputePipeline(const ComputePipeline&) = delete;
  ComputePipeline& operator=(const ComputePipeline&) = delete;
  ~ComputePipeline() override { vkDestroyPipeline(device_, handle_, nullptr); }

  VkPipeline handle() const { return handle_; }

 private:
  VkDevice device_;
  VkPipeline handle_ = VK_NULL_HANDLE;
};

}  // namespace kiln::backend::vulkan
