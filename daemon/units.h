// Amounts as people type them.
#pragma once

#include <chrono>
#include <cstdint>
#include <optional>
#include <string_view>

namespace kiln::daemon {

// In bytes: `4096`, `512MiB`, `1.5 GB`, `8Gi`. Without the `i`, units are powers of 1000.
std::optional<int64_t> ReadSize(std::string_view text);

// Up to a million seconds: `2.5`, `500ms`, `5 s`, `1m30s`.
std::optional<std::chrono::nanoseconds> ReadDuration(std::string_view text);

}  // namespace kiln::daemon
