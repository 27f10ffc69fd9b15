#pragma once

#include <cstdint>
#include <vector>

#include "compiler/ir/ir.h"

namespace kiln::analysis {

using Wide = __int128_t;

// Both ends are included.
struct Interval {
  Wide low = 0;
  Wide high = 0;

  static Interval Of(ir::DType dtype);
  bool Fits(ir::DType dtype) const;
};

// An interval for every integer value of a kernel, which holds wherever the value is used.
class Ranges {
 public:
  explicit Ranges(const ir::Kernel& kernel);

  Interval operator[](ir::Value value) const { return intervals_[value]; }
  // The instruction that gives this value never wraps.
  bool Exact(ir::Value value) const { return exact_[value]; }
  // The most times that the instruction may run one of its blocks, up to 2^62.
  int64_t MostRuns(const ir::Instruction& owner) const;

 private:
  void SetCounters(const ir::Kernel& kernel, const ir::Instruction& loop);

  std::vector<Interval> intervals_;
  std::vector<bool> exact_;
};

}  // namespace kiln::analysis
