#pragma once

#include <cmath>
#include <cstdint>
#include <limits>
#include <optional>
#include <random>
#include <span>
#include <vector>

#include "compiler/ir/evaluate.h"
#include "compiler/ir/ir.h"
#include "gtest/gtest.h"

namespace kiln::ir {

// Runs a scalar function with IEEE arithmetic or, if `loose`, with every liberty that a Vulkan
// device and the compiler may take: no device at hand takes them all.
class SimulatedDevice {
 public:
  // NOLINTNEXTLINE(bugprone-random-generator-seed): a failure must repeat.
  SimulatedDevice(const Function& function, bool loose)
      : function_(function), loose_(loose), slots_(function.types.size()) {
    Walk(function.body, [&](const Instruction& instruction) {
      for (const Value operand : instruction.operands) ++slots_[operand].uses;
      for (const Value result : instruction.results) slots_[result].source = &instruction;
    });
  }

  Scalar Call(std::span<const Scalar> arguments) {
    for (size_t i = 0; i < arguments.size(); ++i) At(function_.body.arguments[i]) = arguments[i];
    Run(function_.body);
    return result_;
  }

 private:
  struct Slot {
    Scalar value;
    const Instruction* source = nullptr;
    int uses = 0;
  };

  Scalar& At(Value value) { return slots_[value].value; }

  // Gives the label that is being left, if any.
  std::optional<Value> Run(const Block& block) {
    for (const Instruction& instruction : block.instructions) {
      const std::vector<Value>& operands = instruction.operands;
      std::optional<Value> leaving;
      if (instruction.op == Op::kBreak) return operands[0];
      if (instruction.op == Op::kIf) {
        const size_t branch = At(operands[0]).bits() != 0 ? 0 : 1;
        if (branch < instruction.blocks.size()) leaving = Run(instruction.blocks[branch]);
      } else if (instruction.op == Op::kLoop || instruction.op == Op::kScope) {
        do {
          leaving = Run(instruction.blocks[0]);
        } while (!leaving && instruction.op == Op::kLoop);
        if (leaving == instruction.blocks[0].arguments[0]) leaving.reset();
      } else if (instruction.op == Op::kSet) {
        At(operands[0]) = At(operands[1]);
      } else if (instruction.op == Op::kYield) {
        result_ = At(operands[0]);
      } else {
        At(instruction.results.at(0)) = Compute(instruction);
      }
      if (leaving) return leaving;
    }
    return std::nullopt;
  }

  Scalar Compute(const Instruction& instruction) {
    const std::vector<Value>& operands = instruction.operands;
    const DType dtype = function_.types[instruction.results[0]].dtype;
    switch (instruction.op) {
      case Op::kConstant:
        return Scalar::FromBits(dtype, instruction.immediate);
      case Op::kVariable:
      case Op::kGet:
        return At(operands[0]);
      case Op::kTable:
        return Scalar::Index(static_cast<int64_t>(instruction.immediate));
      case Op::kCheck:
        EXPECT_LT(At(operands[0]).bits(), At(operands[1]).bits());
        return Scalar::Bool(true);
      case Op::kLoad:
        return function_.tables[At(operands[0]).bits()].at(At(operands[2]).bits());
      default:
        break;
    }
    EXPECT_TRUE(IsScalarOp(instruction.op) && !IsLibraryMath(instruction.op));
    values_.clear();
    for (const Value operand : operands) values_.push_back(At(operand));
    if (!loose_ || !IsArithmetic(instruction.op)) return Evaluate(instruction.op, dtype, values_);

    const Op op = IsFloat(dtype) && Fuse(instruction) ? Op::kFma : instruction.op;
    for (Scalar& value : values_) value = Flush(value);
    const Scalar result = Flush(Evaluate(op, dtype, values_));
    return dtype == DType::kF32 ? Loosen(op, result) : result;
  }

  // Turns the operands of a sum into those of an fma, if one is a product with no other use.
  bool Fuse(const Instruction& sum) {
    if (sum.op != Op::kAdd && sum.op != Op::kSub) return false;
    for (const int side : {0, 1}) {
      const Slot& slot = slots_[sum.operands[side]];
      if (slot.uses != 1 || slot.source == nullptr || slot.source->op != Op::kMul) continue;
      values_ = {At(slot.source->operands[0]), At(slot.source->operands[1]),
                 At(sum.operands[1 - side])};
      Scalar& subtracted = values_[side == 0 ? 2 : 0];
      if (sum.op == Op::kSub) subtracted = Evaluate(Op::kNeg, subtracted.dtype(), {&subtracted, 1});
      return true;
    }
    return false;
  }

  static Scalar Flush(Scalar value) {
    if (value.dtype() != DType::kF32) return value;
    const bool subnormal = std::abs(value.AsDouble()) < std::numeric_limits<float>::min();
    return subnormal ? Scalar::FromDouble(DType::kF32, value.AsDouble() * 0) : value;
  }

  Scalar Loosen(Op op, Scalar rounded) {
    int ulps = 0;
    if (op == Op::kDiv) {
      const double divisor = std::abs(values_[1].AsDouble());
      if (divisor < 0x1p-126 || divisor > 0x1p126) return Scalar::FromDouble(DType::kF32, NAN);
    }
    if (op == Op::kDiv || op == Op::kSqrt) ulps = 2;
    if (op == Op::kNativeExp2)
      ulps = 2 + static_cast<int>(std::fmin(2 * std::abs(values_[0].AsDouble()), 300));
    if (ulps == 0 || !std::isnormal(rounded.AsDouble())) return rounded;
    return Scalar::FromBits(DType::kF32, rounded.bits() + (random_() % 2 == 0 ? ulps : -ulps));
  }

  const Function& function_;
  bool loose_;
  std::vector<Slot> slots_;
  std::vector<Scalar> values_;
  Scalar result_;
  std::minstd_rand random_;
};

}  // namespace kiln::ir
