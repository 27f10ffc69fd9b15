#include <cmath>
#include <optional>
#include <vector>

#include "compiler/analysis/values.h"
#include "compiler/passes/lowered.h"
#include "compiler/passes/wgsl/passes.h"

namespace kiln::codegen {

using ir::DType;
using ir::Instruction;
using ir::Op;
using ir::Value;

namespace {

// A value is hidden by combining its bits with a zero that the driver cannot know for one.
class FloatIsolator {
 public:
  explicit FloatIsolator(const ir::Kernel& kernel)
      : kernel_(kernel), values_(kernel), rewriter_(kernel), builder_(rewriter_.builder()) {}

  ir::Kernel Run() {
    return rewriter_.Run([&](const Instruction& instruction) {
      const Op op = instruction.op;
      std::vector<Value> operands = rewriter_[instruction.operands];
      if (!operands.empty() && builder_.type(operands[0]) == ir::Type{DType::kF32} &&
          (ir::IsArithmetic(op) || op == Op::kCast)) {
        return rewriter_.Replace(instruction, Compute(instruction, std::move(operands)));
      }
      for (Value& operand : operands) {
        if (IsSpecial(operand) && builder_.AsConstant(operand)->bits() != 0)
          operand = Hide(operand);
      }
      rewriter_.Copy(instruction, std::move(operands));
      return true;
    });
  }

 private:
  Expr Zero() {
    if (!zero_) zero_ = builder_.Outermost([&] { return HiddenZero(builder_, DType::kU32); });
    return {builder_, *zero_};
  }

  Value Hide(Value value, Op with = Op::kXor) {
    return ToBits({builder_, value}).Apply(with, Zero()).BitsAs(DType::kF32);
  }

  // A constant that is zero, subnormal, infinite or NaN.
  bool IsSpecial(Value value) const {
    const std::optional<ir::Scalar> constant = builder_.AsConstant(value);
    return constant && constant->dtype() == DType::kF32 &&
           !std::isnormal(static_cast<float>(constant->AsDouble()));
  }

  // The driver knows no more of it than that it is a float.
  bool IsInput(Value old) const {
    const Instruction* load = values_.ResultOf(Op::kLoad, old);
    const Instruction* slot = load ? values_.ResultOf(Op::kSlot, load->operands[0]) : nullptr;
    return values_.AtLaunch(old) || (slot != nullptr && !kernel_.arrays[slot->immediate].written);
  }

  Value Compute(const Instruction& instruction, std::vector<Value> operands) {
    const Op op = instruction.op;
    constexpr int64_t kSign = int64_t{1} << 31;
    const Expr bits = ToBits({builder_, operands[0]});
    if (op == Op::kNeg) return (bits ^ kSign).BitsAs(DType::kF32);
    if (op == Op::kAbs) return (bits & (kSign - 1)).BitsAs(DType::kF32);
    if (op == Op::kIsNan) return bits.Like(0x7f800000) < (bits & (kSign - 1));

    // In these it must not find that the two operands are one, either.
    const bool compares = ir::Info(op).form == ir::Form::kCompare;
    const bool cancels = compares || op == Op::kSub || op == Op::kDiv;
    for (size_t i = 0; i < operands.size(); ++i) {
      if (builder_.AsConstant(operands[i])) {
        if (IsSpecial(operands[i])) operands[i] = Hide(operands[i]);
      } else if (cancels && i == 1 && !builder_.AsConstant(rewriter_[instruction.operands[0]])) {
        operands[i] = Hide(operands[i], Op::kAdd);
      } else if (!IsInput(instruction.operands[i])) {
        operands[i] = Hide(operands[i]);
      }
    }
    // WGSL's `!=` may be false for a NaN.
    const Expr result(builder_, builder_.Emit(op == Op::kNotEqual ? Op::kEqual : op,
                                              kernel_.types[instruction.results[0]], operands));
    // The driver would take `!(a < b)` for `a >= b`, and a choice by `a < b` for a minimum.
    if (compares) return result.Apply(op == Op::kNotEqual ? op : Op::kEqual, Zero() == 0);
    return result;
  }

  const ir::Kernel& kernel_;
  analysis::Values values_;
  Rewriter rewriter_;
  ir::Builder& builder_;
  std::optional<Value> zero_;
};

}  // namespace

ir::Kernel IsolateFloats(const ir::Kernel& kernel, const Context& /*context*/) {
  return FloatIsolator(kernel).Run();
}

}  // namespace kiln::codegen
