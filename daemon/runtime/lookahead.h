#pragma once

#include <memory>

#include "daemon/runtime/interpreter.h"
#include "daemon/runtime/programs.h"

namespace kiln::daemon {

// Has the programs compiled that a run will launch next, so that they are made side by side and not
// each when it is reached. It runs `ahead`, a copy of the run's interpreter, with no device, up to
// the first thing that only a device can tell. It passes over tuned calls.
void CompileAhead(Programs& programs, Job& job, Scheduler& device,
                  const std::shared_ptr<const Plan>& plan, Interpreter ahead);

}  // namespace kiln::daemon
