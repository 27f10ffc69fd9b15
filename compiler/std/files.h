#pragma once

#include <span>
#include <string_view>

namespace kiln::check {

struct LibraryFile {
  // As messages give it: `std/sort.kiln`.
  std::string_view name;
  std::string_view text;
};

// The files of the standard library, in order of name. embed.cmake writes the definition.
std::span<const LibraryFile> LibraryFiles();

}  // namespace kiln::check
