// From the words of the command line to the arguments of a run.
#pragma once

#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "kiln/files.h"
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

// A number or a list, for where there is no parameter: it is f32 or bool unless `dtype` says.
HostArray ParseArray(const Assignment& given, std::optional<Dtype> dtype);

// A file that is open but not read, and the dtype that its parameter takes.
struct FileArgument {
  std::string name;
  StoredArray array;
  Dtype dtype;
};
struct ParsedArguments {
  // All but the files.
  Arguments arguments;
  std::vector<FileArgument> files;
};
ParsedArguments ParseArguments(std::span<const Assignment> given, const Signature& signature,
                               const Generics& generics, bool has_workspace);

}  // namespace kiln::cli
