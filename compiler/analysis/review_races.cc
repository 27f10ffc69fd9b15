#include <algorithm>
#include <bitset>
#include <optional>
#include <set>
#include <span>

#include "absl/container/flat_hash_map.h"
#include "absl/strings/str_cat.h"
#include "compiler/analysis/access.h"
#include "compiler/analysis/collisions.h"
#include "compiler/analysis/hazards.h"
#include "compiler/analysis/ranges.h"
#include "compiler/analysis/review.h"

namespace kiln::analysis {
namespace {

using ir::Instruction;
using ir::Op;
using ir::Value;
using Kind = ir::Type::Kind;

// What a value depends on: a bit for each of the grid's counters, and two more.
using Sources = std::bitset<32>;
constexpr size_t kData = 30;
// The result of an atomic operation, which is how threads share out elements safely.
constexpr size_t kTicket = 31;
// Each read is compared with this many of the array's writes, to keep the time linear.
constexpr size_t kWritesCompared = 8;

class RaceFinder {
 public:
  RaceFinder(const ir::Kernel& kernel, const std::set<ir::Position>& trusted)
      : kernel_(kernel),
        trusted_(trusted),
        grid_(Grid(kernel)),
        accesses_(kernel),
        values_(accesses_.values()),
        sources_(kernel.types.size()) {
    const Ranges ranges(kernel);
    const std::vector<Value>& ids = grid_.blocks[0].arguments;
    // There may be only one group, so a group's id makes no race certain.
    for (size_t i = grid_.op == Op::kParallel ? 1 : 4; i < ids.size() && i <= kData; ++i) {
      if (ranges[ids[i]].low < ranges[ids[i]].high) sources_[ids[i]].set(i - 1);
      counters_ |= sources_[ids[i]];
    }
    // The second round carries what a loop stores in a variable to its next trip.
    for (int round = 0; round < 2; ++round) Trace(grid_.blocks[0], {}, nullptr);
  }

  std::vector<Finding> Run() && {
    for (const auto& [array, list] : accesses_.by_array()) {
      const Kind kind = values_.type(array).kind;
      if ((kind != Kind::kGlobal && kind != Kind::kShared) || accesses_.Exclusive(list)) continue;
      const size_t before = findings_.size();
      for (const Instruction* access : list) {
        if (access->op == Op::kStore) ReviewStore(*access);
      }
      if (grid_.op == Op::kParallel && findings_.size() == before) ReviewReads(list);
    }
    for (const Hazard& hazard : FindHazards(kernel_)) ReviewHazard(hazard);
    return std::move(findings_);
  }

 private:
  struct Place {
    Sources control;
    // The innermost `if` around it.
    const Instruction* branch = nullptr;
  };

  void Trace(const ir::Block& block, Sources control, const Instruction* branch) {
    for (const Instruction& instruction : block.instructions) {
      const Op op = instruction.op;
      Sources sources = Of(instruction.operands);
      if (op == Op::kLoad && values_.type(instruction.operands[0]).kind == Kind::kGlobal &&
          sources.any())
        sources.set(kData);
      if (op == Op::kAtomic || op == Op::kCompareExchange)
        sources |= Sources(counters_).set(kTicket);
      if (op == Op::kLaneId || op == Op::kSubgroupId || op == Op::kSubgroupScan)
        sources |= counters_;
      for (const Value result : instruction.results) sources_[result] |= sources;
      if (op == Op::kSet ||
          (IsAccess(op) && values_.ResultOf(Op::kLocal, instruction.operands[0]))) {
        sources_[instruction.operands[0]] |= sources | control;
      }
      if (IsAccess(op)) places_[&instruction] = {control, branch};
      for (const ir::Block& inner : instruction.blocks) {
        for (const Value argument : inner.arguments) sources_[argument] |= sources;
        Trace(inner, control | sources, op == Op::kIf ? &instruction : branch);
      }
      if (MayLeave(instruction)) control |= counters_;
    }
  }

  Sources Of(std::span<const Value> list) const {
    Sources sources;
    for (const Value value : list) sources |= sources_[value];
    return sources;
  }

  std::string NameOf(const Instruction& access) const {
    const Instruction& array = *values_.Source(access.operands[0]);
    return array.op == Op::kGlobal ? kernel_.arrays[array.immediate].name : "a shared array";
  }

  // Most kernels raise no doubt, and never pay for it.
  Collisions& collisions() {
    return collisions_ ? *collisions_ : collisions_.emplace(kernel_, values_);
  }

  bool Settled(const Instruction& read) const {
    return Trusted(read) || reported_.contains(read.position);
  }

  bool Trusted(const Instruction& access) const { return trusted_.contains(access.position); }

  void Report(bool error, const Instruction& at, std::string message) {
    if (!Trusted(at) && reported_.insert(at.position).second)
      findings_.push_back({error, at.position, std::move(message)});
  }

  bool SameElement(const Instruction& a, const Instruction& b) const {
    return std::ranges::equal(Subscripts(a, values_), Subscripts(b, values_));
  }

  void ReviewStore(const Instruction& store) {
    const Sources place = Of(Subscripts(store, values_));
    Sources value = sources_[store.operands.back()];
    // `x[0] = x[0] + 1` differs between iterations, though it names no counter.
    if (const Instruction* sum = values_.Source(store.operands.back())) {
      for (const Value operand : sum->operands) {
        const Instruction* load = values_.ResultOf(Op::kLoad, operand);
        if (load != nullptr && load->operands[0] == store.operands[0] && SameElement(*load, store))
          value |= counters_;
      }
    }
    const bool parallel = grid_.op == Op::kParallel;
    // In a group, threads often store a value that they have agreed on.
    const bool agreed =
        !parallel && values_.ResultOf(Op::kSubgroupReduce, store.operands.back()) != nullptr;
    if (!agreed && (value & counters_ & ~place & ~places_.at(&store).control).any()) {
      Report(
          true, store,
          absl::StrCat("many ", parallel ? "iterations" : "threads",
                       " store different values to the same element of ", NameOf(store),
                       "; give each its own element, or combine the values with +=, min= or max="));
    } else if (place.test(kData) && !place.test(kTicket) && value.any() &&
               !accesses_.Exclusive({&store})) {
      Report(false, store,
             absl::StrCat("the element of ", NameOf(store),
                          " that this stores to comes from data, so if two are the same, either "
                          "value may be kept; ",
                          "use += to combine them, or atomic_exchange if either will do"));
    }
  }

  // Whether the two are kept apart on some axis, or seem meant to be.
  bool Apart(const Instruction& a, const Instruction& b) const {
    const std::span<const Value> left = Subscripts(a, values_);
    const std::span<const Value> right = Subscripts(b, values_);
    for (size_t axis = 0; axis < left.size(); ++axis) {
      const Linear& form = accesses_.forms()[left[axis]];
      const std::optional<Linear> gap = Combine(form, 1, accesses_.forms()[right[axis]], -1);
      const auto fixed = [&](const Linear::Term& term) { return values_.AtLaunch(term.first); };
      if (!gap || *gap == Linear() || !std::ranges::all_of(gap->terms, fixed)) continue;
      if (!gap->terms.empty() || std::ranges::all_of(form.terms, fixed)) return true;
    }
    return false;
  }

  void ReviewReads(const Accesses::List& list) {
    Accesses::List writes;
    for (const Instruction* access : list) {
      if (access->op != Op::kLoad && !Trusted(*access) && writes.size() < kWritesCompared)
        writes.push_back(access);
    }
    for (const Instruction* read : list) {
      for (const Instruction* write : writes) {
        const bool own =
            SameElement(*read, *write) && (write->op == Op::kStore || !accesses_.Invariant(*write));
        if (read->op != Op::kLoad || own || Settled(*read) || Apart(*read, *write) ||
            accesses_.Exclusive({read, write}) ||
            collisions().Between(*read, *write) == Collision::kNever) {
          continue;
        }
        Report(false, *read,
               absl::StrCat("this reads an element of ", NameOf(*read),
                            " that another iteration may write at line ", write->position.line,
                            ", and iterations run in any order; write to a second array, or read "
                            "it in a later loop"));
      }
    }
  }

  // As in `s[t] += s[t - d]`, a scan, where the element that is read is another thread's target.
  bool ReadsBehind(const Instruction& read, const Instruction& write) const {
    const std::span<const Value> from = Subscripts(read, values_);
    if (from.empty()) return false;
    const std::optional<Linear> gap =
        Combine(accesses_.forms()[from.back()], 1,
                accesses_.forms()[Subscripts(write, values_).back()], -1);
    return gap && *gap != Linear() && gap->constant <= 0 &&
           std::ranges::all_of(gap->terms,
                               [](const Linear::Term& term) { return term.second < 0; });
  }

  // As in `if lane_id == 0 { sum = s[0]; }`, where each lane wrote `s[lane_id]`.
  bool ReadsItsOwn(const Instruction& read, const Instruction& write,
                   const Instruction& test) const {
    return std::ranges::equal(
        Subscripts(read, values_), Subscripts(write, values_),
        [&](Value from, Value to) { return from == to || test.operands == std::vector{to, from}; });
  }

  // Under one test they are one thread's work, or a step of a tree or of a sorting network.
  bool SeemsOneThreadsWork(const Hazard& hazard) const {
    const Instruction* branch = places_.at(hazard.read).branch;
    if (branch == nullptr) return false;
    const Instruction* test = values_.ResultOf(Op::kEqual, branch->operands[0]);
    if (test != nullptr && ReadsItsOwn(*hazard.read, *hazard.write, *test)) return true;
    return branch == places_.at(hazard.write).branch &&
           (test != nullptr || (hazard.read_first && hazard.loop == nullptr &&
                                !ReadsBehind(*hazard.read, *hazard.write)));
  }

  void ReviewHazard(const Hazard& hazard) {
    const Instruction& read = *hazard.read;
    const Instruction& write = *hazard.write;
    const bool own =
        SameElement(read, write) && Of(Subscripts(read, values_)).any() && write.op != Op::kAtomic;
    if (own || Settled(read) || Trusted(write) || Apart(read, write) ||
        accesses_.Exclusive({&read, &write})) {
      return;
    }
    const Collision collision = hazard.read_first ? collisions().Between(read, write, hazard.loop)
                                                  : collisions().Between(write, read, hazard.loop);
    if (collision == Collision::kNever ||
        (collision == Collision::kUnknown && SeemsOneThreadsWork(hazard))) {
      return;
    }
    Report(false, read,
           absl::StrCat("this reads shared memory that another thread may write at line ",
                        write.position.line,
                        ", with no barrier between the two; call barrier() after the writes, and "
                        "again before they are repeated"));
  }

  const ir::Kernel& kernel_;
  const std::set<ir::Position>& trusted_;
  const Instruction& grid_;
  Accesses accesses_;
  const Values& values_;
  std::vector<Sources> sources_;
  Sources counters_;
  std::optional<Collisions> collisions_;
  absl::flat_hash_map<const Instruction*, Place> places_;
  std::set<ir::Position> reported_;
  std::vector<Finding> findings_;
};

}  // namespace

std::vector<Finding> ReviewRaces(const ir::Kernel& kernel, const std::set<ir::Position>& trusted) {
  return RaceFinder(kernel, trusted).Run();
}

}  // namespace kiln::analysis
