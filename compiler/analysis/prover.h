#pragma once

#include <optional>
#include <vector>

#include "compiler/analysis/linear.h"
#include "compiler/analysis/ranges.h"
#include "compiler/analysis/values.h"

namespace kiln::analysis {

// Shows that linear forms are not negative, from what is known at a point of a kernel. The caller
// walks the kernel in order, telling it of each instruction, loop and branch on the way.
class Prover {
 public:
  explicit Prover(const ir::Kernel& kernel);

  const Linear& Form(ir::Value value) const { return forms_[value]; }
  Interval Bounds(const Linear& form) const;

  // Facts are forgotten in the reverse of the order they were learnt.
  size_t Mark() const { return learnt_.size(); }
  void ForgetSince(size_t mark);
  void LearnResult(const ir::Instruction& instruction);
  void LearnCounters(const ir::Instruction& loop);
  void LearnCondition(ir::Value condition, bool holds, int depth = 0);

  bool NotNegative(const Linear& form) const;
  // The least value that the form takes as the loops around it run, in terms of values that are
  // known at launch.
  std::optional<Linear> Least(Linear form) const;

 private:
  struct Fact {
    // It is not negative.
    Linear form;
    // It is the bound of a loop's counter, which some trip reaches.
    bool reached = false;
  };

  // Learns `high - low + slack >= 0`.
  void Learn(const Linear& low, const Linear& high, int64_t slack, bool reached = false);
  void LearnRange(ir::Value counter, const Linear& start, const Linear& end);
  bool Prove(const Linear& goal, int& fuel) const;

  const ir::Kernel& kernel_;
  Values values_;
  Ranges ranges_;
  LinearForms forms_;
  // Filed under the newest value in each, so that using one leaves only older values.
  std::vector<std::vector<Fact>> facts_;
  std::vector<ir::Value> learnt_;
};

}  // namespace kiln::analysis
