#pragma once

#include <string>

#include "daemon/runtime/runtime.h"

namespace kiln::daemon {

// For when every call has ended and every workspace is closed. Names a quota or device whose use
// does not return to zero within a minute; empty if there is none. Cached modules may stay.
std::string AwaitLeftovers(Runtime& runtime);

}  // namespace kiln::daemon
