#pragma once

#include <cstdint>
#include <span>
#include <string>
#include <string_view>
#include <vector>

namespace kiln::v1 {
class Module;
}  // namespace kiln::v1

namespace kiln::lang {

struct Diagnostic {
  enum class Severity : uint8_t { kError, kWarning };
  Severity severity = Severity::kError;
  // As `kiln.v1.Position` counts them; zeros if the place is not known.
  uint32_t line = 0;
  uint32_t column = 0;
  uint32_t length = 0;
  std::string message;
  uint32_t file = 0;
};

using Diagnostics = std::vector<Diagnostic>;

bool HasErrors(std::span<const Diagnostic> diagnostics);

// For each diagnostic `file:line:column: error: message`, then its line of `source` and a caret
// under the place. `source` may be empty. No text ends in a newline.
std::vector<std::string> Render(std::span<const Diagnostic> diagnostics, std::string_view file,
                                std::string_view source);
// The same for a module, whose places may be in several files.
std::vector<std::string> Render(std::span<const Diagnostic> diagnostics, const v1::Module& module,
                                std::string_view source);

// What messages call the file that a `kiln.v1.Position` of the module names.
std::string FileName(const v1::Module& module, uint32_t file);

}  // namespace kiln::lang
