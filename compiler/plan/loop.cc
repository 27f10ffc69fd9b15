#include "compiler/plan/loop.h"

#include <algorithm>
#include <cstdlib>

#include "absl/container/flat_hash_set.h"
#include "compiler/analysis/access.h"
#include "compiler/passes/passes.h"

namespace kiln::plan {

using ir::Instruction;
using ir::Op;
using ir::Value;

namespace {

using analysis::Accesses;

// Local arrays count for so much that the sum stays under the limit on them.
int64_t CostOf(const ir::Kernel& kernel, const analysis::Values& values) {
  auto cost = static_cast<int64_t>(kernel.body.arguments.size()) * 2;
  ir::Walk(kernel.body, [&](const Instruction& instruction) {
    ++cost;
    if (instruction.op != Op::kLocal && instruction.op != Op::kTable) return;
    int64_t bytes = ir::Bytes(kernel.types[instruction.results[0]].dtype);
    for (const Value extent : instruction.operands) bytes *= values.Constant(extent).value_or(1);
    cost += bytes / 32;
  });
  return cost;
}

std::optional<Owner> OwnerOf(const Accesses& accesses, const Accesses::List& list, size_t axis,
                             Value counter) {
  std::optional<Owner> all;
  for (const Instruction* access : list) {
    const analysis::Linear& form =
        accesses.forms()[analysis::Subscripts(*access, accesses.values())[axis]];
    Owner owner = {axis, form.Coefficient(counter), form.terms, form.constant, form.constant};
    std::erase(owner.shift, analysis::Linear::Term{counter, owner.step});
    const auto varies = [&](const auto& term) { return !accesses.values().AtLaunch(term.first); };
    if (owner.step == 0 || std::ranges::any_of(owner.shift, varies)) return std::nullopt;
    if (!all) all = owner;
    if (!all->Absorb(owner)) return std::nullopt;
  }
  return all;
}

void FindOwners(const Accesses& accesses, const Accesses::List& list, const Instruction& grid,
                Usage& usage) {
  std::vector<bool> owned(usage.parameter.axes.size());
  for (const Value counter : std::span(grid.blocks[0].arguments).subspan(1)) {
    std::optional<Owner> owner;
    for (size_t axis = 0; axis < owned.size() && !owner; ++axis) {
      owner = OwnerOf(accesses, list, axis, counter);
    }
    if (!owner) {
      usage.owners.clear();
      return;
    }
    owned[owner->axis] = true;
    usage.owners.push_back(*std::move(owner));
  }
  usage.few = std::ranges::all_of(list, [&](const Instruction* access) {
    const std::span<const Value> subscripts = analysis::Subscripts(*access, accesses.values());
    for (size_t axis = 0; axis < owned.size(); ++axis) {
      if (!owned[axis] && !accesses.forms()[subscripts[axis]].terms.empty()) return false;
    }
    return access->op == Op::kLoad || access->op == Op::kStore || access->op == Op::kUpdate;
  });
}

// The sites of the checks that range analysis cannot remove.
absl::flat_hash_set<uint64_t> DoubtfulSites(const ir::Kernel& kernel) {
  codegen::Specialization facts = codegen::TypicalSpecialization(kernel);
  facts.optimistic = false;
  const ir::Target target;
  const codegen::Context context = {facts, target};
  const ir::Kernel proven = codegen::ElideChecks(codegen::ApplyFacts(kernel, context), context);
  absl::flat_hash_set<uint64_t> sites;
  ir::Walk(proven.body, [&](const Instruction& instruction) {
    if (instruction.op == Op::kCheck) sites.insert(instruction.immediate);
  });
  return sites;
}

Loop PatternOf(const ir::Kernel& kernel) {
  const Accesses accesses(kernel);
  const Instruction& grid = analysis::Grid(kernel);
  Loop loop = {.kernel = &kernel, .ranges = grid.operands};
  loop.cost = CostOf(kernel, accesses.values());
  if (loop.cost > kMostCost) return loop;

  const std::vector<Instruction>& body = grid.blocks[0].instructions;
  absl::flat_hash_set<const Instruction*> reached;
  for (const Instruction& instruction : body) {
    if (analysis::MayLeave(instruction)) break;
    reached.insert(&instruction);
  }
  const absl::flat_hash_set<uint64_t> doubtful = DoubtfulSites(kernel);
  ir::Walk(kernel.body, [&](const Instruction& instruction) {
    loop.speaks = loop.speaks || instruction.op == Op::kPrint || instruction.op == Op::kAssert;
    if (instruction.op != Op::kCheck) return;
    const Loop::Check check = {instruction.operands[0], instruction.operands[1]};
    if (reached.contains(&instruction)) loop.certain.push_back(check);
    if (doubtful.contains(instruction.immediate)) loop.doubtful.push_back(check);
  });

  for (int i = 0; i < kernel.arrays.size(); ++i) {
    Usage& usage = loop.arrays.emplace_back(View(), kernel.arrays[i]);
    const Accesses::List list = accesses.OfParameter(i);
    if (list.empty()) continue;
    const std::vector<Value>& extents = accesses.values().Source(list[0]->operands[0])->operands;
    if (!extents.empty()) usage.extent = extents[0];
    FindOwners(accesses, list, grid, usage);
    usage.stores_first = list[0]->op == Op::kStore && reached.contains(list[0]);
    usage.assigns_all = usage.few && accesses.AssignsEveryElement(i);
    for (const Instruction* access : list) {
      if (!usage.parameter.scattered || access->op != Op::kUpdate) continue;
      loop.partials += accesses.Invariant(*access) ? 1 : kMostPartials;
    }
  }
  loop.fills = kernel.arrays.size() == 1 && loop.doubtful.empty() && !loop.speaks &&
               std::ranges::all_of(body, [](const Instruction& instruction) {
                 return instruction.op == Op::kStore;
               });
  return loop;
}

}  // namespace

bool Owner::Absorb(const Owner& other) {
  low = std::min(low, other.low);
  high = std::max(high, other.high);
  return axis == other.axis && step == other.step && shift == other.shift &&
         analysis::Wide{high} - low < std::max<analysis::Wide>(step, -analysis::Wide{step});
}

bool Usage::single() const {
  return few && owners.size() == parameter.axes.size() &&
         std::ranges::all_of(owners, [](const Owner& owner) { return owner.low == owner.high; });
}

std::optional<Loop> Loops::Describe(const Instruction& instruction, size_t at) {
  if (instruction.op != Op::kLaunch) return std::nullopt;
  const ir::Kernel& kernel = plan_.kernels[instruction.immediate];
  const Instruction& grid = kernel.body.instructions.back();
  if (grid.op != Op::kParallel || grid.operands.empty()) return std::nullopt;
  std::optional<Loop>& pattern = patterns_[instruction.immediate];
  if (!pattern) pattern = PatternOf(kernel);
  if (pattern->cost > kMostCost) return std::nullopt;

  Loop loop = *pattern;
  loop.at = at;
  loop.launch = &instruction;
  std::span<const Value> views = instruction.operands;
  views = views.subspan(kernel.body.arguments.size());
  for (Usage& usage : loop.arrays) usage.view = TakeView(views, usage.parameter.rank());

  const Numbers numbers = NumberValues(loop);
  for (Number& bound : loop.ranges) bound = numbers[bound];
  for (auto* checks : {&loop.certain, &loop.doubtful}) {
    for (Loop::Check& check : *checks) check = {numbers[check.first], numbers[check.second]};
  }
  for (Usage& usage : loop.arrays) {
    usage.extent = numbers[usage.extent];
    for (Owner& owner : usage.owners) {
      for (analysis::Linear::Term& term : owner.shift) term.first = numbers[term.first];
      std::ranges::sort(owner.shift);
    }
  }
  return loop;
}

// Loops with as many ranges get the same numbers for their counters. So do two bounds that are
// read from one element: a group is closed to whatever writes it.
Numbers Loops::NumberValues(const Loop& loop) {
  const ir::Kernel& kernel = *loop.kernel;
  ir::Builder& numbering = survey_.numbering();
  Numbers numbers(kernel.types.size());
  for (size_t i = 0; i < kernel.body.arguments.size(); ++i) {
    numbers[kernel.body.arguments[i]] = survey_[loop.launch->operands[i]];
  }
  const Instruction& grid = kernel.body.instructions.back();
  for (const Instruction& instruction : kernel.body.instructions) {
    Numbers list;
    if (instruction.op == Op::kGlobal) {
      const Usage& usage = loop.arrays[instruction.immediate];
      list = survey_[usage.view];
      for (const int axes : usage.parameter.axes) list.push_back(numbering.Index(axes));
    } else if (instruction.op == Op::kLoad) {
      for (const Value operand : instruction.operands) list.push_back(numbers[operand]);
      list.erase(list.begin() + 1);
    } else {
      survey_.Define(kernel, instruction, numbers);
      continue;
    }
    const Value result = instruction.results[0];
    numbers[result] = survey_.NumberOf(std::move(list), kernel.types[result]);
  }
  const std::vector<Value>& counters = grid.blocks[0].arguments;
  for (size_t i = 1; i < counters.size(); ++i) {
    numbers[counters[i]] = survey_.NumberOf(
        {numbering.Index(std::ssize(counters)), numbering.Index(i)}, {ir::DType::kIndex});
  }
  ir::Walk(grid.blocks[0], [&](const Instruction& instruction) {
    survey_.Define(kernel, instruction, numbers);
    for (const ir::Block& block : instruction.blocks) {
      for (const Value argument : block.arguments) {
        numbers[argument] = numbering.NewValue(kernel.types[argument]);
      }
    }
  });
  return numbers;
}

}  // namespace kiln::plan
