#include "compiler/plan/survey.h"

#include <algorithm>
#include <utility>

namespace kiln::plan {

using ir::Instruction;
using ir::Op;
using ir::Value;

View TakeView(std::span<const Value>& operands, int rank) {
  const View view = operands.first(2 + 2 * rank);
  operands = operands.subspan(view.size());
  return view;
}

Survey::Survey(ir::Plan& plan) : plan_(plan), numbering_(numbered_), numbers_(plan.types.size()) {
  Visit(plan.body);
}

Numbers Survey::operator[](std::span<const Value> values) const {
  Numbers numbers;
  for (const Value value : values) numbers.push_back(numbers_[value]);
  return numbers;
}

void Survey::Define(const ir::Function& function, const Instruction& instruction,
                    Numbers& numbers) {
  for (const Value result : instruction.results) {
    const ir::Type type = function.types[result];
    if (!ir::IsScalarOp(instruction.op) && instruction.op != Op::kConstant) {
      numbers[result] = numbering_.NewValue(type);
      continue;
    }
    Numbers operands;
    for (const Value operand : instruction.operands) operands.push_back(numbers[operand]);
    numbers[result] =
        numbering_.Emit(instruction.op, type, std::move(operands), instruction.immediate);
  }
}

Number Survey::NumberOf(Numbers list, ir::Type type) {
  const auto [found, added] = lists_.try_emplace(std::move(list));
  if (added) found->second = numbering_.NewValue(type);
  return found->second;
}

const Temporary* Survey::Find(Value buffer) const {
  const auto found = temporaries_.find(buffer);
  return found == temporaries_.end() ? nullptr : &found->second;
}

bool Survey::IsPrivate(Value buffer) const {
  const Temporary* temporary = Find(buffer);
  return temporary != nullptr && !temporary->escapes;
}

void Survey::Visit(ir::Block& block) {
  for (const Value argument : block.arguments) {
    numbers_[argument] = numbering_.NewValue(plan_.types[argument]);
  }
  cells_.clear();
  std::vector<Instruction> kept;
  for (Instruction& instruction : block.instructions) {
    const Op op = instruction.op;
    const std::vector<Value>& in = instruction.operands;
    if (op == Op::kDisjoint && CannotFail(instruction)) continue;
    for (ir::Block& inner : instruction.blocks) Visit(inner);
    Define(plan_, instruction, numbers_);
    CountUses(instruction, block, kept.size());
    if (op == Op::kVariable) {
      cells_[instruction.results[0]] = numbers_[in[0]];
    } else if (op == Op::kSet) {
      cells_[in[0]] = numbers_[in[1]];
    } else if (op == Op::kGet) {
      Number& number = numbers_[instruction.results[0]];
      number = cells_.try_emplace(in[0], number).first->second;
    } else if (op == Op::kAllocate) {
      temporaries_[instruction.results[0]] = {&block, kept.size(), instruction};
    }
    kept.push_back(std::move(instruction));
  }
  block.instructions = std::move(kept);
  cells_.clear();
}

void Survey::CountUses(const Instruction& instruction, const ir::Block& block, size_t at) {
  const Op op = instruction.op;
  for (const Value operand : instruction.operands) {
    const auto found = temporaries_.find(operand);
    if (found == temporaries_.end()) continue;
    Temporary& temporary = found->second;
    if (op == Op::kLaunch && IsZeroing(plan_.kernels[instruction.immediate])) {
      const size_t scalars = plan_.kernels[instruction.immediate].body.arguments.size();
      temporary.zeroings.push_back(
          {&block, at, instruction, (*this)[std::span(instruction.operands).subspan(scalars)]});
      continue;
    }
    ++temporary.uses;
    const auto is_buffer = [&](Value result) {
      return plan_.types[result].kind == ir::Type::Kind::kBuffer;
    };
    if (op == Op::kSet || std::ranges::any_of(instruction.results, is_buffer)) {
      temporary.escapes = true;
    }
  }
}

// A call within the plan is tested only because some of its arguments have one root. Where that is
// a temporary, and they are the same view of it, the answer is known now.
bool Survey::CannotFail(const Instruction& disjoint) const {
  const std::vector<ir::Call::Array>& arrays = plan_.calls[disjoint.immediate].arrays;
  std::span<const Value> operands = disjoint.operands;
  std::vector<View> views;
  views.reserve(arrays.size());
  for (const ir::Call::Array& array : arrays) views.push_back(TakeView(operands, array.rank));
  const auto is_temporary = [&](View view) { return Find(view[0]) != nullptr; };
  if (std::ranges::none_of(views, is_temporary)) return false;
  for (size_t a = 0; a < views.size(); ++a) {
    // It may be the content of a variable.
    if (!is_temporary(views[a]) && std::ranges::count(plan_.body.arguments, views[a][0]) == 0) {
      return false;
    }
    for (size_t b = 0; b < a; ++b) {
      if (views[a][0] != views[b][0] || (!arrays[a].written && !arrays[b].written)) continue;
      if (!arrays[a].may_be_identical || !arrays[b].may_be_identical ||
          (*this)[views[a]] != (*this)[views[b]]) {
        return false;
      }
    }
  }
  return true;
}

}  // namespace kiln::plan
