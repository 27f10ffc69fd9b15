// What discovery learns from the operating system. `root` is where /proc, /sys and /dev lie.
#pragma once

#include <cstdint>
#include <filesystem>
#include <string>

#include "absl/functional/function_ref.h"

namespace kiln::backend {

// The size of the RAM, or the tightest limit of this process's cgroups if that is lower.
int64_t HostMemoryBytes(const std::filesystem::path& root = "/");

// How many processors this process may run on, or its cgroups' tightest quota, rounded up.
int HostProcessors(const std::filesystem::path& root = "/");

// `name` in ../lib/kiln from the running program, with links resolved. Empty if it is not there.
std::filesystem::path BundledFile(const std::string& name);

// Why a shared library does not load. Empty if it does.
std::string LibraryError(const char* name);

// The likely reason that Vulkan does not offer the machine's NVIDIA card. Empty if it has none.
std::string DiagnoseNvidia(const std::filesystem::path& root = "/",
                           absl::FunctionRef<std::string(const char*)> load = LibraryError);

}  // namespace kiln::backend
