#pragma once

#include <cstdint>
#include <optional>
#include <span>
#include <tuple>
#include <utility>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "absl/functional/function_ref.h"
#include "compiler/ir/ir.h"

namespace kiln::ir {

// Writes a function, one instruction after another. Pure instructions are folded, simplified by
// identities that hold for every input, and shared with an equal one that is still visible, so
// two equal expressions get the same value. Constants go to the top of the body, where they are
// visible everywhere.
class Builder {
 public:
  // `function` outlives the builder. Its body is written by `Finish`. With `hoist`, whatever
  // `IsKnownAtLaunch` goes to the outermost block.
  explicit Builder(Function& function, bool hoist = false);
  void Finish();

  const Function& function() const { return function_; }
  Type type(Value value) const { return function_.types[value]; }
  DType dtype(Value value) const { return type(value).dtype; }
  std::optional<Scalar> AsConstant(Value value) const;
  // The position that instructions get from now on.
  void set_position(Position position) { position_ = position; }
  Position position() const { return position_; }

  // A value for the caller to define, as a block's argument or an instruction's result.
  Value NewValue(Type type);
  // Adds a parameter to the function.
  Value Parameter(Type type);
  uint64_t AddSite(Site site);
  uint64_t AddTable(std::vector<Scalar> elements);

  Value Constant(Scalar value);
  Value Int(DType dtype, int64_t value) { return Constant(Scalar::FromInt(dtype, value)); }
  Value Index(int64_t value) { return Constant(Scalar::Index(value)); }
  Value Bool(bool value) { return Constant(Scalar::Bool(value)); }

  // An arithmetic operation or kSelect, whose result type follows from the operands.
  Value Apply(Op op, std::vector<Value> operands);
  Value Cast(DType to, Value value);
  Value Bitcast(DType to, Value value);
  // Any instruction with one result and no blocks.
  Value Emit(Op op, Type result, std::vector<Value> operands, uint64_t immediate = 0);
  // Any instruction with no result.
  void Do(Op op, std::vector<Value> operands, uint64_t immediate = 0,
          std::vector<Block> blocks = {});
  // Appends the instruction as it is.
  void Append(Instruction instruction);

  Value Variable(Value initial);
  Value Get(Value cell);
  void Set(Value cell, Value value) { Do(Op::kSet, {cell, value}); }

  // Instructions go into a new block from `Open` until `Close`. Whatever follows a kBreak or
  // kContinue in its block is dropped.
  void Open(std::vector<Value> arguments = {});
  Block Close();
  Block Nest(std::vector<Value> arguments, absl::FunctionRef<void()> write);
  // The open block has ended in a kBreak or kContinue.
  bool ended() const;

  // With a constant condition, only the branch taken is written, in line.
  void If(Value condition, absl::FunctionRef<void()> then);
  void If(Value condition, absl::FunctionRef<void()> then, absl::FunctionRef<void()> otherwise);
  void Loop(absl::FunctionRef<void(Value label)> write);
  void For(Value start, Value end, Value step,
           absl::FunctionRef<void(Value label, Value counter)> write, uint64_t immediate = 0);

  // Runs `write` with its instructions going to the function's outermost block, ahead of the
  // block that is open. They may use only values of that block.
  Value Outermost(absl::FunctionRef<Value()> write);
  // It is a scalar that follows from the function's parameters alone.
  bool IsKnownAtLaunch(Value value) const { return at_launch_[value]; }

 private:
  using Key = std::tuple<Op, DType, uint64_t, std::vector<Value>>;
  struct OpenBlock {
    Block block;
    absl::flat_hash_map<Key, Value> pure;
  };

  Function& function_;
  std::vector<OpenBlock> open_;
  std::vector<Instruction> constants_;
  absl::flat_hash_map<std::pair<DType, uint64_t>, Value> constant_values_;
  std::vector<std::optional<Scalar>> known_;
  std::vector<bool> at_launch_;
  bool hoist_;
  Position position_;
};

}  // namespace kiln::ir
