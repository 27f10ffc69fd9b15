#include <algorithm>
#include <optional>
#include <vector>

#include "compiler/analysis/lanes.h"
#include "compiler/analysis/ranges.h"
#include "compiler/analysis/values.h"
#include "compiler/passes/lowered.h"
#include "compiler/passes/passes.h"

namespace kiln::codegen {

using ir::DType;
using ir::Instruction;
using ir::Op;
using ir::Value;

namespace {

constexpr DType kNarrow = DType::kI32;

// The low bits of the result follow from the low bits of the operands, whatever their ranges.
bool IsModular(Op op) {
  return op == Op::kAdd || op == Op::kSub || op == Op::kMul || op == Op::kNeg || op == Op::kAnd ||
         op == Op::kOr || op == Op::kXor || op == Op::kNot || op == Op::kSelect;
}

// These give the same in any width that holds their operands and result.
bool IgnoresWidth(Op op) { return op >= Op::kDiv && op <= Op::kCeilDiv; }

// Each 64-bit value gets a twin that holds its low 32 bits. One that fits is then just its twin,
// extended. RemoveDeadCode drops whichever of the two goes unused.
class Narrower {
 public:
  Narrower(const ir::Kernel& kernel, const ir::Target& target)
      : kernel_(kernel),
        ranges_(kernel),
        twins_(kernel.types.size()),
        rewriter_(kernel),
        builder_(rewriter_.builder()) {
    if (target.language == ir::Language::kLlvm) lanes_.emplace(kernel);
  }

  ir::Kernel Run() {
    return rewriter_.Run([&](const Instruction& instruction) {
      const Op op = instruction.op;
      if (lanes_ && !Varies(instruction)) return false;
      if (op == Op::kFor) return NarrowLoop(instruction);
      if (op == Op::kLess || op == Op::kLessEqual || op == Op::kEqual || op == Op::kNotEqual) {
        return NarrowComparison(instruction);
      }
      if (analysis::IsAccess(op) && Fits(instruction.operands[2])) {
        std::vector<Value> operands = rewriter_[instruction.operands];
        operands[2] = Twin(instruction.operands[2]);
        rewriter_.Copy(instruction, std::move(operands));
        return true;
      }
      if (instruction.results.size() != 1) return false;
      const Value result = instruction.results[0];
      if (op == Op::kCast && IsLong(instruction.operands[0]) && !IsLong(result)) {
        const DType to = kernel_.types[result].dtype;
        const bool truncates = ir::IsInteger(to) && ir::Bits(to) <= 32;
        return (truncates || Fits(instruction.operands[0])) &&
               rewriter_.Replace(instruction, builder_.Cast(to, Twin(instruction.operands[0])));
      }
      if (!IsLong(result)) return false;
      twins_[result] = Compute(instruction);
      if (!twins_[result] || !Fits(result)) return false;
      return rewriter_.Replace(instruction,
                               builder_.Cast(kernel_.types[result].dtype, *twins_[result]));
    });
  }

 private:
  // A CPU gains only in vectors. Its scalars and its addresses have 64 bits.
  bool Varies(const Instruction& instruction) const {
    const auto varies = [&](Value value) { return (*lanes_)[value].varying(); };
    if (instruction.op == Op::kFor) return varies(instruction.blocks[0].arguments[1]);
    if (analysis::IsAccess(instruction.op)) return varies(instruction.operands[2]);
    return std::ranges::any_of(instruction.results, varies);
  }

  bool IsLong(Value old) const {
    return kernel_.types[old] == ir::Type{DType::kIndex} ||
           kernel_.types[old] == ir::Type{DType::kI64};
  }
  bool Fits(Value old) const { return IsLong(old) && ranges_[old].Fits(kNarrow); }
  bool AllFit(const std::vector<Value>& old) const {
    return std::ranges::all_of(old, [&](Value value) { return Fits(value); });
  }

  Value Twin(Value old) {
    if (kernel_.types[old].dtype == DType::kBool) return rewriter_[old];
    return twins_[old] ? *twins_[old] : builder_.Cast(kNarrow, rewriter_[old]);
  }

  // With its range, which LowerArithmetic could not find again through wrapping arithmetic.
  Value BoundedTwin(Value old) {
    const auto end = [&](analysis::Wide value) {
      return builder_.Int(kNarrow, static_cast<int64_t>(value));
    };
    return Expr(builder_, Twin(old)).Within(end(ranges_[old].low), end(ranges_[old].high));
  }

  std::optional<Value> Compute(const Instruction& instruction) {
    const Op op = instruction.op;
    const std::vector<Value>& in = instruction.operands;
    if (op == Op::kWithin) return Twin(in[0]);
    if (op == Op::kCast) {
      if (ir::IsFloat(kernel_.types[in[0]].dtype)) return std::nullopt;
      return builder_.Cast(kNarrow, Twin(in[0]));
    }
    const bool fits = Fits(instruction.results[0]);
    if (fits && (op == Op::kBuiltin || op == Op::kLaneId || op == Op::kSubgroupId)) {
      return builder_.Emit(op, {kNarrow}, rewriter_[in], instruction.immediate);
    }
    const bool short_shift =
        (op == Op::kShl || op == Op::kShr) && ranges_[in[1]].low >= 0 && ranges_[in[1]].high < 32;
    const bool modular = IsModular(op) || (op == Op::kShl && short_shift);
    if (!modular && !((IgnoresWidth(op) || short_shift) && fits && AllFit(in))) return std::nullopt;
    std::vector<Value> operands;
    operands.reserve(in.size());
    for (const Value old : in) operands.push_back(modular ? Twin(old) : BoundedTwin(old));
    return builder_.Apply(op, std::move(operands));
  }

  bool NarrowComparison(const Instruction& test) {
    const Value left = test.operands[0];
    const Value right = test.operands[1];
    if (ir::IsInteger(kernel_.types[left].dtype) &&
        (test.op == Op::kLess || test.op == Op::kLessEqual)) {
      const int slack = test.op == Op::kLess ? 0 : 1;
      if (ranges_[left].high < ranges_[right].low + slack)
        return rewriter_.Replace(test, builder_.Bool(true));
    }
    return AllFit(test.operands) &&
           rewriter_.Replace(test, builder_.Apply(test.op, {Twin(left), Twin(right)}));
  }

  bool NarrowLoop(const Instruction& loop) {
    const std::vector<Value>& in = loop.operands;
    const analysis::Wide furthest = ranges_[in[1]].high - 1 + ranges_[in[2]].high;
    if (!AllFit(in) || !analysis::Interval{0, furthest}.Fits(kNarrow)) return false;
    const ir::Block& body = loop.blocks[0];
    builder_.For(Twin(in[0]), Twin(in[1]), Twin(in[2]), [&](Value label, Value counter) {
      rewriter_.Map(body.arguments[0], label);
      rewriter_.Map(body.arguments[1], builder_.Cast(DType::kIndex, counter));
      twins_[body.arguments[1]] = counter;
      rewriter_.Inline(body);
    });
    return true;
  }

  const ir::Kernel& kernel_;
  analysis::Ranges ranges_;
  std::optional<analysis::Lanes> lanes_;
  std::vector<std::optional<Value>> twins_;
  Rewriter rewriter_;
  ir::Builder& builder_;
};

}  // namespace

ir::Kernel NarrowIndices(const ir::Kernel& kernel, const Context& context) {
  return Narrower(kernel, context.target).Run();
}

}  // namespace kiln::codegen
