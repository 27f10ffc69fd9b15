// What fusion must know of one launch, in terms that can be compared with another's.
#pragma once

#include <cstddef>
#include <cstdint>
#include <optional>
#include <utility>
#include <vector>

#include "compiler/analysis/linear.h"
#include "compiler/ir/ir.h"
#include "compiler/plan/survey.h"

namespace kiln::plan {

// An axis whose subscripts tell one counter's iterations apart: they are all
// `step * counter + shift + k`, with k from `low` to `high`, a span that is shorter than a step.
struct Owner {
  size_t axis = 0;
  int64_t step = 1;
  std::vector<analysis::Linear::Term> shift;
  int64_t low = 0;
  int64_t high = 0;

  // Takes in the subscripts of `other`, if the result is still an owner.
  bool Absorb(const Owner& other);
  friend bool operator==(const Owner&, const Owner&) = default;
};

// How one loop, or several, use an array.
struct Usage {
  View view;
  ir::ArrayParameter parameter;
  // The extent of its first subscript, if it has one.
  Number extent = 0;
  // One for each counter if every iteration keeps to elements of its own, and otherwise none.
  std::vector<Owner> owners;
  // Those elements differ only by constants, and no access is atomic, so variables can hold them.
  bool few = false;
  // The first access is a store that every iteration reaches.
  bool stores_first = false;
  bool assigns_all = false;

  // Each iteration has just one element.
  bool single() const;
};

struct Loop {
  // An index and an extent.
  using Check = std::pair<Number, Number>;

  // Its place in its block.
  size_t at = 0;
  const ir::Instruction* launch = nullptr;
  const ir::Kernel* kernel = nullptr;
  // The operands of its kParallel.
  Numbers ranges;
  std::vector<Usage> arrays;
  // The checks that every iteration makes, and those that might fail.
  std::vector<Check> certain;
  std::vector<Check> doubtful;
  // It prints or asserts.
  bool speaks = false;
  // It only stores into one array, unchecked, as `fill` does.
  bool fills = false;
  // Its share of a fused kernel's size, and of the partial results that one has room for.
  int64_t cost = 0;
  int partials = 0;
};

// Past this, a kernel is bound by arithmetic, and a larger one would only compile more slowly.
inline constexpr int64_t kMostCost = 2048;
// As many as ReduceUpdates keeps; any more would become atomics.
inline constexpr int kMostPartials = 8;

class Loops {
 public:
  Loops(const ir::Plan& plan, Survey& survey)
      : plan_(plan), survey_(survey), patterns_(plan.kernels.size()) {}

  // Nothing unless it launches a `parallel` loop that is small enough to fuse.
  std::optional<Loop> Describe(const ir::Instruction& instruction, size_t at);

 private:
  Numbers NumberValues(const Loop& loop);

  const ir::Plan& plan_;
  Survey& survey_;
  // For each kernel, a loop with the kernel's own values in the place of numbers.
  std::vector<std::optional<Loop>> patterns_;
};

}  // namespace kiln::plan
