#include <limits>
#include <vector>

#include "compiler/passes/lowered.h"
#include "compiler/passes/passes.h"

namespace kiln::codegen {

using ir::DType;
using ir::Instruction;
using ir::Op;
using ir::Value;

ir::Kernel ApplyFacts(const ir::Kernel& kernel, const Context& context) {
  const Specialization& facts = context.specialization;
  std::vector<bool> is_extent(kernel.types.size());
  std::vector<const Instruction*> globals(kernel.arrays.size());
  for (const Instruction& instruction : kernel.body.instructions) {
    if (instruction.op != Op::kGlobal) continue;
    globals[instruction.immediate] = &instruction;
    for (const Value extent : instruction.operands) is_extent[extent] = true;
  }

  Rewriter rewriter(kernel);
  ir::Builder& builder = rewriter.builder();
  // Even a loose bound shows that sums of a few sizes do not wrap.
  const bool assumed = !facts.small && facts.optimistic;
  const int64_t bound = facts.small ? kSmall - 1
                        : assumed   ? int64_t{1} << 48
                                    : std::numeric_limits<int64_t>::max();
  for (const Value parameter : kernel.body.arguments) {
    if (kernel.types[parameter].dtype != DType::kIndex) continue;
    if (!facts.small && !assumed && !is_extent[parameter]) continue;
    const Expr value(builder, rewriter[parameter]);
    const Expr lowest = value.Like(is_extent[parameter] ? 0 : -bound);
    if (assumed) Assume(builder, (lowest <= value) & (value <= bound));
    rewriter.Map(parameter, value.Within(lowest, value.Like(bound)));
  }

  ir::Kernel result = rewriter.Run([&](const Instruction& instruction) {
    if (instruction.op == Op::kLaneId || instruction.op == Op::kSubgroupId) {
      const int lanes = context.target.subgroup_size;
      const int threads = kernel.ThreadsInGroup();
      const Expr id(builder, builder.Emit(instruction.op, {DType::kIndex}, {}));
      // Vulkan promises how threads fill subgroups only where they fill them all.
      const int count = instruction.op == Op::kLaneId ? lanes
                        : threads % lanes == 0        ? threads / lanes
                                                      : threads;
      return rewriter.Replace(instruction, id.Within(id.Like(0), id.Like(count - 1)));
    }
    if (instruction.op != Op::kGlobal) return false;
    // The builder shares equal declarations.
    const Instruction& first = *globals[facts.arrays[instruction.immediate].same_as];
    rewriter.Copy(first);
    return rewriter.Replace(instruction, rewriter[first.results[0]]);
  });
  for (size_t i = 0; i < kernel.arrays.size(); ++i) {
    result.arrays[facts.arrays[i].same_as].written |= kernel.arrays[i].written;
  }
  return result;
}

}  // namespace kiln::codegen
