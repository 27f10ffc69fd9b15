// AssignsEveryElement, from access.h.

#include <algorithm>
#include <iterator>
#include <optional>
#include <set>
#include <vector>

#include "compiler/analysis/access.h"

namespace kiln::analysis {
namespace {

using ir::Instruction;
using ir::Op;
using ir::Value;

// The elements that one store is sure to reach: on each axis a single position, or kWhole.
using Slab = std::vector<int64_t>;
constexpr int64_t kWhole = -1;

class Coverage {
 public:
  Coverage(const ir::Kernel& kernel, const Accesses& accesses, Value array)
      : kernel_(kernel),
        grid_(Grid(kernel)),
        values_(accesses.values()),
        forms_(accesses.forms()),
        array_(array),
        extents_(values_.Source(array)->operands) {}

  bool Complete() {
    const std::vector<Value>& ids = grid_.blocks[0].arguments;
    for (size_t i = 0; i + 1 < ids.size(); ++i) {
      const bool surely_runs = grid_.op == Op::kWorkgroup &&
                               (i >= 3 || values_.Constant(grid_.operands[i]).value_or(0) > 0);
      if (!surely_runs) counters_.push_back(ids[i + 1]);
    }
    const std::set<Slab> slabs = Assigned(grid_.blocks[0]);
    if (slabs.empty()) return false;
    // Slabs that are single on the same axes are disjoint, so counting them is enough.
    const Slab& first = *slabs.begin();
    Wide wanted = 1;
    for (size_t axis = 0; axis < first.size() && wanted <= slabs.size(); ++axis) {
      if (first[axis] != kWhole) wanted *= *values_.Constant(extents_[axis]);
    }
    const auto alike = [](int64_t a, int64_t b) { return (a == kWhole) == (b == kWhole); };
    return wanted == std::ranges::count_if(slabs, [&](const Slab& slab) {
             return std::ranges::equal(slab, first, alike);
           });
  }

 private:
  std::set<Slab> Assigned(const ir::Block& block) {
    std::set<Slab> slabs;
    for (const Instruction& instruction : block.instructions) {
      if (MayLeave(instruction)) break;
      if (instruction.op == Op::kStore && instruction.operands[0] == array_) {
        if (std::optional<Slab> slab = SlabOf(instruction)) slabs.insert(*std::move(slab));
      } else if (instruction.op == Op::kIf) {
        // Either both branches store, or the test is only for the array's edges.
        const size_t before = slabs.size();
        std::ranges::set_intersection(Assigned(instruction.blocks[1]),
                                      Assigned(instruction.blocks[0]),
                                      std::inserter(slabs, slabs.end()));
        if (slabs.size() == before && conditions_.empty() && grid_.op == Op::kWorkgroup) {
          conditions_.push_back(instruction.operands[0]);
          slabs.merge(Assigned(instruction.blocks[0]));
          conditions_.pop_back();
        }
      } else if (instruction.op == Op::kFor && !EndsEarly(instruction)) {
        counters_.push_back(instruction.blocks[0].arguments[1]);
        slabs.merge(Assigned(instruction.blocks[0]));
        counters_.pop_back();
      }
    }
    return slabs;
  }

  static bool EndsEarly(const Instruction& loop) {
    return Contains(loop.blocks[0], [&](const Instruction& inner) {
      return inner.op == Op::kBreak && inner.operands[0] == loop.blocks[0].arguments[0];
    });
  }

  // Each loop around the store must sweep an axis of its own: any other might run no trips.
  std::optional<Slab> SlabOf(const Instruction& store) const {
    const std::span<const Value> subscripts = Subscripts(store, values_);
    std::set<Value> used;
    Slab slab;
    for (size_t axis = 0; axis < subscripts.size(); ++axis) {
      const Linear& form = forms_[subscripts[axis]];
      if (form.terms.empty()) {
        if (form.constant < 0 || form.constant >= values_.Constant(extents_[axis]).value_or(0)) {
          return std::nullopt;
        }
        slab.push_back(form.constant);
        continue;
      }
      if (form.constant != 0 || !Sweeps(form.terms, extents_[axis])) return std::nullopt;
      for (const Linear::Term& term : form.terms) {
        if (!used.insert(term.first).second) return std::nullopt;
      }
      slab.push_back(kWhole);
    }
    const bool sure =
        std::ranges::all_of(counters_, [&](Value counter) { return used.contains(counter); }) &&
        std::ranges::all_of(conditions_, [&](Value test) {
          return OnlyEdges(test, subscripts) || PicksAThread(test, used);
        });
    return sure ? std::optional(slab) : std::nullopt;
  }

  bool Sweeps(const std::vector<Linear::Term>& terms, Value extent) const {
    const std::vector<Value>& ids = grid_.blocks[0].arguments;
    const auto position = [&](Value id) { return std::ranges::find(ids, id) - ids.begin() - 1; };
    const auto [outer, coefficient] = terms[0];
    const Instruction* loop = values_.Source(outer);
    if (loop == nullptr) return false;
    const std::vector<Value>& in = loop->operands;
    if (terms.size() == 1 && coefficient == 1 && loop->op != Op::kWorkgroup) {
      if (loop->op != Op::kParallel && (loop->op != Op::kFor || values_.Constant(in[2]) != 1)) {
        return false;
      }
      const size_t start = loop->op == Op::kFor ? 0 : 2 * position(outer);
      return values_.Constant(in[start]) == 0 && in[start + 1] == extent;
    }
    if (terms.size() == 1 && coefficient == 1 && position(outer) < 3) {
      return in[position(outer)] == extent;
    }
    // `group * threads + thread`, with ceil_div(extent, threads) groups.
    if (terms.size() != 2 || loop->op != Op::kWorkgroup || position(outer) >= 3) return false;
    const auto thread = position(terms[1].first) - 3;
    const Instruction* groups = values_.ResultOf(Op::kCeilDiv, in[position(outer)]);
    return thread >= 0 && thread < 3 && terms[1].second == 1 &&
           coefficient == kernel_.threads[thread] && groups != nullptr &&
           groups->operands[0] == extent && values_.Constant(groups->operands[1]) == coefficient;
  }

  // As `thread_id.x == 0` does, where the subscripts are the same whichever thread it is.
  bool PicksAThread(Value condition, const std::set<Value>& used) const {
    const Instruction* equal = values_.ResultOf(Op::kEqual, condition);
    if (equal == nullptr || used.contains(equal->operands[0])) return false;
    const auto threads = std::span(grid_.blocks[0].arguments).last(3);
    return std::ranges::count(threads, equal->operands[0]) == 1 &&
           values_.Constant(equal->operands[1]) == 0;
  }

  // The condition says no more than that these subscripts are inside the array.
  bool OnlyEdges(Value condition, std::span<const Value> subscripts, size_t depth = 0) const {
    if (const Instruction* both = values_.ResultOf(Op::kAnd, condition)) {
      return depth < subscripts.size() && OnlyEdges(both->operands[0], subscripts, depth + 1) &&
             OnlyEdges(both->operands[1], subscripts, depth + 1);
    }
    const Instruction* less = values_.ResultOf(Op::kLess, condition);
    for (size_t axis = 0; less != nullptr && axis < subscripts.size(); ++axis) {
      if (less->operands == std::vector{subscripts[axis], extents_[axis]}) return true;
    }
    return false;
  }

  const ir::Kernel& kernel_;
  const Instruction& grid_;
  const Values& values_;
  const LinearForms& forms_;
  Value array_;
  const std::vector<Value>& extents_;
  // Around the instruction in hand: counters of loops that might be empty, and conditions.
  std::vector<Value> counters_;
  std::vector<Value> conditions_;
};

}  // namespace

bool Accesses::AssignsEveryElement(int array) const {
  const List list = OfParameter(array);
  const auto stores = [](const Instruction* access) { return access->op == Op::kStore; };
  return !list.empty() && std::ranges::all_of(list, stores) &&
         Coverage(kernel_, *this, list[0]->operands[0]).Complete();
}

}  // namespace kiln::analysis
