// Whether two threads can reach one element, each through one access. It reasons as if integers
// never wrapped and no dividend or factor were negative, so it serves for warnings and not for
// passes.
#pragma once

#include <cstdint>

#include "compiler/analysis/paths.h"
#include "compiler/analysis/uniformity.h"
#include "compiler/analysis/values.h"
#include "compiler/ir/ir.h"

namespace kiln::analysis {

enum class Collision : uint8_t {
  kNever,
  // All that differs between threads was understood, and nothing keeps them apart.
  kLikely,
  kUnknown,
};

// The kernel and its values must outlive it.
class Collisions {
 public:
  Collisions(const ir::Kernel& kernel, const Values& values)
      : kernel_(kernel), values_(values), paths_(kernel), uniformity_(kernel) {}

  // For two iterations of a `parallel` loop, or two threads of one group with no barrier between
  // the accesses. If `loop` is given, `later` is on its next trip.
  Collision Between(const ir::Instruction& earlier, const ir::Instruction& later,
                    const ir::Instruction* loop = nullptr);

 private:
  class Encounter;

  const ir::Kernel& kernel_;
  const Values& values_;
  Paths paths_;
  Uniformity uniformity_;
  int systems_ = 0;
};

}  // namespace kiln::analysis
