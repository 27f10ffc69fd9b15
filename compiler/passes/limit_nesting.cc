#include <algorithm>
#include <map>
#include <utility>
#include <vector>

#include "common/status.h"
#include "compiler/analysis/values.h"
#include "compiler/passes/lowered.h"
#include "compiler/passes/passes.h"

namespace kiln::codegen {
namespace {

// Lavapipe ignores conditions and loops past 80 levels. The emitters add a few, and so does it.
constexpr int kMostLavapipeLevels = 72;
// It also nests the trips of a short loop as it unrolls it.
constexpr int kMostFoldedLevels = 48;

// How deep the block may get once all that follows an exit has become the `else` of its `if`.
// `exits` counts those so far in the innermost loop or scope.
int FoldedDepth(const ir::Block& block, int& exits) {
  int deepest = 0;
  for (const ir::Instruction& instruction : block.instructions) {
    if (ir::IsExit(instruction.op)) ++exits;
    deepest = std::max(deepest, exits);
    for (const ir::Block& inner : instruction.blocks) {
      int own = exits;
      deepest =
          std::max(deepest, 1 + FoldedDepth(inner, instruction.op == ir::Op::kIf ? exits : own));
    }
  }
  return deepest;
}

// The driver folds exits into the one that ends their block, be it the implicit one of a scope or a
// trip. So no block may be seen to end in one, and no `continue` may be left.
class ExitHider {
 public:
  explicit ExitHider(const ir::Kernel& kernel) : rewriter_(kernel), builder_(rewriter_.builder()) {}

  ir::Kernel Run() {
    return rewriter_.Run([&](const ir::Instruction& instruction) {
      const ir::Op op = instruction.op;
      if (ir::IsExit(op)) {
        const auto end = ends_.find({instruction.operands[0], op});
        Break(end != ends_.end() ? end->second : rewriter_[instruction.operands[0]]);
      } else if (op == ir::Op::kScope) {
        RunOnce(instruction.blocks[0], ir::Op::kBreak);
      } else if ((op == ir::Op::kLoop || op == ir::Op::kFor) && Continues(instruction.blocks[0])) {
        RewriteTrips(instruction);
      } else {
        return false;
      }
      return true;
    });
  }

 private:
  static bool Continues(const ir::Block& body) {
    return analysis::Contains(body, [&](const ir::Instruction& exit) {
      return exit.op == ir::Op::kContinue && exit.operands[0] == body.arguments[0];
    });
  }

  void Break(ir::Value label) {
    builder_.If(builder_.Outermost([&] { return HiddenZero(builder_, ir::DType::kU32) == 0; }),
                [&] { builder_.Do(ir::Op::kBreak, {label}); });
  }

  // Writes the block as a loop that `exit` leaves.
  void RunOnce(const ir::Block& block, ir::Op exit) {
    builder_.Loop([&](ir::Value label) {
      ends_[{block.arguments[0], exit}] = label;
      rewriter_.Inline(block);
      Break(label);
    });
  }

  void RewriteTrips(const ir::Instruction& loop) {
    const ir::Block& body = loop.blocks[0];
    const auto trip = [&](ir::Value label) {
      rewriter_.Map(body.arguments[0], label);
      RunOnce(body, ir::Op::kContinue);
    };
    if (loop.op == ir::Op::kLoop) {
      builder_.Loop(trip);
      return;
    }
    const std::vector<ir::Value> range = rewriter_[loop.operands];
    builder_.For(range[0], range[1], range[2], [&](ir::Value label, ir::Value counter) {
      rewriter_.Map(body.arguments[1], counter);
      trip(label);
    });
  }

  Rewriter rewriter_;
  ir::Builder& builder_;
  // The new label for an exit, by its old label and its kind.
  std::map<std::pair<ir::Value, ir::Op>, ir::Value> ends_;
};

absl::Status CheckLevels(const ir::Kernel& kernel, const ir::Block& block, int level,
                         const ir::Target& target) {
  for (const ir::Instruction& instruction : block.instructions) {
    for (const ir::Block& inner : instruction.blocks) {
      KILN_RETURN_IF_ERROR(CheckLimit(kernel, instruction.position, target, level,
                                      kMostLavapipeLevels, "levels of blocks"));
      KILN_RETURN_IF_ERROR(CheckLevels(kernel, inner, level + 1, target));
    }
  }
  return absl::OkStatus();
}

}  // namespace

ir::Kernel KeepExitsFlat(const ir::Kernel& kernel, const Context& context) {
  int exits = 0;
  if (!context.target.lavapipe || FoldedDepth(kernel.body, exits) <= kMostFoldedLevels) {
    return kernel;
  }
  return LocalizeExits(ExitHider(kernel).Run(), context);
}

absl::Status CheckNesting(const ir::Kernel& kernel, const ir::Target& target) {
  return target.lavapipe ? CheckLevels(kernel, kernel.body, 1, target) : absl::OkStatus();
}

}  // namespace kiln::codegen
