#include "compiler/analysis/access.h"

#include <algorithm>
#include <cstdlib>
#include <iterator>

namespace kiln::analysis {

using ir::Instruction;
using ir::Op;
using ir::Value;

Accesses::Accesses(const ir::Kernel& kernel)
    : kernel_(kernel), grid_(Grid(kernel)), values_(kernel), forms_(kernel) {
  ir::Walk(kernel.body, [&](const Instruction& instruction) {
    if (IsAccess(instruction.op)) by_array_[instruction.operands[0]].push_back(&instruction);
  });
}

Accesses::List Accesses::OfParameter(int array) const {
  List found;
  for (const auto& [value, list] : by_array_) {
    const Instruction* global = values_.ResultOf(Op::kGlobal, value);
    if (global != nullptr && global->immediate == array) {
      found.insert(found.end(), list.begin(), list.end());
    }
  }
  return found;
}

// A subscript determines its counters if it reads as a number in mixed radix: each coefficient
// is larger than all that the smaller terms, and the accesses' differing constants, can add up to.
std::vector<Value> Accesses::Determined(const List& accesses, size_t axis) const {
  const Linear& first = forms_[Subscripts(*accesses[0], values_)[axis]];
  Interval constants = {first.constant, first.constant};
  for (const Instruction* access : accesses) {
    const Linear& form = forms_[Subscripts(*access, values_)[axis]];
    if (form.terms != first.terms) return {};
    constants = {std::min<Wide>(constants.low, form.constant),
                 std::max<Wide>(constants.high, form.constant)};
  }
  std::vector<Linear::Term> digits;
  std::ranges::copy_if(first.terms, std::back_inserter(digits),
                       [&](const Linear::Term& term) { return !values_.AtLaunch(term.first); });
  std::ranges::sort(digits, {}, [](const Linear::Term& term) { return std::abs(term.second); });

  const std::vector<Value>& ids = grid_.blocks[0].arguments;
  std::vector<Value> determined;
  std::optional<Wide> span = constants.high - constants.low;
  for (const auto& [value, coefficient] : digits) {
    if (!span || std::abs(coefficient) <= *span) return {};
    determined.push_back(value);
    const Instruction* source = values_.Source(value);
    const auto position = std::ranges::find(ids, value) - ids.begin();
    std::optional<int64_t> count;
    if (source == &grid_ && grid_.op == Op::kWorkgroup && position >= 4) {
      count = kernel_.threads[position - 4];
    } else if (source->op == Op::kFor && values_.Constant(source->operands[0]) == 0 &&
               values_.Constant(source->operands[2]) > 0) {
      count = values_.Constant(source->operands[1]);
    }
    span =
        count > 0 ? std::optional(*span + Wide{*count - 1} * std::abs(coefficient)) : std::nullopt;
  }
  return determined;
}

bool Accesses::Exclusive(const List& accesses) const {
  if (accesses.empty()) return true;
  const ir::Type::Kind space = values_.type(accesses[0]->operands[0]).kind;
  if (space == ir::Type::Kind::kLocal) return true;
  const auto is_tile = [](const Instruction* access) { return access->op >= Op::kTileLoad; };
  if (std::ranges::any_of(accesses, is_tile)) return false;

  const std::vector<Value>& ids = grid_.blocks[0].arguments;
  std::vector<Value> open;
  for (size_t i = 0; i + 1 < ids.size(); ++i) {
    const bool single =
        grid_.op == Op::kWorkgroup &&
        (i < 3 ? space == ir::Type::Kind::kShared || values_.Constant(grid_.operands[i]) == 1
               : kernel_.threads[i - 3] == 1);
    if (!single) open.push_back(ids[i + 1]);
  }
  for (size_t axis = 0; axis < Subscripts(*accesses[0], values_).size(); ++axis) {
    for (const Value counter : Determined(accesses, axis)) std::erase(open, counter);
  }
  return open.empty();
}

bool Accesses::Contended(const List& accesses) const {
  List updates;
  std::ranges::copy_if(accesses, std::back_inserter(updates), [](const Instruction* access) {
    return access->op >= Op::kUpdate && access->op <= Op::kCompareExchange;
  });
  return !Exclusive(updates);
}

bool Accesses::Invariant(const Instruction& access) const {
  return std::ranges::all_of(Subscripts(access, values_),
                             [&](Value subscript) { return values_.AtLaunch(subscript); });
}

bool Accesses::MayBeIdentical(int a, int b) const {
  if (kernel_.arrays[a].axes != kernel_.arrays[b].axes ||
      kernel_.arrays[a].dtype != kernel_.arrays[b].dtype)
    return false;
  List both = OfParameter(a);
  std::ranges::copy(OfParameter(b), std::back_inserter(both));
  return Exclusive(both);
}

void MarkScattered(ir::Kernel& kernel) {
  const Accesses accesses(kernel);
  for (int array = 0; array < kernel.arrays.size(); ++array) {
    const Accesses::List list = accesses.OfParameter(array);
    kernel.arrays[array].scattered = accesses.Contended(list);
  }
}

}  // namespace kiln::analysis
