#include <algorithm>
#include <iterator>

#include "compiler/analysis/review.h"
#include "compiler/analysis/values.h"
#include "compiler/check/limits.h"
#include "compiler/check/lower.h"
#include "compiler/ir/print.h"
#include "compiler/ir/validate.h"

namespace kiln::check {
namespace {

// The variable as it is now. A kernel sees one value however often it asks.
Reg ReadCell(Context& c, Reg cell) {
  if (c.launch == nullptr) return c.b().Get(cell);
  const auto [found, added] = c.launch->cells.try_emplace(cell);
  if (added) found->second = c.host.builder.Get(cell);
  return found->second;
}

Array ImportArray(Context& c, const Array& array) {
  Launch& launch = *c.launch;
  const Strided& view = *array.strided();
  Regs extents;
  for (const Reg extent : array.extents) extents.push_back(Capture(c, extent));
  const auto same = std::ranges::find_if(
      launch.arrays, [&](const auto& entry) { return SameView(entry.first, array); });
  const size_t index = same - launch.arrays.begin();
  if (same == launch.arrays.end()) {
    if (index == kMaxLaunchArrays) {
      c.Stop(absl::StrCat("a launch takes at most ", kMaxLaunchArrays,
                          " arrays and views; split the loop"));
    }
    launch.kernel.arrays.push_back({array.name, array.element.dtype, view.groups});
    launch.arrays.emplace_back(array, c.b().Outermost([&] {
      return c.b().Emit(Op::kGlobal, {array.element.dtype, ir::Type::Kind::kGlobal}, extents,
                        index);
    }));
  }
  Array result = RootArray(c, launch.arrays[index].second, array.element, std::move(extents));
  auto& mapped = std::get<Mapped>(result.layout);
  mapped.parameter = static_cast<int>(index);
  auto next = view.axes.begin();
  for (const int count : view.groups) {
    mapped.groups.emplace_back(count, [&c, axes = std::vector(next, next + count)] {
      Regs captured;
      captured.reserve(axes.size());
      for (const Strided::Axis& axis : axes) captured.push_back(Capture(c, axis.extent));
      return captured;
    });
    next += count;
  }
  result.name = array.name;
  result.writable = array.writable;
  result.origin = array.origin;
  return result;
}

// Writes the launch's kernel: `operands` gives those of the grid, and `body` its block.
void WriteKernel(Context& c, Launch& launch, Op grid, absl::FunctionRef<Regs()> operands,
                 absl::FunctionRef<void(Exit&)> body) {
  const Override in_launch(c.launch, &launch);
  const Override in_writer(c.writer, &launch.writer);
  launch.kernel.position = c.position;
  launch.grid_operands = operands();
  launch.workgroup = grid == Op::kWorkgroup;
  launch.grid_arguments = {c.b().NewValue(ir::kLabel)};
  for (size_t i = launch.workgroup ? 6 : launch.grid_operands.size() / 2; i > 0; --i) {
    launch.grid_arguments.push_back(c.b().NewValue({DType::kIndex}));
  }
  std::vector<ir::Block> blocks;
  const bool certain = c.certain();
  blocks.push_back(c.b().Nest(launch.grid_arguments, [&] {
    c.Inside([&] {
      const Override grid_too(c.certain_region, certain ? std::optional(c.region) : std::nullopt);
      Exit exit = {launch.grid_arguments[0], Op::kContinue, c.block};
      body(exit);
    });
  }));
  std::vector<ir::Instruction>& inner = blocks[0].instructions;
  inner.insert(inner.begin(), launch.shared.begin(), launch.shared.end());
  c.b().Do(grid, launch.grid_operands, 0, std::move(blocks));
  c.b().Finish();
}

void Review(Context& c, const ir::Kernel& kernel, const std::string& text) {
  if (!c.session.reviewed.insert(text).second || !ir::IsWellFormed(kernel)) return;
  std::vector<analysis::Finding> findings = analysis::ReviewCooperation(kernel);
  // What was left out may be what keeps the threads apart. Users cannot act on the library's.
  if (!c.partial && !c.InLibrary()) {
    std::ranges::move(analysis::ReviewRaces(kernel, c.trusted), std::back_inserter(findings));
  }
  using Severity = lang::Diagnostic::Severity;
  for (analysis::Finding& finding : findings) {
    c.Report(finding.error ? Severity::kError : Severity::kWarning, finding.position,
             std::move(finding.message));
  }
}

// An array that is named only for its shape is no argument of the launch, and may overlap any.
void DropUnusedArrays(Launch& launch) {
  absl::flat_hash_set<Reg> used;
  ir::Walk(launch.kernel.body, [&](const ir::Instruction& instruction) {
    if (analysis::IsAccess(instruction.op)) used.insert(instruction.operands[0]);
  });
  std::vector<ir::Instruction>& body = launch.kernel.body.instructions;
  std::erase_if(body, [&](const ir::Instruction& instruction) {
    return instruction.op == Op::kGlobal && !used.contains(instruction.results[0]);
  });
  const auto views = std::exchange(launch.arrays, {});
  const auto parameters = std::exchange(launch.kernel.arrays, {});
  for (ir::Instruction& instruction : body) {
    if (instruction.op != Op::kGlobal) continue;
    const uint64_t old = std::exchange(instruction.immediate, launch.arrays.size());
    launch.arrays.push_back(views[old]);
    launch.kernel.arrays.push_back(parameters[old]);
  }
}

// Every finished kernel passes through here on its way into the plan. Gives its number in the
// ledger, if it gets there.
std::optional<size_t> HandOver(Context& c, Launch& launch, Origin* zeroed = nullptr) {
  // After an error the code need not be well formed.
  if (c.failed()) return std::nullopt;
  DropUnusedArrays(launch);
  const std::string text = ir::Print(launch.kernel);
  Review(c, launch.kernel, text);
  if (c.session.checking) return std::nullopt;
  const size_t kernel = c.ledger.Intern(std::move(launch.kernel), text);
  std::vector<const Array*> arrays;
  arrays.reserve(launch.arrays.size());
  for (const auto& [array, global] : launch.arrays) arrays.push_back(&array);
  EmitLaunch(c, kernel, launch.arguments, arrays, zeroed);
  return kernel;
}

// Then it matters which arguments are views of one array.
bool GridReadsArrays(const ir::Kernel& kernel) {
  return std::ranges::count(kernel.body.instructions, Op::kLoad, &ir::Instruction::op) > 0;
}

// Every thread can compute the grid's size for itself, and all get the same.
bool GridIsStable(const Launch& launch) {
  const auto written = [&](const Array& array) {
    for (size_t i = 0; i < launch.arrays.size(); ++i) {
      const Origin& other = launch.arrays[i].first.origin->Root();
      const Origin& root = array.origin->Root();
      const bool aliases = &other == &root || (other.swapped && root.swapped);
      if (aliases && launch.kernel.arrays[i].written) return true;
    }
    return false;
  };
  const std::vector<ir::Instruction>& body = launch.kernel.body.instructions;
  return std::all_of(body.begin(), body.end() - 1, [&](const ir::Instruction& instruction) {
    if (instruction.op != Op::kLoad)
      return ir::IsPure(instruction.op) || instruction.op == Op::kCheck;
    return std::ranges::none_of(launch.arrays, [&](const auto& entry) {
      return entry.second == instruction.operands[0] && written(entry.first);
    });
  });
}

// A grid's size is computed in its kernel, so that a size on the device needs no wait. Where that
// proves unsound the kernel is written again, with `sizes` run in the plan.
void LaunchGrid(Context& c, const LaunchSite& site, Op grid, std::array<int, 3> threads,
                absl::FunctionRef<Regs()> sizes, absl::FunctionRef<Regs(Regs)> operands,
                absl::FunctionRef<void(Exit&)> body) {
  if (c.memo.Replay(c, site)) return;
  const int errors = c.errors;
  std::optional<Regs> from_plan;
  for (;;) {
    Launch launch;
    launch.kernel.name = c.frame->owner;
    launch.kernel.threads = threads;
    launch.library = c.InLibrary();
    const auto before = [&] {
      if (!from_plan) return operands(sizes());
      Regs captured;
      for (const Reg size : *from_plan) captured.push_back(Capture(c, size));
      return operands(captured);
    };
    WriteKernel(c, launch, grid, before, body);
    if (from_plan || c.failed() || GridIsStable(launch)) {
      if (from_plan || GridReadsArrays(launch.kernel)) launch.reusable = false;
      const std::optional<size_t> kernel = HandOver(c, launch);
      if (c.errors == errors && !c.stopped) c.memo.Record(c, site, launch, kernel);
      return;
    }
    from_plan = sizes();
  }
}

// A bound such as `n - 1` that is also an array's extent must be the same value in the kernel, so
// that passes can see that the loop covers the array.
Reg GridSize(Context& c, uint32_t id, std::string_view what) {
  if (c.launch != nullptr) {
    if (const std::optional<Reg> extent = ExtentInPlan(c, id, what)) return Capture(c, *extent);
  }
  return ToIndex(c, Evaluate(c, id), what).value_or(c.Index(1));
}

bool ReportMisplacedParallel(Context& c) {
  if (c.frame->Is(v1::Function::KIND_FN)) {
    c.Error(c.position,
            "a fn runs in one thread and cannot hold a parallel loop; use for, or make ",
            c.frame->function->name(), " a kernel");
  } else if (c.launch != nullptr && c.launch->workgroup) {
    c.Error(c.position,
            "a kernel with groups(...) is parallel already; use for, with thread_id "
            "or global_id, or remove groups(...) and threads(...)");
  } else if (c.launch != nullptr) {
    c.Error(c.position,
            "parallel loops do not nest; give one loop both ranges, as in parallel r "
            "in 0..h, c in 0..w, or make this one a for loop");
  }
  return !c.InPlan();
}

}  // namespace

void AppendView(const Strided& view, Regs& operands) {
  operands.insert(operands.end(), {view.buffer, view.offset});
  for (const Strided::Axis& axis : view.axes) operands.push_back(axis.extent);
  for (const Strided::Axis& axis : view.axes) operands.push_back(axis.stride);
}

bool SameView(const Array& a, const Array& b) {
  const Strided& x = *a.strided();
  const Strided& y = *b.strided();
  return a.origin == b.origin && x.buffer == y.buffer && x.offset == y.offset && x.axes == y.axes &&
         x.groups == y.groups && a.extents == b.extents;
}

void EmitLaunch(Context& c, size_t kernel, Regs scalars, std::span<const Array* const> arrays,
                Origin* zeroed) {
  Regs operands = std::move(scalars);
  std::vector<Ledger::Use> uses;
  for (const Array* array : arrays) {
    AppendView(*array->strided(), operands);
    uses.push_back({array->origin, array->whole});
  }
  c.Spend(static_cast<int64_t>(operands.size()));
  c.b().Do(Op::kLaunch, std::move(operands),
           zeroed ? c.ledger.Zero(kernel, *zeroed, c.point())
                  : c.ledger.Launch(kernel, uses, c.point()));
}

std::optional<Reg> ExtentInPlan(Context& c, uint32_t id, std::string_view what) {
  if (!c.frame->unit->IsHarmless(id)) return std::nullopt;
  const Override no_launch(c.launch, nullptr);
  const Override in_plan(c.writer, &c.host);
  const std::optional<Reg> size = ToIndex(c, Evaluate(c, id), what);
  return size && c.extents.contains(*size) ? size : std::nullopt;
}

Reg Capture(Context& c, Reg value) {
  const ir::Builder& host = c.host.builder;
  if (const auto constant = host.AsConstant(value)) return c.b().Constant(*constant);
  const auto [found, added] = c.launch->parameters.try_emplace(value);
  if (!added) return found->second;
  c.launch->arguments.push_back(value);
  if (c.launch->arguments.size() > kMaxLaunchScalars) {
    c.Stop(absl::StrCat("a launch takes at most ", kMaxLaunchScalars,
                        " scalars from outside; pass them in an array"));
  }
  return found->second = c.b().Parameter(host.type(value));
}

Value Import(Context& c, const Value& value, const Writer& home) {
  const bool foreign = &home != c.writer;
  if (const auto* array = value.As<Array>(); array != nullptr && array->strided()) {
    if (!foreign && !array->strided()->cell) return value;
    Array now = *array;
    auto& view = std::get<Strided>(now.layout);
    if (const auto cell = std::exchange(view.cell, std::nullopt)) view.buffer = ReadCell(c, *cell);
    return foreign ? ImportArray(c, now) : now;
  }
  if (!foreign) return value;
  const auto bring = [&](Regs parts) {
    c.Spend(static_cast<int64_t>(parts.size()));
    for (Reg& part : parts) {
      const std::optional<ir::Scalar> constant = home.builder.AsConstant(part);
      part = constant ? c.b().Constant(*constant) : Capture(c, part);
    }
    return parts;
  };
  if (const auto* data = value.As<Data>())
    return Data{data->type, bring(data->parts), data->literals};
  if (const auto* pack = value.As<Pack>())
    return Pack{bring(pack->extents), bring({pack->product})[0]};
  if (const auto* place = value.As<Place>()) {
    Regs parts;
    for (const Regs& slot : place->slots) parts.push_back(ReadCell(c, slot[0]));
    return Data{place->type, bring(parts)};
  }
  return value;
}

void Generate(Context& c, std::string_view name, bool implicit, std::optional<Reg> count,
              absl::FunctionRef<void(Reg)> body, Origin* zeroed) {
  Launch launch;
  launch.kernel.name = name;
  launch.kernel.implicit = implicit;
  WriteKernel(
      c, launch, Op::kParallel,
      [&] { return count ? Regs{c.Index(0), Capture(c, *count)} : Regs{}; },
      [&](Exit&) { body(launch.grid_arguments.back()); });
  HandOver(c, launch, zeroed);
}

void LowerParallel(Context& c, const v1::Statement::Parallel& loop) {
  if (ReportMisplacedParallel(c)) return;
  if (loop.counters_size() > ir::kMaxRank) {
    c.Error(c.position, "a parallel loop has at most ", ir::kMaxRank, " ranges; merge some");
    return;
  }
  LaunchSite site = {.text = &loop, .what = "a bound"};
  for (const v1::Counter& counter : loop.counters()) {
    site.sizes.insert(site.sizes.end(), {counter.range().start(), counter.range().end()});
  }
  const auto sizes = [&] {
    const NameScope scope(*c.frame);
    Regs all;
    for (const v1::Counter& counter : loop.counters()) {
      const v1::Range& range = counter.range();
      all.push_back(GridSize(c, range.start(), site.what));
      all.push_back(GridSize(c, range.end(), site.what));
      all.push_back(EvaluateStep(c, range.step()).value_or(c.Index(1)));
      c.Declare(counter.name(), {}, Binding::Role::kSibling);
    }
    return all;
  };
  std::vector<Bounds> ranges;
  const auto operands = [&](const Regs& all) {
    Regs grid;
    ranges.clear();
    for (size_t i = 0; i < all.size(); i += 3) {
      const Bounds range = ranges.emplace_back(all[i], all[i + 1], all[i + 2]);
      if (c.Known(range.step) == 1) {
        grid.insert(grid.end(), {range.start, range.end});
      } else {
        const Reg span = c.Apply(Op::kSub, {range.end, range.start});
        grid.insert(grid.end(), {c.Index(0), c.Apply(Op::kCeilDiv, {span, range.step})});
      }
    }
    return grid;
  };
  LaunchGrid(c, site, Op::kParallel, {1, 1, 1}, sizes, operands, [&](Exit& next) {
    const NameScope scope(*c.frame);
    for (size_t i = 0; i < ranges.size(); ++i) {
      Reg counter = c.launch->grid_arguments[1 + i];
      if (c.Known(ranges[i].step) != 1) {
        counter =
            c.Apply(Op::kAdd, {ranges[i].start, c.Apply(Op::kMul, {counter, ranges[i].step})});
      }
      c.Declare(loop.counters(i).name(), ScalarData(c, counter), Binding::Role::kCounter);
    }
    c.frame->loops.push_back({.next = &next});
    LowerBlock(c, loop.body());
    c.frame->loops.pop_back();
  });
}

void LowerWorkgroup(Context& c, const v1::Function& function) {
  std::array<int, 3> threads = {1, 1, 1};
  for (int i = 0; i < function.threads_size(); ++i) {
    const Operand size = Evaluate(c, function.threads(i));
    threads[i] = ToConstant(c, size, "each size in threads(...)", 1, kMaxThreads).value_or(1);
    // A size that is not known yet must not pass for 1.
    c.open_threads = c.open_threads || size.value.poison();
  }
  if (const int total = threads[0] * threads[1] * threads[2]; total > kMaxThreads) {
    c.Error(c.Locate(function.position()), "a group has at most ", kMaxThreads, " threads, but ",
            function.name(), " asks for ", total, "; use more groups of fewer threads");
  }
  const LaunchSite site = {
      &function, {function.groups().begin(), function.groups().end()}, "each size in groups(...)"};
  const auto sizes = [&] {
    Regs all(3, c.Index(1));
    for (int i = 0; i < function.groups_size(); ++i) {
      all[i] = GridSize(c, function.groups(i), site.what);
    }
    return all;
  };
  const Override at(c.position, c.Locate(function.position()));
  LaunchGrid(
      c, site, Op::kWorkgroup, threads, sizes, [](Regs all) { return all; },
      [&](Exit& exit) {
        const Override returns(c.frame->exit, &exit);
        LowerBlock(c, function.body());
      });
}

void Rehearse(Context& c, absl::FunctionRef<void()> body) {
  Launch launch;
  c.open_threads = true;
  const auto groups = [&] { return Regs(3, c.b().Parameter({DType::kIndex})); };
  WriteKernel(c, launch, Op::kWorkgroup, groups, [&](Exit&) { body(); });
}

}  // namespace kiln::check
