// Why Vulkan may not offer a GPU that the machine has.
#pragma once

#include <filesystem>
#include <functional>
#include <optional>
#include <string>
#include <vector>

#include "backends/host.h"

namespace kiln::backend {

// What the diagnosis looks at, beside the environment.
struct Machine {
  // Where /dev, /proc, /sys, /etc and /usr lie.
  std::filesystem::path root = "/";
  std::function<std::string(const char* library)> load_error = LibraryError;
  std::function<bool(const std::filesystem::path& node)> may_open = MayOpen;
  std::function<bool()> reports_mig = NvmlReportsMig;
};

// What one maker's GPUs need.
struct Diagnosis {
  struct Need {
    std::string name;
    // What is wrong and what to do about it; empty if the need is met.
    std::string problem;
  };

  // A sentence that names the first problem.
  std::string Summary() const;

  // `an NVIDIA card`
  std::string gpu;
  // Each matters only once those before it are met.
  std::vector<Need> needs;
};

// Nothing if the machine has no such GPU. One that is set aside for a virtual machine is not its.
std::optional<Diagnosis> DiagnoseNvidia(const Machine& machine = {});
// AMD's and Intel's.
std::vector<Diagnosis> DiagnoseMesa(const Machine& machine = {});

}  // namespace kiln::backend
