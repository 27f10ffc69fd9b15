#pragma once

#include "bench/echo.h"
#include "kiln/kiln.h"

namespace kiln::bench {

// Prints the time of a launch with the read of its result beside a ping's, and the rate of so many
// pipelined launches beside that of a loop in the daemon. It throws if a result is wrong.
void MeasurePipelining(const Client& client, const EchoServer& echo, int launches);

}  // namespace kiln::bench
