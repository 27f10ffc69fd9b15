#include "compiler/plan/join.h"

#include <algorithm>
#include <map>
#include <optional>
#include <string>
#include <string_view>
#include <utility>

#include "absl/strings/str_cat.h"
#include "compiler/analysis/access.h"
#include "compiler/passes/rewriter.h"

namespace kiln::plan {

using ir::Instruction;
using ir::Op;
using ir::Value;

namespace {

// It fits a metric's label whole.
constexpr size_t kMostNameBytes = 96;

// Each name once, in order. Work that the program did not spell out adds none.
void NameAfterLoops(const Group& group, ir::Kernel& kernel) {
  const ir::Kernel& first = *group.stages()[0].loop->kernel;
  kernel.name = first.name;
  kernel.position = first.position;
  kernel.implicit = true;
  absl::flat_hash_set<std::string_view> named;
  for (const Group::Stage& stage : group.stages()) {
    const ir::Kernel& part = *stage.loop->kernel;
    if (part.implicit || !named.insert(part.name).second) continue;
    if (std::exchange(kernel.implicit, false)) {
      kernel.name = part.name;
      kernel.position = part.position;
    } else if (kernel.name.size() + 1 + part.name.size() <= kMostNameBytes) {
      absl::StrAppend(&kernel.name, "+", part.name);
    } else {
      kernel.name += "+...";
      return;
    }
  }
}

class Joiner {
 public:
  Joiner(const Group& group, Survey& survey)
      : group_(group), survey_(survey), builder_(joined_.kernel), globals_(group.arrays().size()) {}

  Joined Run() && {
    ir::Kernel& kernel = joined_.kernel;
    NameAfterLoops(group_, kernel);
    builder_.set_position(kernel.position);
    std::vector<Source> sources;
    sources.reserve(group_.stages().size());
    for (const Group::Stage& stage : group_.stages()) {
      source_ = &sources.emplace_back(stage, analysis::Accesses(*stage.loop->kernel));
      WritePrologue();
    }
    std::vector<Value> arguments = {builder_.NewValue(ir::kLabel)};
    for (size_t i = 0; i < ranges_.size(); i += 2) {
      arguments.push_back(builder_.NewValue({ir::DType::kIndex}));
    }
    counters_.assign(arguments.begin() + 1, arguments.end());
    std::vector<ir::Block> body;
    body.push_back(builder_.Nest(arguments, [&] {
      for (Source& source : sources) {
        source_ = &source;
        WriteTrip();
      }
      for (auto& [key, element] : elements_) {
        if (!element.changed || element.place.empty()) continue;
        element.place.push_back(builder_.Get(element.cell));
        builder_.Do(Op::kStore, element.place);
      }
    }));
    builder_.Do(Op::kParallel, ranges_, 0, std::move(body));
    builder_.Finish();
    analysis::MarkScattered(kernel);
    joined_.operands.insert(joined_.operands.end(), views_.begin(), views_.end());
    return std::move(joined_);
  }

 private:
  struct Source {
    const Group::Stage& stage;
    analysis::Accesses accesses;
    // The new value for each of its kernel's.
    std::vector<Value> map;
    uint64_t first_site = 0;
  };
  // An element of the iteration's own that a variable holds.
  struct Element {
    Value cell = 0;
    // The array, guard and subscripts; empty if the array is in registers.
    std::vector<Value> place;
    bool changed = false;
  };
  // An array of the group, and the constant part of each subscript.
  using Key = std::pair<size_t, std::vector<int64_t>>;

  const ir::Kernel& Kernel() const { return *source_->stage.loop->kernel; }

  std::vector<Value> Mapped(std::span<const Value> old) const {
    std::vector<Value> values;
    for (const Value value : old) values.push_back(source_->map[value]);
    return values;
  }

  // The kernel's value for one of the plan's.
  Value Import(Value value) {
    const Number number = survey_[value];
    const ir::Builder& numbering = survey_.numbering();
    if (const auto constant = numbering.AsConstant(number)) return builder_.Constant(*constant);
    const auto [found, added] = parameters_.try_emplace(number);
    if (added) {
      found->second = builder_.Parameter(numbering.type(number));
      joined_.operands.push_back(value);
    }
    return found->second;
  }

  // Whether the stage's array has its first subscript taken apart in the group.
  bool IsUnflattened(size_t array) const {
    return group_.arrays()[source_->stage.arrays[array]].parameter.axes !=
           Kernel().arrays[array].axes;
  }

  void Declare(const Instruction& global) {
    const size_t index = source_->stage.arrays[global.immediate];
    const Group::Array& array = group_.arrays()[index];
    std::vector<Value> extents = Mapped(global.operands);
    if (IsUnflattened(global.immediate)) {
      std::vector<Value> leading;
      ranges_.clear();
      for (const Value extent : ShapeOf(array.view).first(group_.ranges().size() / 2)) {
        leading.push_back(Import(extent));
        ranges_.insert(ranges_.end(), {builder_.Index(0), leading.back()});
      }
      extents.insert(extents.erase(extents.begin()), leading.begin(), leading.end());
    }
    if (array.in_registers) return;
    if (!globals_[index]) {
      globals_[index] = builder_.Emit(Op::kGlobal, Kernel().types[global.results[0]],
                                      std::move(extents), joined_.kernel.arrays.size());
      joined_.kernel.arrays.push_back(array.parameter);
      views_.insert(views_.end(), array.view.begin(), array.view.end());
    }
    source_->map[global.results[0]] = *globals_[index];
  }

  void WritePrologue() {
    const ir::Kernel& kernel = Kernel();
    std::vector<ir::Site>& sites = joined_.kernel.sites;
    source_->first_site = sites.size();
    sites.insert(sites.end(), kernel.sites.begin(), kernel.sites.end());
    source_->map.resize(kernel.types.size());
    for (size_t i = 0; i < kernel.body.arguments.size(); ++i) {
      source_->map[kernel.body.arguments[i]] = Import(source_->stage.loop->launch->operands[i]);
    }
    for (const Instruction& instruction : kernel.body.instructions) {
      if (instruction.op == Op::kGlobal) {
        Declare(instruction);
      } else if (instruction.op != Op::kParallel) {
        Write(instruction, false);
      } else if (ranges_.empty()) {
        ranges_ = Mapped(instruction.operands);
      }
    }
  }

  void WriteTrip() {
    const ir::Block& body = analysis::Grid(Kernel()).blocks[0];
    if (source_->stage.flat) {
      codegen::Expr position(builder_, builder_.Index(0));
      for (size_t i = 0; i < counters_.size(); ++i) {
        position = position * codegen::Expr(builder_, ranges_[2 * i + 1]) +
                   codegen::Expr(builder_, counters_[i]);
      }
      source_->map[body.arguments[1]] = position;
    } else {
      for (size_t i = 0; i < counters_.size(); ++i) {
        source_->map[body.arguments[1 + i]] = counters_[i];
      }
    }
    ir::Walk(body, [&](const Instruction& instruction) {
      const std::optional<Key> key = KeyOf(instruction);
      if (!key || !group_.arrays()[key->first].in_registers || elements_.contains(*key)) return;
      const ir::DType dtype = group_.arrays()[key->first].parameter.dtype;
      elements_[*key].cell = builder_.Variable(builder_.Int(dtype, 0));
    });
    if (std::ranges::none_of(body.instructions, analysis::MayLeave)) {
      WriteBlock(body, true);
      return;
    }
    codegen::Scope(builder_, [&](Value label) {
      source_->map[body.arguments[0]] = label;
      WriteBlock(body, false);
    });
  }

  // The position among its kernel's arrays of the one that the instruction accesses.
  std::optional<size_t> ArrayOf(const Instruction& instruction) const {
    if (!analysis::IsAccess(instruction.op)) return std::nullopt;
    const Instruction* global =
        source_->accesses.values().ResultOf(Op::kGlobal, instruction.operands[0]);
    return global != nullptr ? std::optional(global->immediate) : std::nullopt;
  }

  // For an access to an element that is worth a variable.
  std::optional<Key> KeyOf(const Instruction& instruction) const {
    const std::optional<size_t> position = ArrayOf(instruction);
    if (!position) return std::nullopt;
    const size_t index = source_->stage.arrays[*position];
    const Group::Array& array = group_.arrays()[index];
    if (!array.few || (!array.in_registers && array.first == array.last)) return std::nullopt;
    Key key = {index, std::vector<int64_t>(array.parameter.axes.size() -
                                           Kernel().arrays[*position].axes.size())};
    for (const Value subscript : analysis::Subscripts(instruction, source_->accesses.values())) {
      key.second.push_back(source_->accesses.forms()[subscript].constant);
    }
    return key;
  }

  // Gives false if the access must go to memory. A variable can start only where every iteration
  // passes, which is what `always` says. Guards need no heed: a false one has failed the run.
  bool Forward(const Instruction& access, const std::vector<Value>& operands, bool always) {
    const std::optional<Key> key = KeyOf(access);
    if (!key || (!always && !elements_.contains(*key))) return false;
    const auto [found, added] = elements_.try_emplace(*key);
    Element& element = found->second;
    if (added) {
      element.place.assign(operands.begin(), operands.begin() + 2 + key->second.size());
      element.cell = builder_.Variable(
          access.op == Op::kStore
              ? operands.back()
              : builder_.Emit(Op::kLoad, {builder_.dtype(operands[0])}, element.place));
    }
    if (access.op == Op::kLoad) {
      source_->map[access.results[0]] = builder_.Get(element.cell);
      return true;
    }
    element.changed = true;
    codegen::Expr value(builder_, operands.back());
    if (access.op == Op::kUpdate) {
      value = codegen::Expr(builder_, builder_.Get(element.cell))
                  .Apply(static_cast<Op>(access.immediate), value);
    }
    // Its bits pass on, so that a product is rounded before the next loop adds to it.
    if (ir::IsFloat(value.dtype())) value = codegen::ToBits(value).BitsAs(value.dtype());
    builder_.Set(element.cell, value);
    return true;
  }

  void WriteBlock(const ir::Block& block, bool always) {
    for (const Instruction& instruction : block.instructions) Write(instruction, always);
  }

  void Write(const Instruction& instruction, bool always) {
    builder_.set_position(instruction.position);
    Op op = instruction.op;
    std::vector<Value> operands = Mapped(instruction.operands);
    if (const auto array = ArrayOf(instruction); array && IsUnflattened(*array)) {
      operands.insert(operands.erase(operands.begin() + 2), counters_.begin(), counters_.end());
    }
    if (Forward(instruction, operands, always)) return;

    const Instruction& grid = Kernel().body.instructions.back();
    const std::vector<Value>& counters = grid.blocks[0].arguments;
    uint64_t immediate = instruction.immediate;
    if (op == Op::kCheck && source_->stage.flat &&
        instruction.operands == std::vector{counters[1], grid.operands[1]}) {
      // No pass could prove this of a product of counters and extents.
      source_->map[instruction.results[0]] = builder_.Bool(true);
      return;
    }
    if (op == Op::kCheck || op == Op::kAssert || op == Op::kPrint) immediate += source_->first_site;
    if (op == Op::kTable) immediate = builder_.AddTable(Kernel().tables[immediate]);
    if (op == Op::kContinue && instruction.operands[0] == counters[0]) op = Op::kBreak;
    if (!instruction.results.empty()) {
      const Value result = instruction.results[0];
      source_->map[result] =
          builder_.Emit(op, Kernel().types[result], std::move(operands), immediate);
      return;
    }
    std::vector<ir::Block> blocks;
    for (const ir::Block& block : instruction.blocks) {
      for (const Value argument : block.arguments) {
        source_->map[argument] = builder_.NewValue(Kernel().types[argument]);
      }
      blocks.push_back(builder_.Nest(Mapped(block.arguments), [&] { WriteBlock(block, false); }));
    }
    builder_.Do(op, std::move(operands), immediate, std::move(blocks));
  }

  const Group& group_;
  Survey& survey_;
  Joined joined_;
  ir::Builder builder_;
  Source* source_ = nullptr;
  absl::flat_hash_map<Number, Value> parameters_;
  std::vector<std::optional<Value>> globals_;
  std::vector<Value> views_;
  std::vector<Value> ranges_;
  std::vector<Value> counters_;
  std::map<Key, Element> elements_;
};

}  // namespace

Joined Join(const Group& group, Survey& survey) { return Joiner(group, survey).Run(); }

}  // namespace kiln::plan
