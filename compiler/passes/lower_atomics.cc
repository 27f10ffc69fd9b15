#include <algorithm>
#include <vector>

#include "compiler/passes/lowered.h"
#include "compiler/passes/passes.h"

namespace kiln::codegen {

using ir::DType;
using ir::Instruction;
using ir::Op;
using ir::Value;

namespace {

class AtomicLowerer {
 public:
  AtomicLowerer(const ir::Kernel& kernel, const ir::Target& target)
      : kernel_(kernel), target_(target), rewriter_(kernel), builder_(rewriter_.builder()) {}

  ir::Kernel Run() {
    return rewriter_.Run([&](const Instruction& atomic) {
      if (atomic.op != Op::kAtomic && atomic.op != Op::kCompareExchange) return false;
      const ir::Type array = kernel_.types[atomic.operands[0]];
      if (array.kind == ir::Type::Kind::kLocal)
        return rewriter_.Replace(atomic, WritePlain(atomic));
      const bool adds = atomic.op == Op::kAtomic && static_cast<Op>(atomic.immediate) == Op::kAdd;
      const bool cpu = target_.language == ir::Language::kLlvm;
      const bool sums =
          array.dtype == DType::kF32 ? target_.atomic_add_f32 : cpu && array.dtype == DType::kF64;
      const bool native =
          ir::IsInteger(array.dtype) ? cpu || ir::Bytes(array.dtype) >= 4 : adds && sums;
      return !native && rewriter_.Replace(atomic, WriteLoop(atomic, array));
    });
  }

 private:
  Expr Operand(const Instruction& instruction, size_t i) {
    return {builder_, rewriter_[instruction.operands[i]]};
  }

  // What the element becomes.
  Expr Next(const Instruction& atomic, Expr old) {
    const Expr value = Operand(atomic, atomic.operands.size() - 1);
    if (atomic.op == Op::kCompareExchange) {
      return (ToBits(old) == ToBits(Operand(atomic, 3))).Select(value, old);
    }
    const Op op = static_cast<Op>(atomic.immediate);
    return op == Op::kStore ? value : old.Apply(op, value);
  }

  Value WritePlain(const Instruction& atomic) {
    std::vector<Value> place = rewriter_[std::span(atomic.operands).first(3)];
    const Expr old(builder_, builder_.Emit(Op::kLoad, kernel_.types[atomic.results[0]], place));
    place.push_back(Next(atomic, old));
    builder_.Do(Op::kStore, std::move(place));
    return old;
  }

  // Arrays are aligned and padded, so the word around an element is always there.
  Value WriteLoop(const Instruction& atomic, ir::Type array) {
    const DType word = ir::UnsignedOfSize(std::max(ir::Bytes(array.dtype), 4));
    const int per_word = ir::Bytes(word) / ir::Bytes(array.dtype);
    const Expr offset = Operand(atomic, 2);
    const Expr shift = (offset & (per_word - 1)).As(word) * ir::Bits(array.dtype);
    const Expr others =
        per_word == 1 ? shift.Like(0) : ~(shift.Like((1 << ir::Bits(array.dtype)) - 1) << shift);
    const std::vector<Value> place = {Operand(atomic, 0), Operand(atomic, 1), offset & -per_word};
    const Op op = static_cast<Op>(atomic.immediate);
    // These never move an element back, so if an old value needs no change, no later one does.
    const bool monotone = atomic.op == Op::kAtomic &&
                          (op == Op::kMin || op == Op::kMax || op == Op::kAnd || op == Op::kOr);

    const Value seen = builder_.Variable(builder_.Emit(Op::kLoad, {word}, place));
    builder_.Loop([&](Value label) {
      const auto leave = [&] { builder_.Do(Op::kBreak, {label}); };
      const Expr before(builder_, builder_.Get(seen));
      const Expr element = ToBits(Next(atomic, FromBits(array.dtype, before >> shift))).As(word);
      const Expr after = (before & others) | (element << shift);
      if (monotone) builder_.If(after == before, leave);
      std::vector<Value> operands = place;
      operands.insert(operands.end(), {before, after});
      const Expr found(builder_, builder_.Emit(Op::kCompareExchange, {word}, std::move(operands)));
      builder_.If(found == before, leave);
      builder_.Set(seen, found);
    });
    return FromBits(array.dtype, Expr(builder_, builder_.Get(seen)) >> shift);
  }

  const ir::Kernel& kernel_;
  const ir::Target& target_;
  Rewriter rewriter_;
  ir::Builder& builder_;
};

}  // namespace

ir::Kernel LowerAtomics(const ir::Kernel& kernel, const Context& context) {
  return AtomicLowerer(kernel, context.target).Run();
}

}  // namespace kiln::codegen
