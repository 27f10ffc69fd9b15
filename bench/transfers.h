#pragma once

#include <sys/types.h>

#include <cstddef>
#include <optional>

#include "kiln/kiln.h"

namespace kiln::bench {

// Uploads and downloads random bytes, beside one TCP socket on loopback, and prints a table of the
// rates and of how much each process grew. `daemon` is its process, if that is known.
void MeasureTransfers(const Client& client, const Device& device, std::optional<pid_t> daemon,
                      size_t bytes, int connections);

}  // namespace kiln::bench
