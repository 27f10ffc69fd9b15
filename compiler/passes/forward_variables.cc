#include <optional>
#include <utility>
#include <vector>

#include "compiler/passes/lowered.h"
#include "compiler/passes/passes.h"

namespace kiln::codegen {

using ir::Instruction;
using ir::Op;
using ir::Value;

namespace {

class Forwarder {
 public:
  explicit Forwarder(const ir::Kernel& kernel)
      : contents_(kernel.types.size()), rewriter_(kernel) {}

  ir::Kernel Run() {
    return rewriter_.Run([&](const Instruction& instruction) {
      const std::vector<Value>& in = instruction.operands;
      if (instruction.op == Op::kVariable) {
        Note(instruction.results[0], rewriter_[in[0]]);
      } else if (instruction.op == Op::kSet) {
        Note(in[0], rewriter_[in[1]]);
      } else if (instruction.op == Op::kGet) {
        if (contents_[in[0]]) return rewriter_.Replace(instruction, *contents_[in[0]]);
        rewriter_.Copy(instruction);
        Note(in[0], rewriter_[instruction.results[0]]);
        return true;
      } else if (!instruction.blocks.empty()) {
        RewriteNested(instruction);
        return true;
      }
      return false;
    });
  }

 private:
  void Note(Value cell, std::optional<Value> content) {
    undo_.emplace_back(cell, std::exchange(contents_[cell], content));
  }

  // What a block computes is not visible after it.
  void InBlock(absl::FunctionRef<void()> write) {
    const size_t mark = undo_.size();
    write();
    for (; undo_.size() > mark; undo_.pop_back())
      contents_[undo_.back().first] = undo_.back().second;
  }

  void ForgetWhatItSets(const Instruction& nested) {
    for (const ir::Block& block : nested.blocks) {
      ir::Walk(block, [&](const Instruction& inner) {
        if (inner.op == Op::kSet && contents_[inner.operands[0]]) {
          Note(inner.operands[0], std::nullopt);
        }
      });
    }
  }

  void RewriteNested(const Instruction& nested) {
    if (nested.op == Op::kIf) {
      const auto arm = [&](int which) { InBlock([&] { rewriter_.Inline(nested.blocks[which]); }); };
      rewriter_.builder().If(rewriter_[nested.operands[0]], [&] { arm(0); }, [&] { arm(1); });
    } else {
      // The others may repeat.
      if (nested.op != Op::kScope) ForgetWhatItSets(nested);
      InBlock([&] { rewriter_.Copy(nested); });
    }
    ForgetWhatItSets(nested);
  }

  // By old cell, the new value that it holds at this point.
  std::vector<std::optional<Value>> contents_;
  std::vector<std::pair<Value, std::optional<Value>>> undo_;
  Rewriter rewriter_;
};

}  // namespace

ir::Kernel ForwardVariables(const ir::Kernel& kernel, const Context& context) {
  return RemoveDeadCode(Forwarder(kernel).Run(), context);
}

}  // namespace kiln::codegen
