#include "compiler/analysis/collisions.h"

#include <algorithm>
#include <array>
#include <bit>
#include <map>
#include <tuple>
#include <utility>

#include "compiler/analysis/inequalities.h"

namespace kiln::analysis {
namespace {

using ir::Instruction;
using ir::Op;
using ir::Value;

// These bound the time of one question, and of all those about one kernel.
constexpr int kMaxUnfolded = 128;
constexpr int kMaxSteps = 16;
constexpr size_t kMaxUnequal = 3;
constexpr int kMaxSystems = 2048;

}  // namespace

// Two threads, written as inequalities. Side 0 makes the earlier access and side 1 the later. The
// terms of the forms here are unknowns of its own, not values of the kernel.
class Collisions::Encounter {
 public:
  // The threads agree on the ids before the one at `differing`, and there side `higher` has more.
  Encounter(const Collisions& owner, const Instruction* crossed, size_t differing, int higher)
      : owner_(owner), values_(owner.values_), grid_(Grid(owner.kernel_)), crossed_(crossed) {
    const std::vector<Value>& ids = grid_.blocks[0].arguments;
    for (size_t i = 1; i < ids.size(); ++i) {
      const Linear id = Unknown(IsThreadId(i));
      forms_[{ids[i], 1 - higher}] = id;
      if (i == differing) Require(distance_ = Unknown(true), 0);
      forms_[{ids[i], higher}] = i < differing    ? id
                                 : i == differing ? Sum(id, 1, distance_, 1, 1)
                                                  : Unknown(true);
    }
  }

  Collision Decide(const std::array<const Instruction*, 2>& accesses) {
    const std::span<const Value> left = Subscripts(*accesses[0], values_);
    const std::span<const Value> right = Subscripts(*accesses[1], values_);
    for (size_t axis = 0; axis < left.size(); ++axis) {
      RequireZero(Sum(Form(left[axis], 0), 1, Form(right[axis], 1), -1));
    }
    for (const int side : {0, 1}) {
      BoundIds(side);
      const Paths::Step* step = owner_.paths_.To(*accesses[side]);
      for (int count = 0; step != nullptr && count < kMaxSteps; ++count, step = step->previous) {
        if (step->loop == nullptr) Assume(step->condition, step->holds, side);
      }
      understood_ = understood_ && step == nullptr;
    }
    if (Impossible(0)) return Collision::kNever;
    return understood_ ? Collision::kLikely : Collision::kUnknown;
  }

 private:
  using Operands = std::vector<std::pair<std::vector<Linear::Term>, int64_t>>;

  bool IsThreadId(size_t argument) const { return grid_.op == Op::kParallel || argument >= 4; }

  // `varies` says that it may differ between the threads of a group.
  Linear Unknown(bool varies) {
    varies_.push_back(varies);
    return {{{static_cast<Value>(varies_.size() - 1), 1}}};
  }

  bool Varies(const Linear& form) const {
    return std::ranges::any_of(form.terms, [&](const auto& term) { return varies_[term.first]; });
  }

  // An unknown that stands for something whose meaning is lost.
  Linear Opaque(bool varies) {
    understood_ = understood_ && !varies;
    return Unknown(varies);
  }

  Linear Sum(const Linear& a, int64_t p, const Linear& b, int64_t q, int64_t constant = 0) {
    const std::optional<Linear> sum = Combine(a, p, b, q, constant);
    return sum ? *sum : Opaque(true);
  }

  // `form + slack >= 0`
  void Require(const Linear& form, int64_t slack) { facts_.push_back(Sum(form, 1, {}, 0, slack)); }
  void RequireZero(const Linear& form) {
    Require(form, 0);
    Require(Sum(form, -1, {}, 0), 0);
  }
  void RequireBetween(const Linear& low, const Linear& form, const Linear& end) {
    Require(Sum(form, 1, low, -1), 0);
    Require(Sum(end, 1, form, -1), -1);
  }

  // The same operation on the same operands gets the same unknown, on either side.
  Linear Result(Op op, const std::vector<Linear>& operands, bool understood = false) {
    Operands key;
    bool varies = false;
    for (const Linear& operand : operands) {
      key.emplace_back(operand.terms, operand.constant);
      varies = varies || Varies(operand);
    }
    const auto [found, added] = results_.try_emplace({op, std::move(key)});
    if (added) found->second = understood ? Unknown(varies) : Opaque(varies);
    return found->second;
  }

  Linear Quotient(const Linear& a, int64_t divisor) {
    const Linear quotient = Result(Op::kDiv, {a, {.constant = divisor}}, true);
    RequireBetween({}, Sum(a, 1, quotient, -divisor), {.constant = divisor});
    return quotient;
  }

  Linear Remainder(const Linear& a, int64_t divisor) {
    return Sum(a, 1, Quotient(a, divisor), -divisor);
  }

  // Multiplied out, so that `i * w` is seen to grow by `w` or more from one thread to another.
  Linear Product(const Linear& a, const Linear& b) {
    Linear product = Sum(a, b.constant, {b.terms}, a.constant);
    for (const auto& [x, p] : a.terms) {
      for (const auto& [y, q] : b.terms) {
        const Linear low = {{{std::min(x, y), 1}}};
        const Linear high = {{{std::max(x, y), 1}}};
        const Linear term = Result(Op::kMul, {low, high});
        if (low == distance_ || high == distance_) Require(term, 0);
        product = Sum(product, 1, Sum(term, p, {}, 0), q);
      }
    }
    return product;
  }

  // `a op k`, where that is linear in `a` and its quotients.
  std::optional<Linear> WithConstant(Op op, const Linear& a, int64_t k) {
    if (k <= 0 || k >= int64_t{1} << 30) return std::nullopt;
    if (op == Op::kDiv || op == Op::kFloorDiv) return Quotient(a, k);
    if (op == Op::kCeilDiv) return Quotient(Sum(a, 1, {}, 0, k - 1), k);
    if (op == Op::kRem || op == Op::kFloorMod) return Remainder(a, k);
    if (op == Op::kShl && k < 30) return Sum(a, int64_t{1} << k, {}, 0);
    if (op == Op::kShr && k < 30) return Quotient(a, int64_t{1} << k);
    if (op == Op::kAnd && std::has_single_bit<uint64_t>(k + 1)) return Remainder(a, k + 1);
    if (op == Op::kXor && std::has_single_bit<uint64_t>(k)) {
      return Sum(a, 1, Remainder(k == 1 ? a : Quotient(a, k), 2), -2 * k, k);
    }
    return std::nullopt;
  }

  Linear Operation(const Instruction& instruction, int side) {
    const Op op = instruction.op;
    std::vector<Linear> in;
    in.reserve(instruction.operands.size() + 1);
    for (const Value operand : instruction.operands) in.push_back(Form(operand, side));
    const auto integer = [&](Value value) { return ir::IsInteger(values_.type(value).dtype); };
    if (!integer(instruction.results[0]) || !std::ranges::all_of(instruction.operands, integer)) {
      // A cast's result depends on its type too.
      in.push_back({.constant = static_cast<int64_t>(values_.type(instruction.results[0]).dtype)});
      return Result(op, in);
    }
    if (op == Op::kCast) return in[0];
    if (op == Op::kNeg) return Sum(in[0], -1, {}, 0);
    if (op == Op::kAdd || op == Op::kSub) return Sum(in[0], 1, in[1], op == Op::kAdd ? 1 : -1);
    if (op == Op::kMul) return Product(in[0], in[1]);
    if (in.size() == 2 && in[1].terms.empty()) {
      if (const std::optional<Linear> form = WithConstant(op, in[0], in[1].constant)) return *form;
    }
    const Linear result = Result(op, in);
    if (op == Op::kRem || op == Op::kFloorMod) RequireBetween({}, result, in[1]);
    if (op == Op::kMin || op == Op::kMax) {
      const int64_t sign = op == Op::kMax ? 1 : -1;
      for (const Linear& operand : in) Require(Sum(result, sign, operand, -sign), 0);
    }
    return result;
  }

  bool Uniform(Value value) const {
    return grid_.op == Op::kWorkgroup && owner_.uniformity_.Of(value) == Agreement::kGroup;
  }

  // Both threads are on the same trip of the loop.
  bool InStep(const Paths::Loop* loop) const {
    for (const Paths::Loop* around = loop; around != nullptr; around = around->outer) {
      if (around->instruction == crossed_ || !around->has_barrier) return false;
    }
    return true;
  }

  // The later thread is one trip of the loop ahead.
  bool Ahead(Value value, const Paths::Loop* loop, int side) const {
    return side == 1 && loop != nullptr && loop->instruction == crossed_ && loop->has_barrier &&
           Uniform(value);
  }

  // A value that is not computed from others here.
  Linear Leaf(Value value, const Paths::Loop* loop, int side) {
    const bool common = Uniform(value) && InStep(loop);
    return common && side == 1 ? Form(value, 0) : Opaque(!Uniform(value));
  }

  Linear Counter(const Instruction& loop, int side) {
    const Value counter = loop.blocks[0].arguments[1];
    const Paths::Loop* home = owner_.paths_.LoopOf(counter);
    const Linear step = Form(loop.operands[2], side);
    if (Ahead(counter, home, side)) return Sum(Form(counter, 0), 1, step, 1);
    if (side == 1 && Uniform(counter) && InStep(home)) return Form(counter, 0);
    const Linear trips = Unknown(!Uniform(counter));
    const Linear form = Sum(Form(loop.operands[0], side), 1, Product(trips, step), 1);
    const int64_t sign = step.terms.empty() && step.constant < 0 ? -1 : 1;
    Require(trips, 0);
    Require(Sum(Form(loop.operands[1], side), sign, form, -sign), -1);
    return form;
  }

  Linear Unfold(Value value, int side) {
    const Instruction* source = values_.Source(value);
    const std::optional<int64_t> constant = values_.Constant(value);
    if (constant) return Combine({}, 0, {}, 0, *constant).value_or(Unknown(false));
    const bool array = values_.type(value).kind != ir::Type::Kind::kScalar;
    if (source == nullptr || source->op == Op::kConstant || array) {
      return side == 1 ? Form(value, 0) : Unknown(false);
    }
    if (++unfolded_ > kMaxUnfolded) return Opaque(true);
    if (source->op == Op::kCheck) return {.constant = 1};
    if (source->op == Op::kFor) return Counter(*source, side);
    if (const Paths::Contents* contents = owner_.paths_.Read(value)) {
      if (*contents->value != value) return Form(*contents->value, side);
      const Paths::Contents* last = contents->at_end;
      if (last != nullptr && last->value && Ahead(value, contents->loop, side)) {
        return Form(*last->value, 0);
      }
      return Leaf(value, contents->loop, side);
    }
    const Instruction* global =
        source->op == Op::kLoad ? values_.ResultOf(Op::kGlobal, source->operands[0]) : nullptr;
    if (ir::IsScalarOp(source->op) ||
        (global != nullptr && !owner_.kernel_.arrays[global->immediate].written)) {
      return Operation(*source, side);
    }
    return Leaf(value, owner_.paths_.LoopOf(value), side);
  }

  Linear Form(Value value, int side) {
    if (const auto found = forms_.find({value, side}); found != forms_.end()) return found->second;
    const Linear form = Unfold(value, side);
    return forms_[{value, side}] = form;
  }

  void BoundIds(int side) {
    const std::vector<Value>& ids = grid_.blocks[0].arguments;
    for (size_t i = 1; i < ids.size(); ++i) {
      if (grid_.op == Op::kParallel) {
        RequireBetween(Form(grid_.operands[2 * i - 2], side), Form(ids[i], side),
                       Form(grid_.operands[2 * i - 1], side));
      } else if (IsThreadId(i)) {
        RequireBetween({}, Form(ids[i], side), {.constant = owner_.kernel_.threads[i - 4]});
      }
    }
  }

  void Assume(Value condition, bool holds, int side) {
    const Instruction* test = values_.Source(condition);
    const Op op = test == nullptr || ++unfolded_ > kMaxUnfolded ? Op::kConstant : test->op;
    if (op == Op::kNot) {
      Assume(test->operands[0], !holds, side);
    } else if (op == (holds ? Op::kAnd : Op::kOr)) {
      for (const Value part : test->operands) Assume(part, holds, side);
    } else if (ir::Info(op).form != ir::Form::kCompare ||
               !ir::IsInteger(values_.type(test->operands[0]).dtype)) {
      understood_ = understood_ && Uniform(condition);
    } else {
      const Linear gap = Sum(Form(test->operands[1], side), 1, Form(test->operands[0], side), -1);
      if (op == Op::kLess || op == Op::kLessEqual) {
        Require(Sum(gap, holds ? 1 : -1, {}, 0), (op == Op::kLess) == holds ? -1 : 0);
      } else if ((op == Op::kEqual) == holds) {
        RequireZero(gap);
      } else if (unequal_.size() < kMaxUnequal) {
        unequal_.push_back(gap);
      } else {
        understood_ = false;
      }
    }
  }

  // Tries both signs of each form that is not zero, from the one at `next` on.
  bool Impossible(size_t next) {
    if (Contradict(facts_)) return true;
    return next < unequal_.size() && std::ranges::all_of(
                                         std::array{1, -1},
                                         [&](int sign) {
                                           Require(Sum(unequal_[next], sign, {}, 0), -1);
                                           const bool impossible = Impossible(next + 1);
                                           facts_.pop_back();
                                           return impossible;
                                         });
  }

  const Collisions& owner_;
  const Values& values_;
  const Instruction& grid_;
  const Instruction* crossed_;
  // One less than the gap between the threads' differing ids.
  Linear distance_;
  std::vector<bool> varies_;
  std::map<std::pair<Value, int>, Linear> forms_;
  std::map<std::pair<Op, Operands>, Linear> results_;
  // None of the first is negative, and none of the second is zero.
  std::vector<Linear> facts_;
  std::vector<Linear> unequal_;
  int unfolded_ = 0;
  bool understood_ = true;
};

Collision Collisions::Between(const Instruction& earlier, const Instruction& later,
                              const Instruction* loop) {
  // A tile's subscripts name only its corner.
  if (earlier.op >= Op::kTileLoad || later.op >= Op::kTileLoad) return Collision::kUnknown;
  const Instruction& grid = Grid(kernel_);
  const bool parallel = grid.op == Op::kParallel;
  for (size_t id = parallel ? 1 : 4; id < grid.blocks[0].arguments.size(); ++id) {
    if (!parallel && kernel_.threads[id - 4] == 1) continue;
    for (const int higher : {0, 1}) {
      if (++systems_ > kMaxSystems) return Collision::kUnknown;
      const Collision found = Encounter(*this, loop, id, higher).Decide({&earlier, &later});
      if (found != Collision::kNever) return found;
    }
  }
  return Collision::kNever;
}

}  // namespace kiln::analysis
