#pragma once

#include <cstdint>
#include <span>
#include <string>
#include <string_view>

namespace kiln::backend {

std::string FormatUuid(std::span<const uint8_t, 16> bytes);

// For a device that has none of its own. The same text always gives the same one.
std::string UuidFrom(std::string_view text);

}  // namespace kiln::backend
