// Results as text for people.
#pragma once

#include <string>

#include "kiln/client.h"
#include "kiln/host_array.h"
#include "kiln/run.h"

namespace kiln::cli {

// `[2, 3]f32`
std::string FormatType(const HostArray& array);

// As nested lists, with one row a line. Past 1,000 elements only the ends of each axis are shown.
std::string FormatElements(const HostArray& array);

// These end in a newline.
std::string FormatTimings(const Done& done);
std::string FormatDevices(const DeviceList& list);

}  // namespace kiln::cli
