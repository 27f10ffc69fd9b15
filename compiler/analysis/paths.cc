#include "compiler/analysis/paths.h"

#include <map>

#include "compiler/analysis/values.h"

namespace kiln::analysis {

using ir::Instruction;
using ir::Op;
using ir::Value;

Paths::Paths(const ir::Kernel& kernel)
    : current_(kernel.types.size()), homes_(kernel.types.size()), reads_(kernel.types.size()) {
  Follow(kernel.body, nullptr, nullptr);
}

Paths::Contents* Paths::Renew(Value cell, const Loop* loop, std::optional<Value> value) {
  return current_[cell] = &contents_.emplace_back(value, loop);
}

void Paths::Follow(const ir::Block& block, const Step* step, const Loop* loop) {
  for (const Value argument : block.arguments) homes_[argument] = loop;
  for (const Instruction& instruction : block.instructions) {
    const std::vector<Value>& in = instruction.operands;
    for (const Value result : instruction.results) homes_[result] = loop;
    if (IsAccess(instruction.op)) {
      ways_[&instruction] = step;
    } else if (instruction.op == Op::kVariable) {
      Renew(instruction.results[0], loop, in[0]);
    } else if (instruction.op == Op::kSet) {
      Renew(in[0], loop, in[1]);
    } else if (instruction.op == Op::kGet) {
      Contents& contents = *current_[in[0]];
      if (!contents.value) contents.value = instruction.results[0];
      reads_[instruction.results[0]] = &contents;
    } else if (!instruction.blocks.empty()) {
      step = FollowNested(instruction, step, loop);
    }
  }
}

const Paths::Step* Paths::FollowNested(const Instruction& instruction, const Step* step,
                                       const Loop* loop) {
  // The variables that it sets, with what they hold as it begins.
  std::map<Value, Contents*> changed;
  bool has_barrier = false;
  for (const ir::Block& block : instruction.blocks) {
    ir::Walk(block, [&](const Instruction& inner) {
      has_barrier = has_barrier || inner.op == Op::kBarrier;
      if (inner.op == Op::kSet) changed[inner.operands[0]] = current_[inner.operands[0]];
    });
  }
  const Step* after = step;
  if (instruction.op == Op::kIf) {
    for (const bool holds : {true, false}) {
      const ir::Block& block = instruction.blocks[holds ? 0 : 1];
      const Value condition = instruction.operands[0];
      for (const auto& [cell, before] : changed) current_[cell] = before;
      Follow(block, &steps_.emplace_back(step, nullptr, condition, holds), loop);
      if (!block.instructions.empty() && ir::IsExit(block.instructions.back().op)) {
        after = &steps_.emplace_back(step, nullptr, condition, !holds);
      }
    }
  } else if (instruction.op == Op::kFor || instruction.op == Op::kLoop) {
    const Loop* inner = &loops_.emplace_back(&instruction, loop, has_barrier);
    for (auto& [cell, first] : changed) first = Renew(cell, inner);
    Follow(instruction.blocks[0], &steps_.emplace_back(step, inner), inner);
    for (const auto& [cell, first] : changed) first->at_end = current_[cell];
  } else {
    Follow(instruction.blocks[0], step, loop);
  }
  for (const auto& [cell, before] : changed) Renew(cell, loop);
  return after;
}

}  // namespace kiln::analysis
