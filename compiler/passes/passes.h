// The passes, in the order in which compiler/codegen.cc runs them. Each relies on those before it.
#pragma once

#include <cstdint>
#include <string_view>

#include "absl/status/status.h"
#include "compiler/ir/ir.h"
#include "compiler/ir/target.h"
#include "compiler/ir/validate.h"
#include "compiler/specialize.h"

namespace kiln::codegen {

struct Context {
  const Specialization& specialization;
  const ir::Target& target;
  // For WGSL that another host than Kiln will run.
  bool standalone = false;
};

// Runs the passes for the target's language, and fails as `Compile` does.
absl::StatusOr<ir::ValidKernel> Lower(ir::Kernel kernel, const Context& context, bool revalidate);

// Refuses, with its line, whatever the target lacks or has too little room for.
absl::Status CheckSupport(const ir::Kernel& kernel, const ir::Target& target);
// The same for a kernel whose tiles have been split.
absl::Status CheckSupportAsItIs(const ir::Kernel& kernel, const ir::Target& target);
// Refuses more than `most` of `what`.
absl::Status CheckLimit(const ir::Kernel& kernel, ir::Position position, const ir::Target& target,
                        int64_t wanted, int64_t most, std::string_view what);

// Writes a tile that is a multiple of the device's own as several of those.
ir::Kernel SplitTiles(const ir::Kernel& kernel, const Context& context);

// Writes the specialisation's facts into the kernel: bounds on its sizes, and which of its arrays
// are one and the same.
ir::Kernel ApplyFacts(const ir::Kernel& kernel, const Context& context);

// Makes variables of a local array whose subscripts are all constant.
ir::Kernel PromoteLocals(const ir::Kernel& kernel, const Context& context);

// Replaces the read of a variable by the value that it is known to hold, which later passes can
// reason about.
ir::Kernel ForwardVariables(const ir::Kernel& kernel, const Context& context);

// Removes the checks that cannot fail, and turns those that every launch either passes or fails
// into one test on the host.
ir::Kernel ElideChecks(const ir::Kernel& kernel, const Context& context);

// Writes arithmetic on tiles as arithmetic on their elements, so that later passes see only that.
ir::Kernel MapTileArithmetic(const ir::Kernel& kernel, const Context& context);

// Inlines std/math.kiln, since devices' own functions differ in accuracy and at the edges.
ir::Kernel ExpandMath(const ir::Kernel& kernel, const Context& context);

// For a CPU, sets how many lanes a `parallel` loop's vectors have, and how many make a group.
ir::Kernel ShapeGroups(const ir::Kernel& kernel, const Context& context);

// Gives a group private partial results for elements that many iterations update: a tree
// reduction where all share the element, and a copy in shared memory where the array is small.
ir::Kernel ReduceUpdates(const ir::Kernel& kernel, const Context& context);

// Makes each remaining update plain where the element is the iteration's own, else atomic.
ir::Kernel LowerUpdates(const ir::Kernel& kernel, const Context& context);

// Joins the inner ranges of a `parallel` loop that walks contiguous arrays in order, so that it
// vectorises whatever the length of a row.
ir::Kernel CollapseRanges(const ir::Kernel& kernel, const Context& context);

// Replaces subscripts by one offset. The kernel gains parameters: for each array its offset,
// extents and strides.
ir::Kernel FlattenArrays(const ir::Kernel& kernel, const Context& context);

// Vulkan moves a tile only if its rows or its columns are contiguous and aligned. Where that cannot
// be shown, this sends the tile through shared memory.
ir::Kernel LowerTileAccesses(const ir::Kernel& kernel, const Context& context);

// A CPU has no matrix unit, so each tile becomes a local array, dealt out among the lanes.
ir::Kernel SpreadTiles(const ir::Kernel& kernel, const Context& context);

// Shared and local arrays start as zeros, which no device does by itself.
ir::Kernel ZeroMemory(const ir::Kernel& kernel, const Context& context);

// Has each thread run several adjacent iterations in step, so that their accesses can merge. One
// element to a thread leaves a tenth to a quarter of a GPU's bandwidth unused.
ir::Kernel Vectorize(const ir::Kernel& kernel, const Context& context);

// Merges loads and stores of adjacent elements into aligned ones of up to 16 bytes.
ir::Kernel CoalesceAccesses(const ir::Kernel& kernel, const Context& context);

// Makes every kFor count upwards without wrapping, which is all that an emitter prints.
ir::Kernel NormalizeLoops(const ir::Kernel& kernel, const Context& context);

// Replaces the grid by the code of one thread in a row of groups, which a device can split freely.
ir::Kernel MapToThreads(const ir::Kernel& kernel, const Context& context);

// The same for a CPU, where a group is one vector that goes through its work in loops.
ir::Kernel MapToVectors(const ir::Kernel& kernel, const Context& context);

// The part of that for a workgroup kernel, after MapToThreads: each stretch between barriers
// becomes a loop over the subgroups, and what lives across a barrier is kept for each of them.
ir::Kernel SplitAtBarriers(const ir::Kernel& kernel, const Context& context);

// Has loops look now and then at whether the batch is being stopped.
ir::Kernel PollForStop(const ir::Kernel& kernel, const Context& context);

// Turns checks into branches that record a fault, and guards into branches around the access.
ir::Kernel LowerFaults(const ir::Kernel& kernel, const Context& context);

// Builds the atomic operations that the target lacks from compare-exchange on a whole word.
ir::Kernel LowerAtomics(const ir::Kernel& kernel, const Context& context);

// Computes in f32 what no device does in 16 bits, keeps bf16 as its bits, and keeps the bools of
// global and shared arrays as bytes.
ir::Kernel LowerTypes(const ir::Kernel& kernel, const Context& context);

// Has accesses that lie a constant apart use one offset, as a device adds a constant for nothing.
ir::Kernel ShareAddresses(const ir::Kernel& kernel, const Context& context);

// Computes `index` values in 32 bits wherever the result is the same.
ir::Kernel NarrowIndices(const ir::Kernel& kernel, const Context& context);

// Spells out the arithmetic that SPIR-V lacks or leaves undefined: division by zero, long shifts,
// conversions out of range, NaN in min and max, and bit counts at other widths than 32.
ir::Kernel LowerArithmetic(const ir::Kernel& kernel, const Context& context);

// Fuses multiplications into additions. Drivers are forbidden to, or they would reassociate too.
ir::Kernel FormMultiplyAdds(const ir::Kernel& kernel, const Context& context);

// Spares a barrier the wait for global memory, unless written arrays are used on both sides of it.
ir::Kernel NarrowBarriers(const ir::Kernel& kernel, const Context& context);

// Writes differently what the target's driver is known to compile wrongly.
ir::Kernel AvoidDriverFaults(const ir::Kernel& kernel, const Context& context);

// Makes every break and continue concern the innermost loop or scope, as shading languages need.
ir::Kernel LocalizeExits(const ir::Kernel& kernel, const Context& context);

// Lavapipe turns a run of exits into nested `if`s, and miscompiles those that are too deep. Where
// that could happen, each exit gets a condition that the driver cannot know to be true.
ir::Kernel KeepExitsFlat(const ir::Kernel& kernel, const Context& context);
// Refuses a lowered kernel that is too deep for it as it stands.
absl::Status CheckNesting(const ir::Kernel& kernel, const ir::Target& target);

ir::Kernel RemoveDeadCode(const ir::Kernel& kernel, const Context& context);

// Marks the loops that may run long, to look at the stop flag on every trip. On a CPU that is
// cheap.
ir::Kernel WatchForStop(const ir::Kernel& kernel, const Context& context);

}  // namespace kiln::codegen
