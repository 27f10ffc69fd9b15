#pragma once

#include "tests/fuzz/script.pb.h"

namespace kiln::fuzz {

// Makes the script's calls to a Runtime with no GPU, which lasts as long as the process, and then
// closes all workspaces. It aborts on an INTERNAL status, a hang, a response that has the other
// tenant's marker, and anything that is still held at the end.
//
// The calls of a seed have all the time that they need, and must succeed.
void Play(const Script& script, bool seed);

}  // namespace kiln::fuzz
