#include <utility>

#include "compiler/passes/lowered.h"
#include "compiler/passes/passes.h"

namespace kiln::codegen {

using ir::Instruction;
using ir::Op;
using ir::Value;

ir::Kernel ZeroMemory(const ir::Kernel& kernel, const Context& /*context*/) {
  const int threads = kernel.threads[0] * kernel.threads[1] * kernel.threads[2];
  Rewriter rewriter(kernel);
  ir::Builder& builder = rewriter.builder();
  bool barrier_owed = false;
  return rewriter.Run([&](const Instruction& instruction) {
    const bool shared = instruction.op == Op::kShared;
    // One barrier serves all the arrays that are declared in a row.
    if (!shared && !ir::IsPure(instruction.op) && std::exchange(barrier_owed, false)) {
      builder.Do(Op::kBarrier, {});
    }
    if ((!shared && instruction.op != Op::kLocal) || instruction.immediate == kUninitialized) {
      return false;
    }
    rewriter.Copy(instruction);
    const Value array = rewriter[instruction.results[0]];
    const Value start =
        shared ? ReadBuiltin(builder, Builtin::kThread, builder.Index(threads)) : builder.Index(0);
    builder.For(
        start, rewriter[instruction.operands[0]], builder.Index(shared ? threads : 1),
        [&](Value /*label*/, Value element) {
          const Value zero = builder.Int(builder.dtype(array), 0);
          builder.Do(Op::kStore, {array, builder.Bool(true), element, zero});
        },
        shared ? kNeverCutShort : 0);
    barrier_owed = shared;
    return true;
  });
}

}  // namespace kiln::codegen
