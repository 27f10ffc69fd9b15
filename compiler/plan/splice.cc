#include "compiler/plan/splice.h"

#include <algorithm>
#include <iterator>
#include <optional>
#include <utility>

#include "compiler/ir/layout.h"

namespace kiln::plan {

using ir::DType;
using ir::Instruction;
using ir::Op;
using ir::Value;

namespace {

using Instructions = std::vector<Instruction>;

bool OnlyComputes(const Instruction& instruction) {
  const Op op = instruction.op;
  if (op == Op::kIf) {
    return std::ranges::all_of(instruction.blocks, [](const ir::Block& block) {
      return std::ranges::all_of(block.instructions, OnlyComputes);
    });
  }
  return ir::IsPure(op) || op == Op::kVariable || op == Op::kGet || op == Op::kSet ||
         op == Op::kLocal || op == Op::kLoad || op == Op::kStore;
}

// Adds instructions to a plan that is already written, which a Builder cannot.
class Scribe {
 public:
  explicit Scribe(ir::Plan& plan) : plan_(plan) {}

  Instructions& written() { return written_; }

  // A new value of the same type.
  Value Like(Value value) { return NewValue(plan_.types[value]); }
  Value Emit(Op op, DType dtype, std::vector<Value> operands, uint64_t immediate = 0) {
    written_.push_back({op, {NewValue({dtype})}, std::move(operands), immediate});
    return written_.back().results[0];
  }
  Value Index(int64_t value) { return Emit(Op::kConstant, DType::kIndex, {}, value); }
  Value And(std::optional<Value> a, Value b) {
    return a ? Emit(Op::kAnd, DType::kBool, {*a, b}) : b;
  }
  Value IsBetween(Value value, Op comparison, Value limit) {
    const Value not_negative = Emit(Op::kLessEqual, DType::kBool, {Index(0), value});
    return And(not_negative, Emit(comparison, DType::kBool, {value, limit}));
  }

  // Whether the kAllocate accepts its shape; nothing if it has none.
  std::optional<Value> Accepts(const Instruction& allocation) {
    std::optional<Value> all;
    std::optional<Value> previous;
    Value room = Index(ir::kMaxElements);
    for (const Value extent : allocation.operands) {
      if (previous) {
        const Value factor = Emit(Op::kMax, DType::kIndex, {*previous, Index(1)});
        room = Emit(Op::kDiv, DType::kIndex, {room, factor});
      }
      all = And(all, IsBetween(extent, Op::kLessEqual, room));
      previous = extent;
    }
    return all;
  }

  // Fails as the kAllocate would, and allocates nothing.
  Instruction Refusal(Value accepts, Instruction allocation) {
    allocation.results[0] = Like(allocation.results[0]);
    return {.op = Op::kIf,
            .operands = {accepts},
            .blocks = {{}, {.instructions = {std::move(allocation)}}}};
  }

 private:
  Value NewValue(ir::Type type) {
    plan_.types.push_back(type);
    return plan_.types.size() - 1;
  }

  ir::Plan& plan_;
  Instructions written_;
};

class Splicer {
 public:
  Splicer(ir::Plan& plan, const Survey& survey, const ir::Block& block, const Group& group)
      : plan_(plan), survey_(survey), block_(block), group_(group), ahead_(plan) {}

  Instructions Run(Instruction launch) && {
    const size_t first = group_.stages().front().loop->at;
    for (const Group::Array& array : group_.arrays()) {
      if (array.in_registers) Restore(array.view[0], first);
    }
    std::vector<size_t> fills;
    size_t at = first;
    for (const Group::Stage& stage : group_.stages()) {
      for (; at < stage.loop->at; ++at) {
        const Instruction& instruction = block_.instructions[at];
        if (CanLead(instruction)) {
          Lead(instruction);
          continue;
        }
        fills.push_back(at);
        fused_.push_back(instruction);
        apart_.push_back(instruction);
      }
      apart_.push_back(block_.instructions[at++]);
    }
    for (const size_t fill : fills) TestFill(fill);
    TestArrays();
    fused_.push_back(std::move(launch));

    Instructions& result = ahead_.written();
    if (!safe_) {
      std::ranges::move(fused_, std::back_inserter(result));
      return std::move(result);
    }
    ir::Block apart = {.instructions = std::move(apart_)};
    ir::Walk(apart, [&](Instruction& instruction) {
      for (std::vector<Value>* values : {&instruction.operands, &instruction.results}) {
        for (Value& value : *values) value = restored_.contains(value) ? restored_[value] : value;
      }
    });
    result.push_back({.op = Op::kIf,
                      .operands = {*safe_},
                      .blocks = {{.instructions = std::move(fused_)}, std::move(apart)}});
    return std::move(result);
  }

 private:
  // The loops apart need a temporary that the rest of the plan is about to lose.
  void Restore(Value buffer, size_t first) {
    const Temporary& temporary = *survey_.Find(buffer);
    restored_[buffer] = ahead_.Like(buffer);
    if (temporary.block == &block_ && temporary.at > first) return;
    apart_.push_back(temporary.allocation);
    for (const Temporary::Zeroing& zeroing : temporary.zeroings) {
      if (zeroing.block == &block_ && zeroing.at < first) apart_.push_back(zeroing.launch);
    }
  }

  void Require(Value condition) { safe_ = ahead_.And(safe_, condition); }

  void Lead(Instruction instruction) {
    const Op op = instruction.op;
    const std::vector<Value>& in = instruction.operands;
    if (op == Op::kAllocate) {
      LeadAllocation(std::move(instruction));
      return;
    }
    if (op == Op::kRequire || op == Op::kAssert) {
      Require(in[0]);
    } else if (op == Op::kCheck) {
      Require(ahead_.IsBetween(in[0], Op::kLess, in[1]));
    } else if (op == Op::kDisjoint) {
      Require(ahead_.Emit(op, DType::kBool, in, instruction.immediate));
    } else {
      ahead_.written().push_back(std::move(instruction));
      return;
    }
    // A plan goes on only from a test that holds.
    for (Value& result : instruction.results) {
      ahead_.written().push_back({Op::kConstant, {result}, {}, 1});
      result = ahead_.Like(result);
    }
    apart_.push_back(std::move(instruction));
  }

  void LeadAllocation(Instruction allocation) {
    const std::optional<Value> accepts = ahead_.Accepts(allocation);
    if (accepts) Require(*accepts);
    if (restored_.contains(allocation.results[0])) {
      apart_.push_back(std::move(allocation));
      return;
    }
    if (accepts) apart_.push_back(ahead_.Refusal(*accepts, allocation));
    // A run that is bound to fail before it uses the array gets an empty one.
    for (Value& extent : allocation.operands) {
      extent = ahead_.Emit(Op::kSelect, DType::kIndex, {*safe_, extent, ahead_.Index(0)});
    }
    ahead_.written().push_back(std::move(allocation));
  }

  void Test(std::vector<ir::Call::Array> arrays, std::vector<Value> views) {
    if (arrays.size() < 2 || std::ranges::none_of(arrays, &ir::Call::Array::written)) return;
    Require(ahead_.Emit(Op::kDisjoint, DType::kBool, std::move(views), plan_.calls.size()));
    plan_.calls.push_back({.arrays = std::move(arrays)});
  }

  // It moves ahead of the loops before it, so it may touch none of their arrays.
  void TestFill(size_t at) {
    const Instruction& fill = block_.instructions[at];
    const View filled = FilledBy(plan_, fill);
    if (survey_.IsPrivate(filled[0])) return;
    std::vector<ir::Call::Array> arrays = {{"", static_cast<int>(ShapeOf(filled).size()), true}};
    std::vector<Value> views(filled.begin(), filled.end());
    for (const Group::Array& array : group_.arrays()) {
      if (array.first > at || survey_.IsPrivate(array.view[0])) continue;
      arrays.push_back({"", array.parameter.rank(), false, false});
      views.insert(views.end(), array.view.begin(), array.view.end());
    }
    Test(std::move(arrays), std::move(views));
  }

  // No written array may overlap another, except that a chain may end where it began: in an array
  // that is read, element for element, only by loops before those that use the last result.
  void TestArrays() {
    std::vector<const Group::Array*> tested;
    const Group::Array* result = nullptr;
    for (const Group::Array& array : group_.arrays()) {
      const auto sibling = [&](const Group::Array& other) {
        return &other != &array && other.view[0] == array.view[0];
      };
      if (array.in_registers ||
          (survey_.IsPrivate(array.view[0]) && std::ranges::none_of(group_.arrays(), sibling))) {
        continue;
      }
      tested.push_back(&array);
      const auto shifted = [](const Owner& owner) { return !owner.shift.empty(); };
      if (array.parameter.written && array.single() && std::ranges::none_of(array.owners, shifted))
        result = &array;
    }
    std::vector<ir::Call::Array> arrays;
    std::vector<Value> views;
    for (const Group::Array* array : tested) {
      const bool source = result != nullptr && !array->parameter.written &&
                          array->last < result->first && array->owners == result->owners &&
                          array->parameter.axes == result->parameter.axes &&
                          array->parameter.dtype == result->parameter.dtype;
      arrays.push_back(
          {"", array->parameter.rank(), array->parameter.written, source || array == result});
      views.insert(views.end(), array->view.begin(), array->view.end());
    }
    Test(std::move(arrays), std::move(views));
  }

  ir::Plan& plan_;
  const Survey& survey_;
  const ir::Block& block_;
  const Group& group_;
  // What runs first, and then one of the two branches.
  Scribe ahead_;
  Instructions fused_;
  Instructions apart_;
  // Chooses the fused branch; nothing while that is certain.
  std::optional<Value> safe_;
  // The buffers that the loops apart use in the place of those in registers.
  absl::flat_hash_map<Value, Value> restored_;
};

void RemoveFrom(ir::Block& block, ir::Plan& plan, const absl::flat_hash_set<Value>& buffers) {
  const auto removed = [&](Value value) { return buffers.contains(value); };
  Scribe scribe(plan);
  for (Instruction& instruction : block.instructions) {
    for (ir::Block& inner : instruction.blocks) RemoveFrom(inner, plan, buffers);
    if (std::ranges::any_of(instruction.results, removed)) {
      if (const std::optional<Value> accepts = scribe.Accepts(instruction)) {
        scribe.written().push_back(scribe.Refusal(*accepts, std::move(instruction)));
      }
    } else if (std::ranges::none_of(instruction.operands, removed)) {
      scribe.written().push_back(std::move(instruction));
    }
  }
  block.instructions = std::move(scribe.written());
}

}  // namespace

bool CanLead(const Instruction& instruction) {
  const Op op = instruction.op;
  return op == Op::kRequire || op == Op::kAssert || op == Op::kCheck || op == Op::kDisjoint ||
         op == Op::kAllocate || op == Op::kOutput || OnlyComputes(instruction);
}

View FilledBy(const ir::Plan& plan, const Instruction& fill) {
  const View operands = fill.operands;
  if (fill.op == Op::kWrite) return operands.first(2);
  return operands.subspan(plan.kernels[fill.immediate].body.arguments.size());
}

Instructions Splice(ir::Plan& plan, const Survey& survey, const ir::Block& block,
                    const Group& group, Instruction launch) {
  return Splicer(plan, survey, block, group).Run(std::move(launch));
}

void RemoveTemporaries(ir::Plan& plan, const absl::flat_hash_set<Value>& buffers) {
  RemoveFrom(plan.body, plan, buffers);
}

}  // namespace kiln::plan
