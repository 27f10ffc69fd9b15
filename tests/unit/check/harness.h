#pragma once

#include <filesystem>
#include <string>
#include <string_view>
#include <vector>

#include "compiler/check/check.h"

namespace kiln::check {

// A source text, parsed and checked.
struct Checked {
  explicit Checked(std::string text, std::string_view file = "test.kiln");

  // The diagnostics so far, as the user sees them.
  std::string Rendered() const;
  Instance Typical(std::string_view entry = "") const;
  absl::StatusOr<ir::Plan> Plan(const Instance& instance);
  absl::StatusOr<ir::Plan> Plan(std::string_view entry = "") { return Plan(Typical(entry)); }

  std::string source;
  lang::Diagnostics diagnostics;
  v1::Module module;
  std::vector<v1::Signature> signatures;
};

std::string ReadText(const std::filesystem::path& path);

}  // namespace kiln::check
