#pragma once

#include <cstdint>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "compiler/analysis/ranges.h"
#include "compiler/analysis/values.h"
#include "compiler/ir/ir.h"

namespace kiln::analysis {

// How a value differs between the lanes of a vector.
struct Spread {
  enum class Kind : uint8_t { kUnseen, kLinear, kVarying };
  Kind kind = Kind::kUnseen;
  // If it is linear, each lane has this much more than the one before, modulo the type's size.
  int64_t stride = 0;
  // And this many low bits of the first lane's value are zero.
  int zero_bits = 0;

  bool varying() const { return kind == Kind::kVarying; }
  bool uniform() const { return !varying() && stride == 0; }
  friend bool operator==(const Spread&, const Spread&) = default;
};

// How the lanes that enter an `if`, a loop or a scope may come apart in it.
struct Parting {
  // Over its own condition.
  bool splits = false;
  // Some may break or continue it while others go on.
  bool breaks = false;
  bool continues = false;
  // Some may leave it for a label further out while others go on.
  bool leaks = false;

  // Lanes may have to wait in it for others.
  bool waits() const { return splits || breaks || continues; }
};

// For a kernel that one vector of `threads[0]` lanes runs in step (passes/lowered.h), in which all
// differences start from kLaneId. The kernel must outlive it.
class Lanes {
 public:
  explicit Lanes(const ir::Kernel& kernel);

  const Values& values() const { return values_; }
  const Ranges& ranges() const { return ranges_; }
  int width() const { return width_; }

  // For a variable or a local array, that of all that it holds.
  Spread operator[](ir::Value value) const { return spreads_[value]; }
  Parting Of(const ir::Instruction& construct) const { return partings_.at(&construct); }
  // For a kSet, or a store to a local array: lanes that miss it may read what was there before.
  bool IsPartial(const ir::Instruction& write) const { return partial_.at(&write); }
  // The value is linear, and its lanes do not wrap around the end of its type.
  bool IsExact(ir::Value value) const;
  // `a < b` comes out the same in every lane.
  bool AgreeOnLess(ir::Value a, ir::Value b) const;

 private:
  void Visit(const ir::Block& block);
  void VisitConstruct(const ir::Instruction& construct);
  void VisitExit(const ir::Instruction& exit);
  void VisitWrite(const ir::Instruction& write);
  Spread Transfer(const ir::Instruction& instruction) const;
  Spread TransferInteger(const ir::Instruction& instruction) const;
  Spread TransferByConstant(const ir::Instruction& instruction, int64_t constant) const;
  // The lanes count up from a multiple of their number.
  bool IsAligned(ir::Value value) const;
  bool IsMultipleOfWidth(ir::Value value) const;
  // Some lanes are waiting in a construct that is deeper than this.
  bool WaitsBelow(int depth) const { return waiting_depth_ > depth; }
  void Widen(ir::Value value, Spread spread);
  void Raise(bool& flag);

  Values values_;
  Ranges ranges_;
  int width_;
  int width_bits_;
  std::vector<Spread> spreads_;
  absl::flat_hash_map<const ir::Instruction*, Parting> partings_;
  absl::flat_hash_map<const ir::Instruction*, bool> partial_;

  // The constructs around the instruction in hand, and how many stand around each value.
  std::vector<const ir::Instruction*> open_;
  std::vector<int> depths_;
  int waiting_depth_ = 0;
  bool changed_ = true;
};

}  // namespace kiln::analysis
