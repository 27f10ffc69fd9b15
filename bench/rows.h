// What is measured. A new row is an entry in kernels.kiln, a function in rows.cc, and its peer in
// peer.py.
#pragma once

#include <cstddef>
#include <functional>
#include <span>
#include <string_view>

#include "kiln/kiln.h"

namespace kiln::bench {

// One entry with its arrays on the device, to be run again and again.
struct Work {
  Arguments arguments;
  // What one run must read and write.
  size_t bytes = 0;
  // Throws unless the arrays hold the result of that many runs.
  std::function<void(int runs)> verify;
};

struct Row {
  std::string_view entry;
  Work (*prepare)(const Client& client, size_t elements);
};

std::span<const Row> Rows();

}  // namespace kiln::bench
