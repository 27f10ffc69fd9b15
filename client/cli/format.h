// Results as text for people.
#pragma once

#include <cstdint>
#include <string>
#include <string_view>

#include "client/cli/table.h"
#include "kiln/client.h"
#include "kiln/host_array.h"
#include "kiln/run.h"

namespace kiln::cli {

// `[2, 3]f32`
std::string FormatType(Dtype dtype, const Shape& shape);
// `1.5 MiB`
std::string FormatSize(uint64_t bytes);
// As measured: `12.50 us`, `3.100 ms`, `4.000 s`.
std::string FormatTime(double seconds);
// As on a clock: `7s`, `2m05s`, `3h20m`.
std::string FormatAge(double seconds);
// `1 run`, `2 runs`. The plural is the singular with an `s` unless it is given.
std::string Counted(uint64_t count, std::string_view singular, std::string_view plural = "");

// These end in a newline. An array is shown as nested lists, with one row a line; past 1,000
// elements, only the ends of each axis.
std::string FormatArray(std::string_view name, const HostArray& array);
std::string FormatProfile(const Done& done);
std::string FormatDevices(const DeviceList& list);

Table WorkspaceTable(const Activity& activity);

}  // namespace kiln::cli
