// `kiln generate`: the C++ header for a module.
#pragma once

#include <string>

namespace kiln::cli {

struct GenerateOptions {
  std::string file;
  // Standard output if empty.
  std::string output;
  // From the file's name if empty.
  std::string cpp_namespace;
};

void Generate(const GenerateOptions& options);

}  // namespace kiln::cli
