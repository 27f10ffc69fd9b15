// .kiln files, as far as the command reads them itself.
#pragma once

#include <memory>
#include <set>
#include <string>
#include <string_view>
#include <vector>

#include "compiler/lang/diagnostic.h"
#include "kiln/v1/signature.pb.h"

namespace kiln::cli {

struct Source {
  std::string path;
  std::string text;
  std::shared_ptr<const v1::Module> module;
};

// Throws all the diagnostics if one of them is an error.
std::vector<std::string> RenderWarnings(const Source& source, const lang::Diagnostics& found);

// Reads and parses. Syntax errors are thrown as `Client::Compile` throws them.
Source ReadSource(const std::string& path);

// In a file's place, `std.NAME` is an entry of the standard library.
bool NamesLibraryEntry(std::string_view file);
// The empty module that such an entry runs in.
Source NoSource();

// Checks it as the daemon would, shows the warnings, and gives the signatures. With `library` it is
// a file of the standard library.
std::vector<v1::Signature> CheckSource(const Source& source, bool library);

// What an entry can send back beside its parameters.
struct Products {
  std::set<std::string> emitted;
  std::set<std::string> returned;
};
Products ProductsOf(const Source& source, std::string_view entry);

}  // namespace kiln::cli
