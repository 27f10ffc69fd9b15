#include "compiler/analysis/hazards.h"

#include <algorithm>
#include <iterator>
#include <map>
#include <set>
#include <utility>

#include "compiler/analysis/values.h"

namespace kiln::analysis {
namespace {

using ir::Instruction;
using ir::Op;
using ir::Value;

// Keeping them all would make long unrolled code quadratic.
constexpr size_t kWritesKept = 4;

class HazardFinder {
 public:
  explicit HazardFinder(const ir::Kernel& kernel) : kernel_(kernel) { Visit(kernel.body); }
  std::vector<Hazard> Take() && { return std::move(hazards_); }

 private:
  struct Pending {
    std::vector<const Instruction*> reads;
    std::vector<const Instruction*> writes;
  };
  // What may have happened since the last barrier.
  struct State {
    std::map<Value, Pending> arrays;
    // The loops whose trip may have begun since.
    std::set<Value> heads;

    void Join(const State& other) {
      heads.insert(other.heads.begin(), other.heads.end());
      for (const auto& [array, pending] : other.arrays) {
        for (const auto list : {&Pending::reads, &Pending::writes}) {
          std::vector<const Instruction*>& mine = arrays[array].*list;
          const std::set<const Instruction*> known(mine.begin(), mine.end());
          std::ranges::copy_if(pending.*list, std::back_inserter(mine),
                               [&](auto* access) { return !known.contains(access); });
        }
      }
    }
  };

  // `loop` is the one on whose next trip the access comes, or null.
  void Meet(State& state, const Instruction& access, const Instruction* loop) {
    Pending& pending = state.arrays[access.operands[0]];
    if (access.op == Op::kLoad || access.op == Op::kTileLoad) {
      const size_t kept = std::min(pending.writes.size(), kWritesKept);
      for (const Instruction* write : std::span(pending.writes).last(kept))
        hazards_.push_back({&access, write, false, loop});
      if (loop == nullptr) pending.reads.push_back(&access);
    } else {
      for (const Instruction* read : std::exchange(pending.reads, {}))
        hazards_.push_back({read, &access, true, loop});
      if (loop == nullptr) pending.writes.push_back(&access);
    }
  }

  void Visit(const ir::Block& block) {
    for (const Instruction& instruction : block.instructions) {
      const Op op = instruction.op;
      if (op == Op::kBarrier) {
        state_ = {};
      } else if (IsAccess(op) &&
                 kernel_.types[instruction.operands[0]].kind == ir::Type::Kind::kShared) {
        for (const Value loop : state_.heads) firsts_[loop].push_back(&instruction);
        Meet(state_, instruction, nullptr);
      } else if (ir::IsExit(op)) {
        // Where no barrier can be skipped, the state at the end takes in this one anyway.
        const auto exit = exits_.find({instruction.operands[0], op});
        if (exit != exits_.end()) exit->second.Join(state_);
      } else if (!instruction.blocks.empty()) {
        const auto synchronizes = [](const ir::Block& inner) {
          return Contains(inner, [](const Instruction& in) { return in.op == Op::kBarrier; });
        };
        const bool has_barrier = std::ranges::any_of(instruction.blocks, synchronizes);
        op == Op::kIf ? VisitBranches(instruction, has_barrier)
                      : VisitLabelled(instruction, has_barrier);
      }
    }
  }

  // With no barrier inside, some threads may be in one branch while others are in the other.
  void VisitBranches(const Instruction& branch, bool has_barrier) {
    State other = has_barrier ? state_ : State();
    Visit(branch.blocks[0]);
    if (has_barrier) std::swap(state_, other);
    Visit(branch.blocks[1]);
    state_.Join(other);
  }

  void VisitLabelled(const Instruction& owner, bool has_barrier) {
    const Value label = owner.blocks[0].arguments[0];
    const bool loops = owner.op == Op::kFor || owner.op == Op::kLoop;
    if (has_barrier) {
      exits_[{label, Op::kBreak}] = owner.op == Op::kFor ? state_ : State();
      exits_[{label, Op::kContinue}] = {};
    }
    if (loops) state_.heads.insert(label);
    Visit(owner.blocks[0]);
    if (has_barrier) state_.Join(exits_[{label, Op::kContinue}]);
    for (const Instruction* access : firsts_[label]) Meet(state_, *access, &owner);
    if (has_barrier) {
      if (owner.op == Op::kLoop) state_ = {};
      state_.Join(exits_[{label, Op::kBreak}]);
    }
    state_.heads.erase(label);
  }

  const ir::Kernel& kernel_;
  State state_;
  std::map<std::pair<Value, Op>, State> exits_;
  // By loop: the accesses that a trip may reach before any barrier.
  std::map<Value, std::vector<const Instruction*>> firsts_;
  std::vector<Hazard> hazards_;
};

}  // namespace

std::vector<Hazard> FindHazards(const ir::Kernel& kernel) { return HazardFinder(kernel).Take(); }

}  // namespace kiln::analysis
