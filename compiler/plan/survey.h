// What one walk through a plan tells of its values and buffers.
#pragma once

#include <cstddef>
#include <span>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "compiler/ir/builder.h"
#include "compiler/ir/ir.h"

namespace kiln::plan {

// Values with the same number are equal, whether the plan or a kernel computes them.
using Number = ir::Value;
using Numbers = std::vector<Number>;

// The operands that make up a view (ir.h).
using View = std::span<const ir::Value>;
View TakeView(std::span<const ir::Value>& operands, int rank);
inline std::span<const ir::Value> ShapeOf(View view) {
  return view.subspan(2, view.size() / 2 - 1);
}

// The launch that starts a temporary or an output as zeros.
inline bool IsZeroing(const ir::Kernel& kernel) { return kernel.implicit && kernel.name == "zero"; }

// A buffer that the plan allocates.
struct Temporary {
  struct Zeroing {
    const ir::Block* block = nullptr;
    size_t at = 0;
    ir::Instruction launch;
    Numbers view;
  };
  const ir::Block* block = nullptr;
  size_t at = 0;
  ir::Instruction allocation;
  std::vector<Zeroing> zeroings;
  // As an operand of anything but those.
  int uses = 0;
  // Another value may come to hold it, as after a `swap`.
  bool escapes = false;
};

class Survey {
 public:
  // Also removes the kDisjoint tests that cannot fail, which would keep temporaries in use.
  explicit Survey(ir::Plan& plan);

  Number operator[](ir::Value value) const { return numbers_[value]; }
  Numbers operator[](std::span<const ir::Value> values) const;
  // Its values are the numbers.
  ir::Builder& numbering() { return numbering_; }
  // Numbers the results of an instruction of `function`, given the numbers of its operands.
  void Define(const ir::Function& function, const ir::Instruction& instruction, Numbers& numbers);
  // A number that stands for this list of them.
  Number NumberOf(Numbers list, ir::Type type);

  // Null unless the value is the result of a kAllocate.
  const Temporary* Find(ir::Value buffer) const;
  // No other value refers to this buffer.
  bool IsPrivate(ir::Value buffer) const;

 private:
  void Visit(ir::Block& block);
  void CountUses(const ir::Instruction& instruction, const ir::Block& block, size_t at);
  bool CannotFail(const ir::Instruction& disjoint) const;

  const ir::Plan& plan_;
  ir::Function numbered_;
  ir::Builder numbering_;
  Numbers numbers_;
  absl::flat_hash_map<Numbers, Number> lists_;
  // What each variable is known to hold at the point that the walk has reached.
  absl::flat_hash_map<ir::Value, Number> cells_;
  absl::flat_hash_map<ir::Value, Temporary> temporaries_;
};

}  // namespace kiln::plan
