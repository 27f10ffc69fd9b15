#pragma once

#include <memory>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "backends/device.h"
#include "backends/vulkan/context.h"

namespace kiln::backend::vulkan {

class ComputePipeline final : public Pipeline {
 public:
  static absl::StatusOr<std::shared_ptr<Pipeline>> Create(const Context& context,
                                                          const codegen::Program& program,
                                                          std::string* compiled);
  explicit ComputePipeline(VkDevice device) : device_(device) {}
  ComputePipeline(const ComputePipeline&) = delete;
  ComputePipeline& operator=(const ComputePipeline&) = delete;
  ~ComputePipeline() override { vkDestroyPipeline(device_, handle_, nullptr); }

  VkPipeline handle() const { return handle_; }
  // For each site, the length of a record that it prints.
  const std::vector<int>& record_words() const { return record_words_; }

 private:
  VkDevice device_;
  VkPipeline handle_ = VK_NULL_HANDLE;
  std::vector<int> record_words_;
};

}  // namespace kiln::backend::vulkan
