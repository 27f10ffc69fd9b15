// From the words of the command line to the arguments of a run.
#pragma once

#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "kiln/module.h"
#include "kiln/value.h"

namespace kiln::cli {

// `NAME=VALUE`
struct Assignment {
  std::string name;
  std::string value;
};

// `form` is how a message shows what was expected.
std::vector<Assignment> ParseAssignments(std::span<const std::string> words, std::string_view form);

Generics ParseGenerics(std::span<const Assignment> given, const Signature& signature);

// Nothing if it is generic, and left to the arguments.
std::optional<Dtype> DtypeOf(const Parameter& parameter, const Generics& generics);

// Reads the files, and converts them to their parameters' dtypes with a note.
Arguments ParseArguments(std::span<const Assignment> given, const Signature& signature,
                         const Generics& generics, bool has_workspace);

}  // namespace kiln::cli
