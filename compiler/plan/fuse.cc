#include "compiler/plan/fuse.h"

#include <algorithm>
#include <iterator>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "common/status.h"
#include "compiler/ir/print.h"
#include "compiler/ir/validate.h"
#include "compiler/plan/group.h"
#include "compiler/plan/join.h"
#include "compiler/plan/loop.h"
#include "compiler/plan/splice.h"
#include "compiler/plan/survey.h"

namespace kiln::plan {

using ir::Instruction;
using ir::Op;
using ir::Value;

namespace {

// So many fills may move ahead of one group. That bounds how often a stretch of the plan is looked
// at.
constexpr int kMostFills = 16;

// Finds the groups of one block, greedily.
class Gatherer {
 public:
  Gatherer(const ir::Plan& plan, Survey& survey, Loops& loops, const ir::Block& block)
      : plan_(plan), survey_(survey), block_(block) {
    for (size_t at = 0; at < block.instructions.size(); ++at) {
      if (auto loop = loops.Describe(block.instructions[at], at)) {
        loops_.emplace(at, *std::move(loop));
      }
    }
  }

  // The group that starts at `at`, which may be left with fewer than two loops. Moves `at` past it.
  std::optional<Group> Next(size_t& at) {
    const size_t first = at++;
    const Loop* loop = LoopAt(first);
    if (loop == nullptr) return std::nullopt;
    Group group(survey_, loop->ranges);
    const size_t end = Extend(group, first);
    if (const Loop* next = LoopAt(end); next != nullptr && next->ranges.size() > 2) {
      Group unflattened(survey_, next->ranges);
      if (Extend(unflattened, first) > end) group = std::move(unflattened);
    }
    if (group.stages().empty()) return std::nullopt;
    at = group.stages().back().loop->at + 1;
    return WithoutStrayZeroings(group);
  }

 private:
  const Loop* LoopAt(size_t at) const {
    const auto found = loops_.find(at);
    return found == loops_.end() ? nullptr : &found->second;
  }

  // Gives the place of the instruction that ends the group. Fills need not: the total of a
  // reduction, for one, is zeroed between the loop that makes its terms and the one that adds them.
  size_t Extend(Group& group, size_t at) const {
    for (int fills = 0; at < block_.instructions.size(); ++at) {
      const Instruction& instruction = block_.instructions[at];
      const Loop* loop = LoopAt(at);
      if (loop != nullptr && group.Add(*loop)) continue;
      if (group.stages().empty()) break;
      if (CanLead(instruction)) continue;
      const bool fill = instruction.op == Op::kWrite || (loop != nullptr && loop->fills);
      if (!fill || ++fills > kMostFills || group.Uses(FilledBy(plan_, instruction)[0])) break;
    }
    return at;
  }

  // A zeroing for the sake of later loops stays a launch of its own, which their group may remove.
  std::optional<Group> WithoutStrayZeroings(const Group& group) const {
    Group result(survey_, group.ranges());
    for (const Group::Stage& stage : group.stages()) {
      if (IsZeroing(*stage.loop->kernel) && group.arrays()[stage.arrays[0]].uses == 0) continue;
      if (!result.Add(*stage.loop)) return std::nullopt;
    }
    return result;
  }

  const ir::Plan& plan_;
  Survey& survey_;
  const ir::Block& block_;
  absl::flat_hash_map<size_t, Loop> loops_;
};

class Fuser {
 public:
  explicit Fuser(ir::Plan& plan) : plan_(plan), survey_(plan), loops_(plan, survey_) {}

  void Run() && {
    Visit(plan_.body);
    RemoveTemporaries(plan_, in_registers_);
    std::ranges::move(kernels_, std::back_inserter(plan_.kernels));
    KeepLaunchedKernels();
  }

 private:
  // Inner blocks come first, as the survey knows each block by its address.
  void Visit(ir::Block& block) {
    std::vector<Instruction>& instructions = block.instructions;
    for (Instruction& instruction : instructions) {
      for (ir::Block& inner : instruction.blocks) Visit(inner);
    }
    if (std::ranges::count(instructions, Op::kLaunch, &Instruction::op) < 2) return;
    Gatherer gatherer(plan_, survey_, loops_, block);
    std::vector<Instruction> result;
    auto kept = instructions.begin();
    for (size_t at = 0; at < instructions.size();) {
      std::optional<Group> group = gatherer.Next(at);
      if (!group || group->stages().size() < 2) continue;
      group->ChooseRegisters(block);
      std::move(kept, instructions.begin() + group->stages().front().loop->at,
                std::back_inserter(result));
      std::ranges::move(Splice(plan_, survey_, block, *group, Launch(*group)),
                        std::back_inserter(result));
      kept = instructions.begin() + group->stages().back().loop->at + 1;
    }
    std::move(kept, instructions.end(), std::back_inserter(result));
    instructions = std::move(result);
  }

  Instruction Launch(const Group& group) {
    for (const Group::Array& array : group.arrays()) {
      if (array.in_registers) in_registers_.insert(array.view[0]);
    }
    Joined joined = Join(group, survey_);
    const auto [found, added] =
        known_.try_emplace(ir::Print(joined.kernel), plan_.kernels.size() + kernels_.size());
    const ir::Position position = joined.kernel.position;
    if (added) kernels_.push_back(std::move(joined.kernel));
    return {Op::kLaunch, {}, std::move(joined.operands), found->second, {}, position};
  }

  void KeepLaunchedKernels() {
    std::vector<ir::Kernel> all = std::exchange(plan_.kernels, {});
    absl::flat_hash_map<uint64_t, uint64_t> positions;
    ir::Walk(plan_.body, [&](Instruction& instruction) {
      if (instruction.op != Op::kLaunch) return;
      const auto [found, added] = positions.try_emplace(instruction.immediate, positions.size());
      if (added) plan_.kernels.push_back(std::move(all[instruction.immediate]));
      instruction.immediate = found->second;
    });
  }

  ir::Plan& plan_;
  Survey survey_;
  Loops loops_;
  // They join the plan's at the end, since loops point at those.
  std::vector<ir::Kernel> kernels_;
  absl::flat_hash_map<std::string, uint64_t> known_;
  absl::flat_hash_set<Value> in_registers_;
};

}  // namespace

absl::StatusOr<ir::Plan> Fuse(absl::StatusOr<ir::Plan> plan) {
  if (!plan.ok() || plan->kernels.empty()) return plan;
  Fuser(*plan).Run();
  KILN_RETURN_IF_ERROR(ir::ValidatePlan(*plan));
  return plan;
}

}  // namespace kiln::plan
