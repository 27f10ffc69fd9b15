// The faults and prints that kernels leave in their batch's abi::Status.
#pragma once

#include <span>
#include <vector>

#include "backends/device.h"
#include "compiler/emit/abi.h"

namespace kiln::backend {

class ReportingPipeline : public Pipeline {
 public:
  explicit ReportingPipeline(const codegen::Program& program);

  // For each site, the length of a record that it prints.
  const std::vector<int>& record_words() const { return record_words_; }

 private:
  std::vector<int> record_words_;
};

// Gives them to `outcome`, and sets the words that the prints took to zero again. Every pipeline of
// the batch must be a ReportingPipeline.
void ReadReports(abi::Status* status, std::span<const Command> batch, Outcome& outcome);

}  // namespace kiln::backend
