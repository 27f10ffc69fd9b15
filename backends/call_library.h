// For NVIDIA's libraries, which are opened as the daemon runs and whose headers the build lacks.
#pragma once

#include <dlfcn.h>

#include "absl/status/status.h"
#include "absl/strings/str_cat.h"

namespace kiln::backend {

// Calls a C function that takes exactly these types, and gives zero or the number of an error.
template <typename... Arguments>
absl::Status CallLibrary(void* library, const char* name, Arguments... arguments) {
  const auto function = reinterpret_cast<int (*)(Arguments...)>(dlsym(library, name));
  if (function == nullptr) return absl::NotFoundError(absl::StrCat("the driver has no ", name));
  const int result = function(arguments...);
  if (result == 0) return absl::OkStatus();
  return absl::UnavailableError(absl::StrCat(name, " gave error ", result));
}

}  // namespace kiln::backend
