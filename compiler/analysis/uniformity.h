#pragma once

#include <cstdint>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "compiler/ir/ir.h"

namespace kiln::analysis {

// The widest set of threads that agree on something.
enum class Agreement : uint8_t { kGroup, kSubgroup, kNone };

// Finds which threads of a group reach each instruction together. The kernel must outlive it.
class Uniformity {
 public:
  explicit Uniformity(const ir::Kernel& kernel);

  Agreement Of(ir::Value value) const { return nodes_[value].agreement; }
  // For a loop: who agrees on reaching it and on every one of its trips.
  Agreement Reaches(const ir::Instruction& instruction) const;
  // The `if`, loop or early exit nearest to the instruction on which threads disagree.
  const ir::Instruction* Cause(const ir::Instruction& instruction) const;
  // By value: whether a thread reaches some barrier depends on it.
  std::vector<bool> DecideBarriers() const;

 private:
  class Graph;

  // A value, or a place in the control flow. The first nodes are the kernel's values.
  struct Node {
    Agreement agreement = Agreement::kGroup;
    std::vector<uint32_t> dependents;
    // The node that spoilt its agreement, and for a place the instruction that leads there.
    uint32_t spoilt_by = 0;
    const ir::Instruction* entered_by = nullptr;
  };

  std::vector<Node> nodes_;
  absl::flat_hash_map<const ir::Instruction*, uint32_t> places_;
};

}  // namespace kiln::analysis
