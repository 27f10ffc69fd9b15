#include <utility>

#include "compiler/passes/lowered.h"
#include "compiler/passes/passes.h"

namespace kiln::codegen {

using ir::Instruction;
using ir::Op;
using ir::Value;

ir::Kernel ZeroMemory(const ir::Kernel& kernel, const Context& /*context*/) {
  const int threads = kernel.ThreadsInGroup();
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
    const Value always = builder.Bool(true);
    const Value elements = rewriter[instruction.operands[0]];
    if (shared) {
      const int at_once = kWideAccessBytes / ir::Bytes(builder.dtype(array));
      const Value zero = builder.Int(ir::DType::kU32, 0);
      builder.For(
          ReadBuiltin(builder, Builtin::kThread, builder.Index(threads)) * at_once, elements,
          builder.Index(threads * at_once),
          [&](Value /*label*/, Value first) {
            builder.Do(Op::kStore, {array, always, first, zero, zero, zero, zero});
          },
          kNeverCutShort);
    } else {
      builder.For(
          builder.Index(0), elements, builder.Index(1), [&](Value /*label*/, Value element) {
            builder.Do(Op::kStore, {array, always, element, builder.Int(builder.dtype(array), 0)});
          });
    }
    barrier_owed = shared;
    return true;
  });
}

}  // namespace kiln::codegen
