#include <algorithm>
#include <cmath>
#include <vector>

#include "compiler/analysis/access.h"
#include "compiler/passes/lowered.h"
#include "compiler/passes/passes.h"

namespace kiln::codegen {

using ir::DType;
using ir::Instruction;
using ir::Op;
using ir::Value;

namespace {

using analysis::Accesses;
using Kind = ir::Type::Kind;

// Each takes a register in every thread and an array in shared memory.
constexpr size_t kMostReductions = 8;

DType SumType(DType dtype) {
  return ir::IsFloat(dtype) && ir::Bytes(dtype) == 2 ? DType::kF32 : dtype;
}

// Partial results that stand in for an element, or for a whole small array.
struct Partial {
  // Those that it takes. They have one array and one operation.
  Accesses::List updates;
  bool whole_array = false;
  // New values: a local array of rank 0, or a shared one of rank 1.
  Value memory = 0;
  Value scratch = 0;

  const Instruction& first() const { return *updates[0]; }
  Op op() const { return static_cast<Op>(first().immediate); }
};

class Reducer {
 public:
  Reducer(const ir::Kernel& kernel, const Context& context)
      : one_vector_(context.target.language == ir::Language::kLlvm),
        threads_(one_vector_ ? kernel.threads[0] : kParallelThreads),
        accesses_(kernel),
        rewriter_(kernel),
        builder_(rewriter_.builder()) {
    int64_t room = context.target.shared_bytes;
    for (const auto& [array, list] : accesses_.by_array()) {
      const Instruction* global = accesses_.values().ResultOf(Op::kGlobal, array);
      const auto updates = [](const Instruction* access) { return access->op == Op::kUpdate; };
      if (global == nullptr || !std::ranges::all_of(list, updates) || accesses_.Exclusive(list)) {
        continue;
      }
      const int bytes = ir::Bytes(SumType(kernel.types[array].dtype));
      const std::vector<Partial> elements = ByElement(list);
      const auto same_op = [&](const auto* other) {
        return other->immediate == list[0]->immediate;
      };
      if (!elements.empty() && partials_.size() + elements.size() <= kMostReductions &&
          elements.size() * threads_ * bytes <= room) {
        room -= elements.size() * threads_ * bytes;
        partials_.insert(partials_.end(), elements.begin(), elements.end());
      } else if (context.specialization.arrays[global->immediate].few_elements &&
                 std::ranges::all_of(list, same_op) && Capacity(*list[0]) * bytes <= room) {
        room -= Capacity(*list[0]) * bytes;
        partials_.push_back({.updates = list, .whole_array = true});
      }
    }
    for (size_t i = 0; i < partials_.size(); ++i) {
      for (const Instruction* update : partials_[i].updates) partial_of_[update] = i;
    }
  }

  ir::Kernel Run() {
    return rewriter_.Run([&](const Instruction& instruction) {
      if (instruction.op == Op::kParallel && !partials_.empty()) {
        RewriteGrid(instruction);
        return true;
      }
      const auto found = partial_of_.find(&instruction);
      if (found != partial_of_.end()) Redirect(instruction, partials_[found->second]);
      return found != partial_of_.end();
    });
  }

 private:
  std::span<const Value> Subscripts(const Instruction& access) const {
    return analysis::Subscripts(access, accesses_.values());
  }
  const std::vector<Value>& Extents(const Instruction& access) const {
    return accesses_.values().Source(access.operands[0])->operands;
  }
  DType TypeOf(const Partial& partial) const {
    return SumType(accesses_.values().type(partial.first().operands[0]).dtype);
  }
  Expr Index(int64_t value) { return {builder_, builder_.Index(value)}; }
  Expr New(Value old) { return {builder_, rewriter_[old]}; }
  Expr NeutralOf(const Partial& partial) {
    return {builder_, builder_.Constant(Neutral(partial.op(), TypeOf(partial)))};
  }
  Expr Load(Value array, std::vector<Value> subscripts) {
    subscripts.insert(subscripts.begin(), {array, builder_.Bool(true)});
    return {builder_, builder_.Emit(Op::kLoad, {builder_.dtype(array)}, std::move(subscripts))};
  }
  void Store(Value array, std::vector<Value> subscripts, Value value) {
    subscripts.insert(subscripts.begin(), {array, builder_.Bool(true)});
    subscripts.push_back(value);
    builder_.Do(Op::kStore, std::move(subscripts));
  }
  Value Shared(DType dtype, int64_t elements) {
    return builder_.Emit(Op::kShared, {dtype, Kind::kShared}, {Index(elements)}, kUninitialized);
  }

  // One for each element and operation, or none if some element depends on the iteration.
  std::vector<Partial> ByElement(const Accesses::List& list) const {
    std::vector<Partial> partials;
    for (const Instruction* update : list) {
      if (!accesses_.Invariant(*update) || partials.size() > kMostReductions) return {};
      auto found = std::ranges::find_if(partials, [&](const Partial& partial) {
        return partial.first().immediate == update->immediate &&
               std::ranges::equal(Subscripts(partial.first()), Subscripts(*update));
      });
      if (found == partials.end()) found = partials.emplace(found);
      found->updates.push_back(update);
    }
    return partials;
  }

  int64_t Capacity(const Instruction& update) const {
    int64_t elements = 1;
    for (const Value extent : Extents(update)) {
      const int64_t size = accesses_.values().Constant(extent).value_or(kFewElements);
      elements = std::min(elements * std::clamp<int64_t>(size, 1, kFewElements), kFewElements);
    }
    return elements;
  }

  void Redirect(const Instruction& update, const Partial& partial) {
    std::vector<Value> operands = {partial.memory, rewriter_[update.operands[1]]};
    if (partial.whole_array) {
      Expr element = Index(0);
      for (size_t axis = 0; axis < Extents(update).size(); ++axis) {
        element = element * New(Extents(update)[axis]) + New(Subscripts(update)[axis]);
      }
      operands.push_back(element);
    }
    operands.push_back(New(update.operands.back()).As(TypeOf(partial)));
    // On a thread's own sum too, so that Vectorize cannot put another lane between load and store.
    builder_.Emit(Op::kAtomic, {TypeOf(partial)}, std::move(operands), update.immediate);
  }

  void ForEachElement(const Partial& partial, Expr thread, absl::FunctionRef<void(Expr)> write) {
    Expr elements = Index(1);
    for (const Value extent : Extents(partial.first())) elements = elements * New(extent);
    builder_.For(
        thread, elements.Within(Index(0), Index(kFewElements)), Index(threads_),
        [&](Value /*label*/, Value element) { write({builder_, element}); }, kNeverCutShort);
  }

  // Phase 0 runs the loop, and each group reduces what its threads found. If there was more than
  // one group, phase 1 reduces their results in a fixed order, so that the sum repeats exactly.
  void RewriteGrid(const Instruction& grid) {
    const Expr thread = ReadBuiltin(builder_, Builtin::kThread, Index(threads_));
    bool has_arrays = false;
    bool has_elements = false;
    for (Partial& partial : partials_) {
      const DType dtype = TypeOf(partial);
      (partial.whole_array ? has_arrays : has_elements) = true;
      if (partial.whole_array) {
        partial.memory = Shared(dtype, Capacity(partial.first()));
        ForEachElement(partial, thread,
                       [&](Expr element) { Store(partial.memory, {element}, NeutralOf(partial)); });
      } else {
        partial.memory = builder_.Emit(Op::kLocal, {dtype, Kind::kLocal}, {}, kUninitialized);
        Store(partial.memory, {}, NeutralOf(partial));
      }
    }
    if (has_arrays) builder_.Do(Op::kBarrier, {});

    const Expr first_phase = has_elements ? ReadBuiltin(builder_, Builtin::kPhase, Index(2)) == 0
                                          : Expr(builder_, builder_.Bool(true));
    Instruction few_groups = {
        .op = Op::kParallel, .immediate = kFewGroups, .position = grid.position};
    builder_.If(first_phase, [&] {
      few_groups.operands = rewriter_[grid.operands];
      for (const Value argument : grid.blocks[0].arguments) {
        rewriter_.Map(argument, builder_.NewValue(accesses_.values().type(argument)));
      }
      few_groups.blocks.push_back(builder_.Nest(rewriter_[grid.blocks[0].arguments],
                                                [&] { rewriter_.Inline(grid.blocks[0]); }));
      builder_.Append(std::move(few_groups));
    });

    if (has_arrays) builder_.Do(Op::kBarrier, {});
    for (const Partial& partial : partials_) {
      if (partial.whole_array) FlushArray(partial, thread);
    }
    if (has_elements) FlushElements(first_phase, thread);
  }

  void FlushArray(const Partial& partial, Expr thread) {
    const Instruction& update = partial.first();
    const Value array = rewriter_[update.operands[0]];
    ForEachElement(partial, thread, [&](Expr element) {
      const Expr value = Load(partial.memory, {element});
      std::vector<Value> operands = {array, ToBits(value) != ToBits(NeutralOf(partial))};
      for (size_t axis = Extents(update).size(); axis-- > 0;) {
        const Expr extent = New(Extents(update)[axis]);
        operands.insert(operands.begin() + 2, axis == 0 ? element : element % extent);
        element = element / extent;
      }
      operands.push_back(value.As(builder_.dtype(array)));
      builder_.Emit(Op::kAtomic, {builder_.dtype(array)}, std::move(operands), update.immediate);
    });
  }

  void FlushElements(Expr first_phase, Expr thread) {
    std::erase_if(partials_, [](const Partial& partial) { return partial.whole_array; });
    const Expr groups = ReadBuiltin(builder_, Builtin::kGroupCount, Index(kMostFewGroups + 1));
    // In few sizes, so that one launch's serves the next.
    const Expr room =
        groups.Apply(Op::kCeilDiv, kUsualFewGroups).Apply(Op::kMax, 1) * kUsualFewGroups;
    for (Partial& partial : partials_) {
      const DType dtype = TypeOf(partial);
      partial.scratch =
          builder_.Emit(Op::kScratch, {dtype, Kind::kGlobal}, {room * ir::Bytes(dtype)});
    }
    builder_.If(~first_phase, [&] {
      builder_.For(thread, groups, Index(threads_), [&](Value /*label*/, Value group) {
        for (const Partial& partial : partials_) {
          const Expr so_far = Load(partial.memory, {});
          Store(partial.memory, {}, so_far.Apply(partial.op(), Load(partial.scratch, {group})));
        }
      });
    });
    const std::vector<Value> gathered =
        one_vector_ ? ReduceAcrossLanes() : ReduceAcrossThreads(thread);
    builder_.If(thread == 0, [&] {
      for (size_t i = 0; i < partials_.size(); ++i) {
        const Expr total =
            one_vector_ ? Expr(builder_, gathered[i]) : Load(gathered[i], {Index(0)});
        const Expr group = ReadBuiltin(builder_, Builtin::kGroup, Index(kMostFewGroups));
        builder_.If(
            first_phase & (groups != 1), [&] { Store(partials_[i].scratch, {group}, total); },
            [&] { ApplyToElement(partials_[i], total); });
      }
    });
  }

  std::vector<Value> ReduceAcrossLanes() {
    std::vector<Value> totals;
    totals.reserve(partials_.size());
    for (const Partial& partial : partials_) {
      totals.push_back(builder_.Emit(Op::kSubgroupReduce, {TypeOf(partial)},
                                     {Load(partial.memory, {})}, partial.first().immediate));
    }
    return totals;
  }

  // Gives shared arrays that have the results in their first elements.
  std::vector<Value> ReduceAcrossThreads(Expr thread) {
    std::vector<Value> trees;
    for (const Partial& partial : partials_) {
      trees.push_back(Shared(TypeOf(partial), kParallelThreads));
      Store(trees.back(), {thread}, Load(partial.memory, {}));
    }
    // Sixteen threads sum sixteen values each, then one sums theirs: two barriers in all.
    constexpr int kFanIn = 16;
    static_assert(kFanIn * kFanIn == kParallelThreads);
    for (const int step : {kFanIn, 1}) {
      builder_.Do(Op::kBarrier, {});
      builder_.If(thread < step, [&] {
        for (size_t i = 0; i < trees.size(); ++i) {
          std::vector<Expr> values;
          values.reserve(kFanIn);
          for (int k = 0; k < kFanIn; ++k) values.push_back(Load(trees[i], {thread + k * step}));
          for (int half = kFanIn / 2; half > 0; half /= 2) {
            for (int k = 0; k < half; ++k) {
              values[k] = values[k].Apply(partials_[i].op(), values[k + half]);
            }
          }
          Store(trees[i], {thread}, values[0]);
        }
      });
    }
    return trees;
  }

  // The loop has checked the subscripts only if it reached the update.
  void ApplyToElement(const Partial& partial, Expr total) {
    const Instruction& update = partial.first();
    const std::vector<Value> subscripts = rewriter_[Subscripts(update)];
    Expr inside(builder_, builder_.Bool(true));
    for (size_t axis = 0; axis < subscripts.size(); ++axis) {
      const Expr subscript(builder_, subscripts[axis]);
      inside = inside & (Index(0) <= subscript) & (subscript < New(Extents(update)[axis]));
    }
    builder_.If(inside, [&] {
      const Value array = rewriter_[update.operands[0]];
      const Expr before = Load(array, subscripts);
      Store(array, subscripts,
            before.As(total.dtype()).Apply(partial.op(), total).As(before.dtype()));
    });
  }

  // The threads of a group are the lanes of one vector.
  bool one_vector_;
  int threads_;
  Accesses accesses_;
  Rewriter rewriter_;
  ir::Builder& builder_;
  std::vector<Partial> partials_;
  absl::flat_hash_map<const Instruction*, size_t> partial_of_;
};

}  // namespace

ir::Kernel ReduceUpdates(const ir::Kernel& kernel, const Context& context) {
  if (analysis::Grid(kernel).op != Op::kParallel) return kernel;
  return Reducer(kernel, context).Run();
}

}  // namespace kiln::codegen
