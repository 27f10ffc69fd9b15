// The operations that only passes make, and what else changes as a kernel is lowered.
//
//   array = slot byte_offset #array   One of Kernel::arrays from that offset on. Like every array
//   array = scratch bytes             after FlattenArrays it has one axis. An access to either, or
//                                     to shared memory, may have any type, and a load or store
//                                     several adjacent values, aligned to their size together. Its
//                                     subscript still counts the array's own elements.
//   assume condition #Assumption      The host tests it before the launch.
//   phase groups #number              How many groups run in this phase.
//   index = builtin limit #Builtin    At least 0 and below the limit.
//   fault index, extent #site         Records the fault, unless one came before it.
//   bool = stop_requested             In WGSL it also spends of the loop budget, for as many
//                                     threads as its operand says, and may fault at #site.
//
// The operands of the first four are known at launch.
//
// FlattenArrays appends the strides between rows and between columns to a tile's load or store.
// LowerTileAccesses leaves one stride, and #1 if it is the one between columns.
//
// After ShareAddresses, the immediate of a kLoad or kStore is a signed addition to its subscript.
//
// After MapToVectors, a group is the code of one vector of `threads[0]` lanes, which run in step
// and which kLaneId numbers. There are no barriers. `threads[1]` is about how many such vectors of
// threads or iterations the group works through.
#pragma once

#include <cstdint>

#include "compiler/passes/rewriter.h"

namespace kiln::codegen {

enum class Assumption : uint8_t {
  // If it fails, the program that makes no assumptions is run instead.
  kOptimistic,
  // If it fails, the grid is negative or overflows.
  kValidGrid,
};

using ir::Builtin;

// The immediate of a kShared or kLocal that its user fills before reading.
inline constexpr uint64_t kUninitialized = 1;
// The immediate of a kFor that is short, and on which safety depends.
inline constexpr uint64_t kNeverCutShort = 1;
// The immediate of a kFor or kLoop that ends the program if the batch is being stopped.
inline constexpr uint64_t kWatchesForStop = 2;
// Bits of a kBarrier's immediate: it is for the threads of one subgroup; it orders no global
// memory.
inline constexpr uint64_t kSubgroupOnly = 1;
inline constexpr uint64_t kSharedOnly = 2;
// The immediate of a kParallel whose threads should each take many iterations, because each group
// has work of its own to do before and after them.
inline constexpr uint64_t kFewGroups = 1;

// The threads of a group, for a `parallel` loop.
inline constexpr int kParallelThreads = 256;
// How many groups there are under kFewGroups for any but a huge grid, and for any at all.
inline constexpr int64_t kUsualFewGroups = 4096;
inline constexpr int64_t kMostFewGroups = 1 << 20;
// The bound that Specialization::small puts on sizes.
inline constexpr int64_t kSmall = int64_t{1} << 30;
// The bound that Specialization::Array::few_elements puts on an array.
inline constexpr int64_t kFewElements = 2048;
inline constexpr int kWideAccessBytes = 16;

// The value that `op` leaves every other alone with.
inline ir::Scalar Neutral(ir::Op op, ir::DType dtype) {
  if (op == ir::Op::kMin) return ir::Scalar::Highest(dtype);
  if (op == ir::Op::kMax) return ir::Scalar::Lowest(dtype);
  if (op == ir::Op::kMul) return ir::Scalar::FromInt(dtype, 1);
  return op == ir::Op::kAnd ? ir::Scalar::FromInt(dtype, -1) : ir::Scalar::FromDouble(dtype, -0.0);
}

inline bool LooksForStop(const ir::Instruction& instruction) {
  const bool loops = instruction.op == ir::Op::kFor || instruction.op == ir::Op::kLoop;
  return loops ? instruction.immediate == kWatchesForStop
               : instruction.op == ir::Op::kStopRequested;
}

inline Expr LaneId(ir::Builder& builder, int lanes) {
  const Expr lane(builder, builder.Emit(ir::Op::kLaneId, {ir::DType::kIndex}, {}));
  return lane.Within(lane.Like(0), lane.Like(lanes - 1));
}

inline Expr ReadBuiltin(ir::Builder& builder, Builtin which, ir::Value limit) {
  return {builder, builder.Emit(ir::Op::kBuiltin, {ir::DType::kIndex}, {limit},
                                static_cast<uint64_t>(which))};
}

inline Expr HiddenZero(ir::Builder& builder, ir::DType dtype) {
  return {builder, builder.Emit(ir::Op::kBuiltin, {dtype}, {builder.Index(1)},
                                static_cast<uint64_t>(Builtin::kHiddenZero))};
}

// Writes an instruction for the host, in the outermost block.
inline void Declare(ir::Builder& builder, ir::Op op, ir::Value operand, uint64_t immediate) {
  builder.Outermost([&] {
    builder.Do(op, {operand}, immediate);
    return operand;
  });
}

inline void Assume(ir::Builder& builder, ir::Value condition,
                   Assumption kind = Assumption::kOptimistic) {
  if (builder.AsConstant(condition) == ir::Scalar::Bool(true)) return;
  Declare(builder, ir::Op::kAssume, condition, static_cast<uint64_t>(kind));
}

}  // namespace kiln::codegen
