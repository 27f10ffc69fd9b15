#include <algorithm>
#include <optional>
#include <ranges>
#include <span>
#include <vector>

#include "absl/container/btree_set.h"
#include "absl/container/flat_hash_set.h"
#include "compiler/analysis/ranges.h"
#include "compiler/analysis/values.h"
#include "compiler/emit/arguments.h"
#include "compiler/passes/lowered.h"
#include "compiler/passes/passes.h"

namespace kiln::codegen {

using ir::DType;
using ir::Instruction;
using ir::Op;
using ir::Value;

namespace {

// A "joint" is a barrier, a declaration of shared memory, or control flow with one of those inside.
// The checker has shown that all threads reach it together. Between joints lie "stretches".
using Stretch = std::span<const Instruction>;

// A value that takes more instructions than this is kept across a barrier, not computed again.
constexpr int kMostRecomputed = 24;

bool IsThreadNumber(const Instruction& instruction) {
  return instruction.op == Op::kBuiltin &&
         static_cast<Builtin>(instruction.immediate) == Builtin::kThread;
}

template <typename Visit>
void WalkStretch(Stretch stretch, const Visit& visit) {
  for (const Instruction& instruction : stretch) {
    visit(instruction);
    for (const ir::Block& block : instruction.blocks) ir::Walk(block, visit);
  }
}

// Where a kernel's joints are, and how each value gets from its own stretch to the others.
class Stretches {
 public:
  struct Life {
    // Null for a value of the whole group, or one inside an instruction of a stretch.
    const Instruction* stretch = nullptr;
    // How many instructions compute it from the group's values and the thread's number.
    std::optional<int> effort;
    bool kept = false;
  };

  Stretches(const ir::Kernel& kernel, bool has_joints) : lives_(kernel.types.size()) {
    if (has_joints) FindJoints(kernel.body);
    Survey(kernel.body);
  }

  const Life& operator[](Value value) const { return lives_[value]; }
  // It runs once for the group, ahead of its stretch.
  bool IsForGroup(const Instruction& instruction) const {
    return for_group_.contains(&instruction);
  }

  // Each is also told whether a joint comes later in the block.
  void Divide(const ir::Block& block, absl::FunctionRef<void(Stretch, bool)> on_stretch,
              absl::FunctionRef<void(const Instruction&, bool)> on_joint) const {
    const auto next = [&](Stretch rest) {
      return std::ranges::find_if(rest, [&](const auto& step) { return joints_.contains(&step); });
    };
    for (Stretch rest = block.instructions; !rest.empty();) {
      const auto joint = next(rest);
      if (joint != rest.begin()) on_stretch({rest.begin(), joint}, joint != rest.end());
      if (joint == rest.end()) return;
      rest = {joint + 1, rest.end()};
      on_joint(*joint, next(rest) != rest.end());
    }
  }

 private:
  bool FindJoints(const ir::Block& block) {
    bool found = false;
    for (const Instruction& instruction : block.instructions) {
      bool joint = instruction.op == Op::kBarrier || instruction.op == Op::kShared;
      for (const ir::Block& inner : instruction.blocks) joint |= FindJoints(inner);
      if (joint) joints_.insert(&instruction);
      found |= joint;
    }
    return found;
  }

  void Survey(const ir::Block& block) {
    Divide(
        block,
        [&](Stretch stretch, bool /*more*/) {
          for (const Instruction& instruction : stretch) Classify(instruction, stretch.data());
          WalkStretch(stretch, [&](const Instruction& user) { NoteUses(user, stretch.data()); });
        },
        [&](const Instruction& joint, bool /*more*/) {
          NoteUses(joint, nullptr);
          for (const ir::Block& inner : joint.blocks) Survey(inner);
        });
  }

  void Classify(const Instruction& instruction, const Instruction* stretch) {
    const Op op = instruction.op;
    bool shared = !IsThreadNumber(instruction) && op != Op::kLaneId && op != Op::kSubgroupId;
    int effort = 1;
    for (const Value operand : instruction.operands) {
      if (lives_[operand].stretch == nullptr) continue;
      shared = false;
      effort += lives_[operand].effort.value_or(kMostRecomputed);
    }
    if (IsForHost(op) || (ir::IsPure(op) && shared)) {
      for_group_.insert(&instruction);
      return;
    }
    for (const Value result : instruction.results) {
      lives_[result].stretch = stretch;
      if (ir::IsPure(op) && effort <= kMostRecomputed) lives_[result].effort = effort;
    }
  }

  void NoteUses(const Instruction& user, const Instruction* stretch) {
    for (const Value operand : user.operands) {
      Life& life = lives_[operand];
      life.kept |= life.stretch != nullptr && life.stretch != stretch && !life.effort;
    }
  }

  std::vector<Life> lives_;
  absl::flat_hash_set<const Instruction*> joints_;
  absl::flat_hash_set<const Instruction*> for_group_;
};

class BarrierSplitter {
 public:
  BarrierSplitter(const ir::Kernel& kernel, int lanes)
      : kernel_(kernel),
        lanes_(lanes),
        subgroups_((kernel.threads[0] + lanes - 1) / lanes),
        values_(kernel),
        ranges_(kernel),
        stretches_(kernel, subgroups_ > 1),
        rewriter_(kernel),
        builder_(rewriter_.builder()) {}

  ir::Kernel Run() {
    ir::Kernel result = rewriter_.Run([&](const Instruction& step) { return Rewrite(step); },
                                      [&] { WriteBlock(kernel_.body, nullptr); });
    result.threads = {lanes_, subgroups_, 1};
    return result;
  }

 private:
  // A joint whose block is being written.
  struct OpenJoint {
    const Instruction* joint = nullptr;
    // Another comes later in that block.
    bool more = false;
    // An array: for each thread, whether it has left the block early.
    Value gone = 0;
    bool some_may_be_gone = false;
  };

  Expr Index(int64_t value) { return {builder_, builder_.Index(value)}; }
  Expr Subgroup() { return {builder_, subgroup_}; }
  Expr Thread() { return Subgroup() * lanes_ + LaneId(builder_, lanes_); }
  Expr InFirstLane(Value value) {
    return {builder_, builder_.Emit(Op::kShuffle, builder_.type(value), {value, Index(0)})};
  }

  // A local array with this many elements for each subgroup.
  Value Keeper(DType dtype, int64_t elements, uint64_t immediate) {
    return builder_.Emit(Op::kLocal, {dtype, ir::Type::Kind::kLocal},
                         {Index(subgroups_ * elements)}, immediate);
  }
  Expr Fetch(Value keeper) {
    return {builder_, builder_.Emit(Op::kLoad, {builder_.dtype(keeper)},
                                    {keeper, builder_.Bool(true), subgroup_})};
  }
  void Keep(Value keeper, Value value) {
    builder_.Do(Op::kStore, {keeper, builder_.Bool(true), subgroup_, value});
  }
  // For a local array.
  std::optional<int64_t> Elements(Value old) const {
    const Instruction* local = values_.ResultOf(Op::kLocal, old);
    return local != nullptr ? values_.Constant(local->operands[0]) : std::nullopt;
  }

  void WriteBlock(const ir::Block& block, const Instruction* joint) {
    open_.push_back({.joint = joint, .gone = Keeper(DType::kBool, 1, 0)});
    stretches_.Divide(
        block,
        [&](Stretch stretch, bool more) {
          open_.back().more = more;
          WriteStretch(stretch);
        },
        [&](const Instruction& inner, bool more) {
          open_.back().more = more;
          WriteJoint(inner);
        });
    open_.pop_back();
  }

  void WriteJoint(const Instruction& joint) {
    if (joint.blocks.empty()) {
      rewriter_.Rewrite(joint);
      return;
    }
    // All threads agree on the operands, so the first one's will do.
    subgroup_ = Index(0);
    imported_.clear();
    std::vector<Value> operands;
    for (const Value old : joint.operands) {
      Import(old);
      const bool for_group = stretches_[old].stretch == nullptr;
      operands.push_back(for_group ? rewriter_[old] : InFirstLane(rewriter_[old]));
    }
    std::vector<ir::Block> blocks;
    for (const ir::Block& block : joint.blocks) {
      for (const Value old : block.arguments) {
        rewriter_.Map(old, builder_.NewValue(kernel_.types[old]));
      }
      blocks.push_back(
          builder_.Nest(rewriter_[block.arguments], [&] { WriteBlock(block, &joint); }));
    }
    builder_.Do(joint.op, std::move(operands), joint.immediate, std::move(blocks));
  }

  void WriteStretch(Stretch stretch) {
    for (const Instruction& instruction : stretch) {
      if (stretches_.IsForGroup(instruction)) rewriter_.Rewrite(instruction);
      for (const Value result : instruction.results) {
        if (!stretches_[result].kept) continue;
        const std::optional<int64_t> elements = Elements(result);
        keepers_[result] = Keeper(kernel_.types[result].dtype, elements.value_or(1),
                                  elements ? instruction.immediate : kUninitialized);
      }
    }
    group_exits_.clear();
    exit_taken_ = builder_.Variable(Index(-1));
    const auto write = [&](Value /*label*/, Value subgroup) {
      subgroup_ = subgroup;
      WriteForSubgroup(stretch);
    };
    subgroups_ == 1 ? write(0, Index(0))
                    : builder_.For(Index(0), Index(subgroups_), Index(1), write);
    for (size_t i = 0; i < group_exits_.size(); ++i) {
      builder_.If(InFirstLane(builder_.Get(exit_taken_)) == i,
                  [&] { rewriter_.Copy(*group_exits_[i]); });
    }
  }

  void WriteForSubgroup(Stretch stretch) {
    imported_.clear();
    absl::btree_set<Value> changed;
    WalkStretch(stretch, [&](const Instruction& user) {
      for (const Value old : user.operands) {
        if (stretches_[old].stretch != stretch.data()) Import(old);
      }
      if (user.op != Op::kSet && user.op != Op::kVariable) return;
      const Value cell = user.op == Op::kSet ? user.operands[0] : user.results[0];
      if (!stretches_[cell].kept) return;
      Import(cell);
      changed.insert(cell);
    });
    Expr runs = kernel_.threads[0] % lanes_ == 0 ? Expr(builder_, builder_.Bool(true))
                                                 : Thread() < kernel_.threads[0];
    for (const OpenJoint& open : open_) {
      if (open.some_may_be_gone) runs = runs & ~Fetch(open.gone);
    }
    builder_.If(runs, [&] {
      Scope(builder_, [&](Value label) {
        stretch_label_ = label;
        for (const Instruction& instruction : stretch) WriteStep(instruction);
      });
    });
    for (const Value cell : changed) Keep(keepers_.at(cell), builder_.Get(rewriter_[cell]));
  }

  void WriteStep(const Instruction& instruction) {
    if (stretches_.IsForGroup(instruction)) return;
    const bool kept = !instruction.results.empty() && stretches_[instruction.results[0]].kept;
    if (!kept) {
      rewriter_.Rewrite(instruction);
    } else if (instruction.op == Op::kVariable) {
      builder_.Set(rewriter_[instruction.results[0]], rewriter_[instruction.operands[0]]);
    } else if (instruction.op != Op::kLocal) {
      rewriter_.Rewrite(instruction);
      Keep(keepers_.at(instruction.results[0]), rewriter_[instruction.results[0]]);
    }
  }

  // Makes a value of another stretch, or a variable that is kept, visible here.
  void Import(Value old) {
    if (stretches_[old].stretch == nullptr || Elements(old) || !imported_.insert(old).second)
      return;
    if (stretches_[old].effort) {
      for (const Value operand : values_.Source(old)->operands) Import(operand);
      rewriter_.Rewrite(*values_.Source(old));
      return;
    }
    Expr value = Fetch(keepers_.at(old));
    if (ir::IsInteger(value.dtype()) && ranges_.Exact(old)) {
      value = value.Within(value.Like(static_cast<int64_t>(ranges_[old].low)),
                           value.Like(static_cast<int64_t>(ranges_[old].high)));
    }
    rewriter_.Map(old, kernel_.types[old].cell ? builder_.Variable(value) : value);
  }

  bool Rewrite(const Instruction& instruction) {
    const Op op = instruction.op;
    if (IsThreadNumber(instruction)) {
      return rewriter_.Replace(instruction,
                               Thread().Within(Index(0), Index(kernel_.threads[0] - 1)));
    }
    if (op == Op::kSubgroupId) return rewriter_.Replace(instruction, subgroup_);
    if (ir::IsExit(op)) return LeaveStretch(instruction);
    if (!analysis::IsAccess(op) || !stretches_[instruction.operands[0]].kept) {
      return op == Op::kBarrier;
    }
    const Value array = instruction.operands[0];
    std::vector<Value> operands = rewriter_[instruction.operands];
    operands[0] = keepers_.at(array);
    operands[2] = Subgroup() * *Elements(array) + Expr(builder_, operands[2]);
    rewriter_.Copy(instruction, std::move(operands));
    return true;
  }

  // If an exit passes over a barrier all threads take it, and so does the group once they have.
  // Otherwise those that take it sit out the stretches that are left.
  bool LeaveStretch(const Instruction& exit) {
    const Instruction* target = values_.Source(exit.operands[0]);
    bool passes_barrier = false;
    for (OpenJoint& open : std::views::reverse(open_)) {
      if (open.joint == nullptr) return false;
      const bool loops = open.joint->op == Op::kFor || open.joint->op == Op::kLoop;
      passes_barrier |= open.more || (loops && (open.joint != target || exit.op == Op::kBreak));
      if (open.joint != target) continue;
      if (passes_barrier) {
        builder_.Set(exit_taken_, Index(group_exits_.size()));
        group_exits_.push_back(&exit);
      } else {
        Keep(open.gone, builder_.Bool(true));
        open.some_may_be_gone = true;
      }
      break;
    }
    builder_.Do(Op::kBreak, {stretch_label_});
    return true;
  }

  const ir::Kernel& kernel_;
  int lanes_;
  int subgroups_;
  analysis::Values values_;
  analysis::Ranges ranges_;
  Stretches stretches_;
  Rewriter rewriter_;
  ir::Builder& builder_;
  // By old value, the array in which it is kept.
  absl::flat_hash_map<Value, Value> keepers_;
  std::vector<OpenJoint> open_;

  // Of the stretch that is being written.
  Value subgroup_ = 0;
  Value stretch_label_ = 0;
  absl::flat_hash_set<Value> imported_;
  std::vector<const Instruction*> group_exits_;
  // A variable: the position among those of the one that was taken.
  Value exit_taken_ = 0;
};

}  // namespace

ir::Kernel SplitAtBarriers(const ir::Kernel& kernel, const Context& context) {
  return BarrierSplitter(kernel, context.target.subgroup_size).Run();
}

}  // namespace kiln::codegen
