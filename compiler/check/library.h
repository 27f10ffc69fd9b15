// Finds the definitions of the standard library. A file is parsed when one of its names is first
// asked for, and then kept. Safe to call from any thread.
#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "compiler/check/unit.h"
#include "kiln/v1/ir.pb.h"

namespace kiln::check {

// Renames each public kernel or graph to `std.NAME`. That is its only name, so `std.max` does not
// hide the built-in `max` from its own file.
void QualifyEntries(v1::Module& module);

// `name` is `std.NAME`, or a private `_name`. Null if there is none.
const Unit::Item* FindInLibrary(std::string_view name);

// Each `std.NAME`, in order.
std::vector<std::string_view> LibraryEntries();

// What to tell someone whose `std.NAME` was not found.
std::string AdviseOnLibraryName(std::string_view name);

}  // namespace kiln::check
