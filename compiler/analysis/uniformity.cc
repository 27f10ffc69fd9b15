#include "compiler/analysis/uniformity.h"

#include <algorithm>
#include <deque>

#include "absl/container/flat_hash_set.h"
#include "compiler/analysis/hazards.h"
#include "compiler/analysis/values.h"

namespace kiln::analysis {

using ir::Instruction;
using ir::Op;
using ir::Value;

// Draws an edge from each thing to what depends on it, so that one search settles them all.
class Uniformity::Graph {
 public:
  Graph(const ir::Kernel& kernel, Uniformity& result)
      : kernel_(kernel), values_(kernel), nodes_(result.nodes_), places_(result.places_) {
    nodes_.resize(kernel.types.size());
    capped_.resize(kernel.types.size());
    for (const Hazard& hazard : FindHazards(kernel)) racing_.insert(hazard.read);
    Visit(kernel.body, NewPlace(nullptr));
    Spread(Agreement::kNone);
    Spread(Agreement::kSubgroup);
  }

 private:
  struct Exit {
    const Instruction* instruction;
    uint32_t place;
  };

  uint32_t NewPlace(const Instruction* entered_by) {
    nodes_.push_back({.entered_by = entered_by});
    capped_.push_back(false);
    return nodes_.size() - 1;
  }
  void Edge(uint32_t from, uint32_t to) { nodes_[from].dependents.push_back(to); }

  // Gives the exits that leave the block.
  std::vector<Exit> Visit(const ir::Block& block, uint32_t place) {
    std::vector<Exit> leaving;
    for (const Instruction& instruction : block.instructions) {
      places_[&instruction] = place;
      Connect(instruction, place);
      if (ir::IsExit(instruction.op)) {
        leaving.push_back({&instruction, place});
      }
      if (instruction.blocks.empty()) continue;
      const std::vector<Exit> exits = VisitBlocks(instruction, place);
      if (exits.empty()) continue;
      // Only the threads that took none of them go on.
      const uint32_t after = NewPlace(exits[0].instruction);
      Edge(place, after);
      for (const Exit& exit : exits) Edge(exit.place, after);
      leaving.insert(leaving.end(), exits.begin(), exits.end());
      place = after;
    }
    return leaving;
  }

  std::vector<Exit> VisitBlocks(const Instruction& owner, uint32_t place) {
    const bool loops = owner.op == Op::kFor || owner.op == Op::kLoop;
    const uint32_t inside = NewPlace(&owner);
    Edge(place, inside);
    if (loops || owner.op == Op::kIf) {
      for (const Value operand : owner.operands) Edge(operand, inside);
    }
    if (loops) places_[&owner] = inside;
    std::vector<Exit> leaving;
    for (const ir::Block& block : owner.blocks) {
      for (const Exit& exit : Visit(block, inside)) {
        const bool own =
            !block.arguments.empty() && exit.instruction->operands[0] == block.arguments[0];
        if (!own) leaving.push_back(exit);
        // Whoever leaves a loop misses its later trips.
        if (loops && (!own || exit.instruction->op == Op::kBreak)) Edge(exit.place, inside);
      }
    }
    return leaving;
  }

  // Whether threads may find different values at one place in the array.
  bool Unstable(const Instruction& load) const {
    const Instruction& source = *values_.Source(load.operands[0]);
    if (source.op == Op::kGlobal || source.op == Op::kSlot) {
      return kernel_.arrays[source.immediate].written;
    }
    return source.op == Op::kScratch || racing_.contains(&load);
  }

  void Connect(const Instruction& instruction, uint32_t place) {
    const Op op = instruction.op;
    const std::vector<Value>& in = instruction.operands;
    for (const Value result : instruction.results) {
      for (const Value operand : in) Edge(operand, result);
      const bool thread = op == Op::kBuiltin && values_.Constant(in[0]) != 1 &&
                          static_cast<ir::Builtin>(instruction.immediate) == ir::Builtin::kThread;
      if (thread || op == Op::kLaneId || op == Op::kSubgroupScan || op == Op::kAtomic ||
          op == Op::kCompareExchange || op == Op::kStopRequested ||
          (op == Op::kLoad && Unstable(instruction))) {
        nodes_[result].agreement = Agreement::kNone;
      } else if (op == Op::kSubgroupId || op == Op::kBallot || op == Op::kSubgroupReduce ||
                 op == Op::kShuffle) {
        nodes_[result].agreement = Agreement::kSubgroup;
        Edge(place, result);
        capped_[result] = op != Op::kShuffle;
        if (op == Op::kShuffle) std::erase(nodes_[in[0]].dependents, result);
      }
    }
    if (op == Op::kSet ||
        (IsAccess(op) && op != Op::kLoad && values_.ResultOf(Op::kLocal, in[0]))) {
      Edge(place, in[0]);
      for (const Value operand : std::span(in).subspan(1)) Edge(operand, in[0]);
    }
    if (instruction.blocks.empty()) return;
    const std::vector<Value>& arguments = instruction.blocks[0].arguments;
    for (size_t i = 0; i < arguments.size(); ++i) {
      if (op == Op::kFor) {
        Edge(in[0], arguments[i]);
        Edge(in[2], arguments[i]);
      } else if (op == Op::kParallel || op == Op::kTileMap ||
                 (op == Op::kWorkgroup && i >= 4 && kernel_.threads[i - 4] > 1)) {
        nodes_[arguments[i]].agreement = Agreement::kNone;
      }
    }
  }

  void Spread(Agreement level) {
    std::deque<uint32_t> queue;
    for (uint32_t node = 0; node < nodes_.size(); ++node) {
      if (nodes_[node].agreement == level) queue.push_back(node);
    }
    for (; !queue.empty(); queue.pop_front()) {
      for (const uint32_t next : nodes_[queue.front()].dependents) {
        // Those that take part in a vote or a sum agree on it, whatever they put in.
        const bool shielded = capped_[next] && queue.front() < kernel_.types.size();
        if (nodes_[next].agreement >= level || shielded) continue;
        nodes_[next].agreement = level;
        nodes_[next].spoilt_by = queue.front();
        queue.push_back(next);
      }
    }
  }

  const ir::Kernel& kernel_;
  Values values_;
  std::vector<Node>& nodes_;
  absl::flat_hash_map<const Instruction*, uint32_t>& places_;
  std::vector<bool> capped_;
  absl::flat_hash_set<const Instruction*> racing_;
};

Uniformity::Uniformity(const ir::Kernel& kernel) { const Graph graph(kernel, *this); }

Agreement Uniformity::Reaches(const Instruction& instruction) const {
  return nodes_[places_.at(&instruction)].agreement;
}

const Instruction* Uniformity::Cause(const Instruction& instruction) const {
  const Node* place = &nodes_[places_.at(&instruction)];
  const auto exits = [](const Instruction* by) { return by->blocks.empty(); };
  // Follow places back to the one that a value spoilt, or to an exit.
  while (place->entered_by != nullptr && !exits(place->entered_by) &&
         nodes_[place->spoilt_by].entered_by != nullptr) {
    place = &nodes_[place->spoilt_by];
  }
  return place->entered_by;
}

std::vector<bool> Uniformity::DecideBarriers() const {
  std::vector<std::vector<uint32_t>> sources(nodes_.size());
  for (uint32_t node = 0; node < nodes_.size(); ++node) {
    for (const uint32_t dependent : nodes_[node].dependents) sources[dependent].push_back(node);
  }
  std::vector<uint32_t> pending;
  for (const auto& [instruction, place] : places_) {
    if (instruction->op == Op::kBarrier) pending.push_back(place);
  }
  std::vector<bool> deciding(nodes_.size());
  while (!pending.empty()) {
    const uint32_t node = pending.back();
    pending.pop_back();
    if (deciding[node]) continue;
    deciding[node] = true;
    pending.insert(pending.end(), sources[node].begin(), sources[node].end());
  }
  return deciding;
}

}  // namespace kiln::analysis
