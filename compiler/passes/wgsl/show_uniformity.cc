#include <optional>
#include <vector>

#include "compiler/analysis/uniformity.h"
#include "compiler/analysis/values.h"
#include "compiler/passes/lowered.h"
#include "compiler/passes/wgsl/passes.h"

namespace kiln::codegen {

using ir::DType;
using ir::Instruction;
using ir::Op;
using ir::Value;

namespace {

class UniformityShower {
 public:
  UniformityShower(const ir::Kernel& kernel, const Specialization& facts)
      : kernel_(kernel),
        facts_(facts),
        values_(kernel),
        uniformity_(kernel),
        deciding_(uniformity_.DecideBarriers()),
        rewriter_(kernel),
        builder_(rewriter_.builder()) {}

  ir::Kernel Run() {
    return rewriter_.Run([&](const Instruction& instruction) {
      switch (instruction.op) {
        case Op::kLoad:
          RewriteLoad(instruction);
          return true;
        case Op::kLoop:
        case Op::kFor:
          RewriteLoop(instruction);
          return true;
        case Op::kBuiltin:
          return values_.Constant(instruction.operands[0]) == 1 &&
                 static_cast<Builtin>(instruction.immediate) == Builtin::kThread &&
                 rewriter_.Replace(instruction, builder_.Index(0));
        default:
          return false;
      }
    });
  }

 private:
  bool MayBeWritable(const Instruction& array) const {
    // A table may become a variable.
    if (array.op != Op::kSlot) return array.op != Op::kLocal;
    const int number = static_cast<int>(array.immediate);
    return kernel_.arrays[number].written || facts_.arrays[number].bound_with >= 0 ||
           std::ranges::count(facts_.arrays, number, &Specialization::Array::bound_with) > 0;
  }

  // The first thread's.
  Expr Broadcast(Expr word) {
    if (!place_) {
      place_ = builder_.Outermost([&] {
        return builder_.Emit(Op::kShared, {DType::kU32, ir::Type::Kind::kShared},
                             {builder_.Index(1)}, kUninitialized | kBroadcast);
      });
    }
    const Value always = builder_.Bool(true);
    const Value zero = builder_.Index(0);
    builder_.If(ReadBuiltin(builder_, Builtin::kThread, builder_.Index(kernel_.threads[0])) == 0,
                [&] { builder_.Do(Op::kStore, {*place_, always, zero, word}); });
    return {builder_, builder_.Emit(Op::kLoad, {DType::kU32}, {*place_, always, zero})};
  }

  void RewriteLoad(const Instruction& load) {
    rewriter_.Copy(load);
    if (!MayBeWritable(*values_.Source(load.operands[0])) ||
        uniformity_.Reaches(load) != analysis::Agreement::kGroup) {
      return;
    }
    for (const Value result : load.results) {
      if (!deciding_[result]) continue;
      const Expr bits = ToBits({builder_, rewriter_[result]});
      Expr agreed = Broadcast(bits.As(DType::kU32));
      if (bits.dtype() == DType::kU64) {
        agreed = agreed.As(DType::kU64) |
                 (Broadcast((bits >> 32).As(DType::kU32)).As(DType::kU64) << 32);
      }
      rewriter_.Map(result, FromBits(kernel_.types[result].dtype, agreed));
    }
  }

  // WGSL does see threads come together at the end of a scope.
  void RewriteLoop(const Instruction& loop) {
    const ir::Block& body = loop.blocks[0];
    for (const Value argument : body.arguments) {
      rewriter_.Map(argument, builder_.NewValue(kernel_.types[argument]));
    }
    std::vector<ir::Block> blocks;
    blocks.push_back(builder_.Nest(rewriter_[body.arguments], [&] { rewriter_.InlineTrip(body); }));
    builder_.Do(loop.op, rewriter_[loop.operands], loop.immediate, std::move(blocks));
  }

  const ir::Kernel& kernel_;
  const Specialization& facts_;
  analysis::Values values_;
  analysis::Uniformity uniformity_;
  std::vector<bool> deciding_;
  Rewriter rewriter_;
  ir::Builder& builder_;
  std::optional<Value> place_;
};

}  // namespace

ir::Kernel ShowUniformity(const ir::Kernel& kernel, const Context& context) {
  const auto waits = [](const Instruction& instruction) { return instruction.op == Op::kBarrier; };
  if (!analysis::Contains(kernel.body, waits)) return kernel;
  return UniformityShower(kernel, context.specialization).Run();
}

}  // namespace kiln::codegen
