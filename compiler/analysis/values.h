#pragma once

#include <cstdint>
#include <optional>
#include <span>
#include <vector>

#include "compiler/ir/ir.h"

namespace kiln::analysis {

// Where each value of a function comes from. The function must outlive it.
class Values {
 public:
  explicit Values(const ir::Function& function);

  ir::Type type(ir::Value value) const { return function_.types[value]; }
  // The instruction that has it as a result or as a block's argument; null for a parameter.
  const ir::Instruction* Source(ir::Value value) const { return entries_[value].source; }
  // Its instruction, if it is the result of that operation.
  const ir::Instruction* ResultOf(ir::Op op, ir::Value value) const;
  // For an integer or bool constant.
  std::optional<int64_t> Constant(ir::Value value) const;
  // It follows from the parameters alone, so the host can compute it.
  bool AtLaunch(ir::Value value) const { return entries_[value].at_launch; }
  int Uses(ir::Value value) const { return entries_[value].uses; }

 private:
  struct Entry {
    const ir::Instruction* source = nullptr;
    bool at_launch = false;
    int uses = 0;
  };

  const ir::Function& function_;
  std::vector<Entry> entries_;
};

// It reads or writes elements of the array that is its first operand.
bool IsAccess(ir::Op op);
// The subscripts of such an instruction.
std::span<const ir::Value> Subscripts(const ir::Instruction& access, const Values& values);
// The kernel's kParallel or kWorkgroup.
const ir::Instruction& Grid(const ir::Kernel& kernel);
// Control may leave from inside the instruction for somewhere other than its end.
bool MayLeave(const ir::Instruction& instruction);
// The bytes of one kShared, and of all in the kernel. Each is padded to 16, the widest access.
int64_t SharedBytes(const ir::Instruction& shared, const Values& values);
int64_t SharedBytes(const ir::Kernel& kernel);

// Whether `test` holds for an instruction of the block, at any depth.
template <typename Test>
bool Contains(const ir::Block& block, const Test& test) {
  for (const ir::Instruction& instruction : block.instructions) {
    if (test(instruction)) return true;
    for (const ir::Block& inner : instruction.blocks) {
      if (Contains(inner, test)) return true;
    }
  }
  return false;
}

}  // namespace kiln::analysis
