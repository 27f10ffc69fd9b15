#include "compiler/ir/validate.h"

#include <algorithm>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "absl/strings/str_cat.h"
#include "common/status.h"

namespace kiln::ir {
namespace {

using Kind = Type::Kind;

bool IsArray(Type type) { return type.kind >= Kind::kGlobal && type.kind <= Kind::kTable; }

bool IsPlanOnly(Op op) { return op >= Op::kRequire && op <= Op::kResult; }

bool IsDeviceOnly(Op op) {
  return (op >= Op::kGlobal && op <= Op::kShared) || (op >= Op::kUpdate && op < Op::kCheck) ||
         (op >= Op::kParallel && op <= Op::kTileMap) || op >= Op::kAssume;
}

size_t BlockCount(Op op) {
  if (op == Op::kIf) return 2;
  const bool one = op == Op::kLoop || op == Op::kFor || op == Op::kScope || op == Op::kParallel ||
                   op == Op::kWorkgroup || op == Op::kTileMap;
  return one ? 1 : 0;
}

class Validator {
 public:
  // `plan` is null for a kernel.
  Validator(const Function& function, const Plan* plan)
      : function_(function),
        plan_(plan),
        state_(function.types.size(), State::kUndefined),
        ranks_(function.types.size()) {}

  absl::Status Run(std::string_view name) {
    Visit(function_.body);
    if (problem_.empty()) return absl::OkStatus();
    return absl::InternalError(absl::StrCat("invalid core IR in ", name, ": ", problem_));
  }

 private:
  enum class State : uint8_t { kUndefined, kVisible, kGone };

  bool Expect(bool holds, std::string_view rule) {
    if (!holds && problem_.empty()) {
      problem_ = current_ == nullptr ? std::string(rule)
                                     : absl::StrCat(Name(current_->op), " from line ",
                                                    current_->position.line, ": ", rule);
    }
    return problem_.empty();
  }

  void Define(std::span<const Value> values) {
    for (const Value value : values) {
      if (!Expect(value < state_.size() && state_[value] == State::kUndefined, "defined twice")) {
        return;
      }
      state_[value] = State::kVisible;
    }
  }

  void Visit(const Block& block) {
    Define(block.arguments);
    for (const Instruction& instruction : block.instructions) {
      current_ = &instruction;
      const Op op = instruction.op;
      for (const Value operand : instruction.operands) {
        Expect(operand < state_.size() && state_[operand] == State::kVisible,
               "an operand is not visible here");
      }
      Expect(plan_ != nullptr ? !IsDeviceOnly(op) : !IsPlanOnly(op), "it cannot run here");
      Expect(op == Op::kTune || instruction.blocks.size() == BlockCount(op),
             "wrong number of blocks");
      if (IsExit(op) || op == Op::kYield) {
        Expect(&instruction == &block.instructions.back(), "it must end its block");
      }
      for (const Block& inner : instruction.blocks) Visit(inner);
      current_ = &instruction;
      Define(instruction.results);
      if (!problem_.empty()) return;
      Expect(TypesFit(instruction), "wrong operands or results");
    }
    if (!problem_.empty()) return;
    for (const Value argument : block.arguments) state_[argument] = State::kGone;
    for (const Instruction& instruction : block.instructions) {
      for (const Value result : instruction.results) state_[result] = State::kGone;
    }
  }

  Type TypeOf(Value value) const { return function_.types[value]; }
  bool IsBool(Value value) const { return TypeOf(value) == Type{DType::kBool}; }
  // Passes narrow `index`, so any integer type will do.
  bool AreIntegers(std::span<const Value> values) const {
    return std::ranges::all_of(values, [&](Value value) {
      return TypeOf(value) == Type{TypeOf(value).dtype} && IsInteger(TypeOf(value).dtype);
    });
  }
  bool AllAre(std::span<const Value> values, Type type) const {
    return std::ranges::all_of(values, [&](Value value) { return TypeOf(value) == type; });
  }

  bool ArithmeticFits(const Instruction& instruction) const {
    const OpInfo& info = Info(instruction.op);
    if (instruction.operands.size() != Arity(info.form) || instruction.results.size() != 1) {
      return false;
    }
    const Type type = TypeOf(instruction.operands[0]);
    const bool tests = info.form == Form::kCompare || info.form == Form::kPredicate;
    return !type.cell && type.kind <= Kind::kTile && IsIn(type.dtype, info.types) &&
           AllAre(instruction.operands, type) &&
           TypeOf(instruction.results[0]) == (tests ? Type{DType::kBool} : type);
  }

  // `values` is how many operands follow the subscripts. Lowered code may move several elements
  // at once, and may see a global or shared array as another type.
  bool AccessFits(const Instruction& instruction, size_t values) const {
    const std::span<const Value> operands = instruction.operands;
    if (operands.size() < 2 || !IsArray(TypeOf(operands[0])) || !IsBool(operands[1])) return false;
    const size_t rank = ranks_[operands[0]];
    const bool wide = instruction.op == Op::kStore && operands.size() > 2 + rank + values;
    if (!wide && operands.size() != 2 + rank + values) return false;
    const DType element = TypeOf(operands[0]).dtype;
    const auto fits = [&](Value value) {
      return lowered_ || TypeOf(operands[0]).kind == Kind::kShared ||
             TypeOf(value).dtype == element;
    };
    return AreIntegers(operands.subspan(2, rank)) &&
           std::ranges::all_of(operands.subspan(2 + rank), fits) &&
           std::ranges::all_of(instruction.results, fits);
  }

  // Takes a view of this rank from the front of `rest`.
  bool TakeView(std::span<const Value>& rest, size_t rank) const {
    const size_t size = 2 + 2 * rank;
    if (rest.size() < size || TypeOf(rest[0]).kind != Kind::kBuffer || TypeOf(rest[0]).cell ||
        !AllAre(rest.subspan(1, size - 1), {DType::kIndex})) {
      return false;
    }
    rest = rest.subspan(size);
    return true;
  }

  bool LaunchFits(const Instruction& instruction) const {
    if (instruction.immediate >= plan_->kernels.size()) return false;
    const Kernel& kernel = plan_->kernels[instruction.immediate];
    std::span<const Value> rest = instruction.operands;
    for (const Value parameter : kernel.body.arguments) {
      if (rest.empty() || TypeOf(rest[0]) != kernel.types[parameter]) return false;
      rest = rest.subspan(1);
    }
    return std::ranges::all_of(kernel.arrays,
                               [&](const auto& array) { return TakeView(rest, array.rank()); }) &&
           rest.empty();
  }

  // The operands are one view for each array of the entry of `table` that the immediate names.
  template <typename Table>
  bool ViewsFit(const Instruction& instruction, const Table& table) const {
    std::span<const Value> rest = instruction.operands;
    return instruction.immediate < table.size() &&
           std::ranges::all_of(
               table[instruction.immediate].arrays,
               [&](const auto& array) { return TakeView(rest, array.rank); }) &&
           rest.empty();
  }

  bool TypesFit(const Instruction& instruction) {
    const std::span<const Value> in = instruction.operands;
    const std::span<const Value> out = instruction.results;
    const auto counts = [&](size_t operands, size_t results) {
      return in.size() == operands && out.size() == results;
    };
    const auto holds = [&](Value cell, Value value) {
      Type type = TypeOf(value);
      return !std::exchange(type.cell, true) && TypeOf(cell) == type;
    };
    const bool has_site = instruction.immediate < function_.sites.size();
    if (IsArithmetic(instruction.op)) return ArithmeticFits(instruction);
    switch (instruction.op) {
      case Op::kSelect:
        return counts(3, 1) && IsBool(in[0]) && AllAre(in.subspan(1), TypeOf(out[0]));
      case Op::kWithin:
        return counts(3, 1) && AllAre(in, TypeOf(out[0]));
      case Op::kCast:
        return counts(1, 1) && TypeOf(in[0]).kind == TypeOf(out[0]).kind && !TypeOf(in[0]).cell;
      case Op::kBitcast:
        return counts(1, 1) && Bytes(TypeOf(in[0]).dtype) == Bytes(TypeOf(out[0]).dtype);
      case Op::kVariable:
        return counts(1, 1) && holds(out[0], in[0]);
      case Op::kGet:
        return counts(1, 1) && holds(in[0], out[0]);
      case Op::kSet:
        return counts(2, 0) && holds(in[0], in[1]);
      case Op::kGlobal:
      case Op::kShared:
      case Op::kLocal:
      case Op::kTable:
        if (out.size() != 1) return false;
        ranks_[out[0]] = in.size();
        return IsArray(TypeOf(out[0])) && AreIntegers(in);
      case Op::kSlot:
      case Op::kScratch:
        if (!counts(1, 1)) return false;
        ranks_[out[0]] = 1;
        lowered_ = true;
        return true;
      case Op::kLoad:
        return !out.empty() && AccessFits(instruction, 0);
      case Op::kStore:
      case Op::kUpdate:
        return out.empty() && AccessFits(instruction, 1);
      case Op::kAtomic:
        return out.size() == 1 && AccessFits(instruction, 1);
      case Op::kCompareExchange:
        return out.size() == 1 && AccessFits(instruction, 2);
      case Op::kCheck:
        return counts(2, 1) && AreIntegers(in) && IsBool(out[0]) && has_site;
      case Op::kAssert:
        return (counts(1, 1) || counts(3, 1)) && IsBool(in[0]) && AreIntegers(in.subspan(1)) &&
               IsBool(out[0]) && has_site;
      case Op::kPrint:
        // Lowered code may give each value as two words.
        return has_site && (function_.sites[instruction.immediate].dtypes.size() == in.size() ||
                            function_.sites[instruction.immediate].dtypes.size() * 2 == in.size());
      case Op::kIf:
      case Op::kAssume:
        return counts(1, 0) && IsBool(in[0]);
      case Op::kLoop:
      case Op::kScope:
        return counts(0, 0) && instruction.blocks[0].arguments.size() == 1;
      case Op::kFor:
        return counts(3, 0) && AreIntegers(in) && instruction.blocks[0].arguments.size() == 2 &&
               AllAre(in, TypeOf(instruction.blocks[0].arguments[1]));
      case Op::kBreak:
      case Op::kContinue:
        return counts(1, 0) && TypeOf(in[0]) == kLabel;
      case Op::kParallel:
        return AllAre(in, {DType::kIndex}) &&
               in.size() + 2 == 2 * instruction.blocks[0].arguments.size();
      case Op::kWorkgroup:
        return counts(3, 0) && AllAre(in, {DType::kIndex}) &&
               instruction.blocks[0].arguments.size() == 7;
      case Op::kRequire:
        return !in.empty() && IsBool(in[0]) && has_site &&
               function_.sites[instruction.immediate].text.size() == in.size();
      case Op::kAllocate:
        return out.size() == 1 && TypeOf(out[0]).kind == Kind::kBuffer && has_site &&
               AllAre(in, {DType::kIndex});
      case Op::kRead:
        return counts(2, 1) && TypeOf(in[0]) == Type{TypeOf(out[0]).dtype, Kind::kBuffer};
      case Op::kWrite:
        return counts(3, 0) && TypeOf(in[0]) == Type{TypeOf(in[2]).dtype, Kind::kBuffer};
      case Op::kLaunch:
        return LaunchFits(instruction);
      case Op::kDisjoint:
        return ViewsFit(instruction, plan_->calls);
      case Op::kTune:
        return ViewsFit(instruction, plan_->tunings) && !instruction.blocks.empty() &&
               instruction.blocks.size() == plan_->tunings[instruction.immediate].candidates.size();
      case Op::kEmit:
      case Op::kResult:
        return !in.empty() && AllAre(in.subspan(1), {DType::kIndex}) && has_site;
      default:
        return true;
    }
  }

  const Function& function_;
  const Plan* plan_;
  std::vector<State> state_;
  std::vector<size_t> ranks_;
  bool lowered_ = false;
  const Instruction* current_ = nullptr;
  std::string problem_;
};

}  // namespace

absl::StatusOr<ValidKernel> Validate(Kernel kernel) {
  KILN_RETURN_IF_ERROR(Validator(kernel, nullptr).Run(kernel.name));
  return ValidKernel(std::move(kernel));
}

bool IsWellFormed(const Kernel& kernel) { return Validator(kernel, nullptr).Run(kernel.name).ok(); }

absl::Status ValidatePlan(const Plan& plan) {
  for (const Kernel& kernel : plan.kernels) {
    KILN_RETURN_IF_ERROR(Validator(kernel, nullptr).Run(kernel.name));
  }
  return Validator(plan, &plan).Run(plan.name);
}

}  // namespace kiln::ir
