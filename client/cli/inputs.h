// Files of arrays, as the command line names them.
#pragma once

#include <optional>
#include <string>
#include <string_view>

#include "kiln/files.h"

namespace kiln::cli {

// `FILE`, or `FILE:NAME` for an array of an archive.
struct Input {
  std::string path;
  std::optional<std::string> member;
};

// Either part may have colons of its own, so what exists decides. Nothing if no file does.
std::optional<Input> FindInput(const std::string& word);

// If `input` names no member: the array called `name`, or else the only one.
StoredArray OpenInput(const ArrayFile& file, const Input& input, std::string_view name);

}  // namespace kiln::cli
