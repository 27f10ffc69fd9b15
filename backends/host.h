// What discovery learns from the operating system. `root` is where /proc, /sys and /dev lie.
#pragma once

#include <cstdint>
#include <filesystem>
#include <string>

namespace kiln::backend {

// Empty if the file cannot be read.
std::string FirstWord(const std::filesystem::path& file);

// The size of the RAM, or the tightest limit of this process's cgroups if that is lower.
int64_t HostMemoryBytes(const std::filesystem::path& root = "/");

// How many processors this process may run on, or its cgroups' tightest quota, rounded up.
int HostProcessors(const std::filesystem::path& root = "/");

// `name` in ../lib/kiln from the running program, with links resolved. Empty if it is not there.
std::filesystem::path BundledFile(const std::string& name);

// Why a shared library does not load. Empty if it does.
std::string LibraryError(const char* name);

// Whether this process may read and write it. For a device, that takes its cgroup's leave too.
bool MayOpen(const std::filesystem::path& node);

// Whether NVIDIA's management library is there, and says that a card is in MIG mode.
bool NvmlReportsMig();

}  // namespace kiln::backend
