#include <vector>

#include "compiler/passes/lowered.h"
#include "compiler/passes/passes.h"

namespace kiln::codegen {

using ir::Instruction;
using ir::Op;
using ir::Value;

ir::Kernel MapTileArithmetic(const ir::Kernel& kernel, const Context& /*context*/) {
  Rewriter rewriter(kernel);
  ir::Builder& builder = rewriter.builder();
  return rewriter.Run([&](const Instruction& instruction) {
    if (!ir::IsArithmetic(instruction.op)) return false;
    const ir::Type type = kernel.types[instruction.results[0]];
    if (type.kind != ir::Type::Kind::kTile) return false;
    std::vector<Value> elements(instruction.operands.size());
    for (Value& element : elements) element = builder.NewValue({type.dtype});
    Instruction map = {Op::kTileMap, {builder.NewValue(type)}, rewriter[instruction.operands]};
    map.position = instruction.position;
    map.blocks.push_back(builder.Nest(
        elements, [&] { builder.Do(Op::kYield, {builder.Apply(instruction.op, elements)}); }));
    rewriter.Replace(instruction, map.results[0]);
    builder.Append(std::move(map));
    return true;
  });
}

}  // namespace kiln::codegen
