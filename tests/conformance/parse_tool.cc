// Reads Kiln source from standard input, and writes its wire IR for the reference interpreter.

#include <iostream>
#include <iterator>
#include <string>

#include "compiler/lang/parser.h"

int main() {
  const std::string source(std::istreambuf_iterator<char>(std::cin), {});
  kiln::lang::Diagnostics diagnostics;
  const kiln::v1::Module module = kiln::lang::Parse(source, "test.kiln", diagnostics);
  for (const std::string& text : kiln::lang::Render(diagnostics, "test.kiln", source)) {
    std::cerr << text << '\n';
  }
  return !kiln::lang::HasErrors(diagnostics) && module.SerializeToOstream(&std::cout) ? 0 : 1;
}
