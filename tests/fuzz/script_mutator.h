#pragma once

#include <vector>

#include "tests/fuzz/script.pb.h"

namespace kiln::fuzz {

// The paragraphs of requests.txtpb.
const std::vector<Script>& SeedScripts();

// Sets, adds or removes values of a few fields. A new value is one that the field has in the script
// or in a seed, or else an awkward one of its type.
void MutateScript(Script& script, unsigned seed);

// Merges the donor's steps into the script's, and keeps the order of each.
Script Interleave(const Script& script, const Script& donor, unsigned seed);

}  // namespace kiln::fuzz
