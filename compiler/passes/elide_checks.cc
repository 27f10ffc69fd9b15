#include <optional>

#include "compiler/analysis/prover.h"
#include "compiler/passes/lowered.h"
#include "compiler/passes/passes.h"

namespace kiln::codegen {

using ir::DType;
using ir::Instruction;
using ir::Op;
using ir::Value;

namespace {

using analysis::Linear;

class CheckEliminator {
 public:
  CheckEliminator(const ir::Kernel& kernel, bool may_assume)
      : prover_(kernel), rewriter_(kernel), certain_(may_assume) {
    // The hook does not see what is known at launch.
    const analysis::Values values(kernel);
    for (const Instruction& instruction : kernel.body.instructions) {
      if (!instruction.results.empty() && values.AtLaunch(instruction.results[0]))
        prover_.LearnResult(instruction);
    }
  }

  ir::Kernel Run() {
    return rewriter_.Run([&](const Instruction& instruction) {
      if (instruction.op == Op::kCheck) return Elide(instruction);
      if (instruction.blocks.empty()) {
        prover_.LearnResult(instruction);
        return false;
      }
      instruction.op == Op::kIf ? RewriteIf(instruction) : RewriteLoop(instruction);
      certain_ = certain_ && !analysis::MayLeave(instruction);
      return true;
    });
  }

 private:
  void RewriteIf(const Instruction& branch) {
    const Value condition = branch.operands[0];
    const bool certain = std::exchange(certain_, false);
    const auto arm = [&](bool holds) {
      const size_t mark = prover_.Mark();
      prover_.LearnCondition(condition, holds);
      rewriter_.Inline(branch.blocks[holds ? 0 : 1]);
      prover_.ForgetSince(mark);
    };
    rewriter_.builder().If(rewriter_[condition], [&] { arm(true); }, [&] { arm(false); });
    certain_ = certain;
    for (const bool holds : {true, false}) {
      const std::vector<Instruction>& taken = branch.blocks[holds ? 0 : 1].instructions;
      if (!taken.empty() && ir::IsExit(taken.back().op)) {
        prover_.LearnCondition(condition, !holds);
      }
    }
  }

  void RewriteLoop(const Instruction& loop) {
    const size_t mark = prover_.Mark();
    const bool certain = certain_;
    prover_.LearnCounters(loop);
    rewriter_.Copy(loop);
    prover_.ForgetSince(mark);
    certain_ = certain;
  }

  bool Elide(const Instruction& check) {
    const Linear& index = prover_.Form(check.operands[0]);
    const std::optional<Linear> room = Combine(prover_.Form(check.operands[1]), 1, index, -1, -1);
    if (!room) return false;
    std::vector<Linear> assumptions;
    for (const Linear* form : {&index, &*room}) {
      if (prover_.NotNegative(*form)) continue;
      std::optional<Linear> least = certain_ ? prover_.Least(*form) : std::nullopt;
      if (!least || !prover_.Bounds(*least).Fits(DType::kIndex)) return false;
      assumptions.push_back(*std::move(least));
    }
    ir::Builder& builder = rewriter_.builder();
    for (const Linear& form : assumptions) {
      Expr sum(builder, builder.Index(form.constant));
      for (const auto& [value, coefficient] : form.terms) {
        sum = sum + Expr(builder, rewriter_[value]).As(DType::kIndex) * coefficient;
      }
      Assume(builder, sum.Like(0) <= sum);
    }
    return rewriter_.Replace(check, builder.Bool(true));
  }

  analysis::Prover prover_;
  Rewriter rewriter_;
  // Every trip of the loops around this point reaches it. A check here that can fail will, as a
  // rule, so nothing is lost by sending such a launch to the slower program.
  bool certain_;
};

}  // namespace

ir::Kernel ElideChecks(const ir::Kernel& kernel, const Context& context) {
  return CheckEliminator(kernel, context.specialization.optimistic).Run();
}

}  // namespace kiln::codegen
