// The limits on all tenants together.
#pragma once

#include <array>
#include <cstddef>
#include <cstdint>

#include "daemon/runtime/allowance.h"

namespace kiln::daemon {

inline constexpr auto kCaps = std::to_array<LimitInfo>({
    {"max_connections"},
    {"request_memory", Unit::kBytes},
    {"max_programs"},
});

// In the order of `kCaps`.
using CapSettings = std::array<int64_t, kCaps.size()>;
inline constexpr CapSettings kDefaultCaps = {4096, int64_t{2} << 30, 16384};

struct Caps {
  std::array<Allowance*, kCaps.size()> List() { return {&connections, &requests, &programs}; }
  void Configure(const CapSettings& limits) {
    for (size_t i = 0; i < limits.size(); ++i) List()[i]->set_limit(limits[i]);
  }

  Allowance connections{kCaps[0], "", kDefaultCaps[0]};
  Allowance requests{kCaps[1], "", kDefaultCaps[1]};
  Allowance programs{kCaps[2], "", kDefaultCaps[2]};
};

}  // namespace kiln::daemon
