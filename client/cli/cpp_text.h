// A module's names and text as C++ can hold them.
#pragma once

#include <set>
#include <string>
#include <string_view>

namespace kiln::cli {

// `blur_down` gives `BlurDown`.
std::string CamelCase(std::string_view name);

// The namespace for the module of a file with this stem.
std::string NamespaceFor(std::string_view stem);
// Whether it is `a` or `a::b`, of names that a header is free to declare.
bool IsNamespace(std::string_view text);

std::string StringLiteral(std::string_view bytes);
// One line, which ends in a newline.
std::string LineComment(std::string_view text);

// The identifiers of one scope.
class Identifiers {
 public:
  // `wanted`, with underscores after it until it is neither reserved nor taken.
  std::string Take(std::string_view wanted);

  const std::set<std::string>& taken() const { return taken_; }

 private:
  std::set<std::string> taken_;
};

}  // namespace kiln::cli
