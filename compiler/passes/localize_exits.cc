#include <algorithm>
#include <map>
#include <set>
#include <utility>
#include <vector>

#include "absl/container/flat_hash_set.h"
#include "compiler/passes/lowered.h"
#include "compiler/passes/passes.h"

namespace kiln::codegen {

using ir::Instruction;
using ir::Op;
using ir::Value;

namespace {

// A label, and whether the exit is a kBreak or a kContinue.
using Destination = std::pair<Value, Op>;

// An exit from several levels down sets a flag and leaves one. After each level, the flag is
// tested and the exit goes on.
class Localizer {
 public:
  Localizer(const ir::Kernel& kernel, bool clears_ahead)
      : clears_ahead_(clears_ahead),
        needed_(kernel.types.size()),
        rewriter_(kernel),
        builder_(rewriter_.builder()) {
    Survey(kernel.body, {});
  }

  ir::Kernel Run() {
    return rewriter_.Run([&](const Instruction& instruction) {
      if (ir::IsExit(instruction.op)) {
        if (!idle_.contains(&instruction)) Leave({instruction.operands[0], instruction.op}, true);
        return true;
      }
      if (instruction.op == Op::kScope && !needed_[instruction.blocks[0].arguments[0]]) {
        rewriter_.Inline(instruction.blocks[0]);
        return true;
      }
      const bool nests =
          instruction.op == Op::kScope || instruction.op == Op::kLoop || instruction.op == Op::kFor;
      if (nests) RewriteLevel(instruction);
      return nests;
    });
  }

 private:
  struct Level {
    Value label = 0;
    // The exits that pass through on their way further out.
    std::set<Destination> passing;
  };

  // `ending` has the scopes that end when this block does. A break to one is idle there.
  void Survey(const ir::Block& block, const std::vector<Value>& ending) {
    for (const Instruction& instruction : block.instructions) {
      std::vector<Value> inner;
      if (&instruction == &block.instructions.back()) inner = ending;
      if (ir::IsExit(instruction.op)) {
        const Value label = instruction.operands[0];
        if (std::ranges::find(inner, label) != inner.end()) {
          idle_.insert(&instruction);
        } else {
          needed_[label] = true;
        }
      }
      if (instruction.op == Op::kScope) {
        inner.push_back(instruction.blocks[0].arguments[0]);
      } else if (instruction.op != Op::kIf) {
        inner.clear();
      }
      for (const ir::Block& nested : instruction.blocks) Survey(nested, inner);
    }
  }

  Value Flag(Destination destination) {
    const auto [entry, added] = flags_.try_emplace(destination);
    if (added)
      entry->second = builder_.Outermost([&] { return builder_.Variable(builder_.Bool(false)); });
    return entry->second;
  }

  // `first` is false when the flag is what brought us here. It is cleared on arrival.
  void Leave(Destination destination, bool first) {
    Level& innermost = levels_.back();
    const bool arrives = innermost.label == destination.first;
    if (arrives != first) builder_.Set(Flag(destination), builder_.Bool(first));
    if (!arrives) innermost.passing.insert(destination);
    builder_.Do(arrives ? destination.second : Op::kBreak, {rewriter_[innermost.label]});
  }

  void RewriteLevel(const Instruction& instruction) {
    levels_.push_back({instruction.blocks[0].arguments[0]});
    ir::Block level = builder_.Nest({}, [&] { rewriter_.Copy(instruction); });
    const std::set<Destination> passing = std::move(levels_.back().passing);
    levels_.pop_back();
    for (const Destination& destination : passing) {
      if (clears_ahead_) builder_.Set(Flag(destination), builder_.Bool(false));
    }
    builder_.Append(std::move(level.instructions[0]));
    for (const Destination& destination : passing) {
      builder_.If(builder_.Get(Flag(destination)), [&] { Leave(destination, false); });
    }
  }

  // A flag is clear already, but WGSL's analysis would recall that threads once differed on it.
  bool clears_ahead_;
  // By label.
  std::vector<bool> needed_;
  absl::flat_hash_set<const Instruction*> idle_;
  Rewriter rewriter_;
  ir::Builder& builder_;
  std::vector<Level> levels_;
  std::map<Destination, Value> flags_;
};

}  // namespace

ir::Kernel LocalizeExits(const ir::Kernel& kernel, const Context& context) {
  return Localizer(kernel, context.target.language == ir::Language::kWgsl).Run();
}

}  // namespace kiln::codegen
