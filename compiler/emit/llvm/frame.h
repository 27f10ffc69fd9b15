#pragma once

#include <optional>
#include <string>
#include <vector>

#include "absl/functional/function_ref.h"
#include "compiler/analysis/lanes.h"
#include "compiler/emit/llvm/arithmetic.h"
#include "compiler/emit/llvm/text.h"
#include "compiler/ir/ir.h"
#include "compiler/ir/target.h"

namespace kiln::codegen::llvm_ir {

// Which lanes are running, or nothing where all are known to be. A set of lanes is a vector of
// bools where the processor has registers for those, and otherwise of words that are 0 or -1.
using Mask = std::optional<Term>;

// What the parts of the emitter share: the text, what each of the kernel's values is called in it,
// and the mask. A value that is not varying is kept as its first lane alone.
//
// Code that reaches memory is never run under a mask with no lanes.
class Frame {
 public:
  Frame(const ir::Kernel& kernel, const ir::Target& target)
      : kernel_(kernel),
        lanes_(kernel),
        has_mask_registers_(target.subgroup_size >= 16),
        terms_(kernel.types.size()) {}

  const ir::Kernel& kernel() const { return kernel_; }
  const analysis::Lanes& lanes() const { return lanes_; }
  const analysis::Values& values() const { return lanes_.values(); }
  Text& text() { return text_; }
  int width() const { return lanes_.width(); }
  // As AVX-512 has, which makes every masked access one instruction.
  bool has_mask_registers() const { return has_mask_registers_; }
  ir::DType dtype(ir::Value value) const { return kernel_.types[value].dtype; }
  // The lanes of the term that stands for the value, or for what it holds.
  int LanesOf(ir::Value value) const { return lanes_[value].varying() ? width() : kScalar; }

  Term Apply(ir::Op op, std::vector<Term> operands) {
    return llvm_ir::Apply(text_, op, std::move(operands));
  }

  void Bind(ir::Value value, const Term& term);
  Term Vector(ir::Value value) { return Truncated(value, dtype(value)); }
  // As a vector of a type that may be a narrower integer.
  Term Truncated(ir::Value value, ir::DType to);
  // With kScalar, for a value that is not varying, its first lane.
  Term Get(ir::Value value, int lanes = kScalar);
  Term InLane(ir::Value value, const Term& lane);
  Term InFirstRunningLane(ir::Value value);

  const Mask& mask() const { return mask_; }
  void set_mask(Mask mask) { mask_ = std::move(mask); }
  // A set of all lanes or of none.
  Term Every(bool in) const;
  Term Running() const { return mask_.value_or(Every(true)); }
  // The lanes in which a vector of bools, or one of the kernel's bools, is true.
  Term SetOf(const Term& bools);
  Term SetOf(ir::Value condition, int depth = 0);
  // Those of a set that are running.
  Term Among(const Term& set);
  // Takes `fresh` in the running lanes, and `old` in the others.
  Term Blend(const Term& fresh, const Term& old);

  // These take a set of lanes, or a vector of bools.
  Term Bools(const Term& set);
  // A u64 with a bit for each lane.
  Term Bits(const Term& set);
  Term Any(const Term& set);
  Term All(const Term& set);

  // Writes a loop over the running lanes, in order.
  void ForEachLane(absl::FunctionRef<void(const Term& lane)> write);

 private:
  const ir::Kernel& kernel_;
  analysis::Lanes lanes_;
  bool has_mask_registers_;
  Text text_;
  std::vector<Term> terms_;
  Mask mask_;
};

}  // namespace kiln::codegen::llvm_ir
