#pragma once

#include <vector>

#include "compiler/ir/ir.h"

namespace kiln::analysis {

// A read and a write of one shared array with no barrier between them on some path.
struct Hazard {
  const ir::Instruction* read = nullptr;
  const ir::Instruction* write = nullptr;
  bool read_first = false;
  // The loop on whose next trip the second comes, if there is one.
  const ir::Instruction* loop = nullptr;
};

// Every read that has such a write is in at least one.
std::vector<Hazard> FindHazards(const ir::Kernel& kernel);

}  // namespace kiln::analysis
