// What uploads and downloads take.
#pragma once

#include <cstddef>
#include <cstdint>
#include <functional>
#include <span>
#include <stop_token>

#include "kiln/call.h"

namespace kiln {

// These give or take an array's row-major bytes in pieces of whole elements, at most 2 MiB each.
// They are called from several threads at once and in any order, and what they throw ends the
// transfer. A source is asked again for what a broken connection lost; a sink gets each byte once.
using ByteSource = std::function<void(uint64_t offset, std::span<std::byte> into)>;
using ByteSink = std::function<void(uint64_t offset, std::span<const std::byte> bytes)>;

// In bytes. It is called from any thread, but one call at a time, and `done` never falls.
using Progress = std::function<void(uint64_t done, uint64_t total)>;

inline constexpr int kDefaultConnections = 8;
// They take about 13 s in all.
inline constexpr int kDefaultRetries = 8;

// NOLINTBEGIN(readability-redundant-member-init): so that any field may be left out unwarned.
struct TransferOptions {
  Timeout timeout = std::nullopt;
  std::stop_token stop{};
  Progress progress{};
  // The most to use at once, from 1 to 64.
  int connections = kDefaultConnections;
  // How often in a row a connection may break, or fail to be made, with nothing gained.
  int retries = kDefaultRetries;
  // Download the array as it is, even if a failed run or upload has left it marked.
  bool accept_incomplete = false;
};
// NOLINTEND(readability-redundant-member-init)

}  // namespace kiln
