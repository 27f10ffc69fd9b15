#include "client/src/dsl/lower.h"

#include <algorithm>
#include <ranges>
#include <utility>

#include "client/src/dsl/spelling.h"
#include "client/src/dsl/writer.h"

namespace kiln::dsl::internal {
namespace {

// A longer expression gets a name, which keeps lines readable and trees shallow.
constexpr uint32_t kMaxInlineSize = 24;

using FunctionNames = absl::flat_hash_map<const Trace*, std::string>;
using Declaration = v1::Statement::Declare;
using Literals = Speller::Literals;

class FunctionLowering {
 public:
  FunctionLowering(const Trace& trace, const FunctionNames& functions, ModuleWriter& out)
      : trace_(trace),
        functions_(functions),
        out_(out),
        speller_(trace, out),
        usage_(trace.steps().size()) {}

  v1::Function Run() && {
    v1::Function function;
    function.set_kind(trace_.graph ? v1::Function::KIND_GRAPH : v1::Function::KIND_KERNEL);
    function.set_name(functions_.at(&trace_));
    *function.mutable_position() = out_.Locate(trace_.where);
    WriteSignature(function);
    CountUses(Trace::kBody);
    *function.mutable_body() = BlockOf(Trace::kBody);
    return function;
  }

 private:
  struct Usage {
    uint32_t count = 0;
    // That of a step that uses it.
    uint32_t epoch = 0;
    // Of its expression, in which a name counts as 1.
    uint32_t size = 1;
  };

  // No value has a name yet, so each size is spelled out in full.
  void WriteSignature(v1::Function& function) {
    for (const TracedParameter& parameter : trace_.parameters) {
      function.add_parameters()->set_name(
          speller_.GiveName(parameter.step, trace_[parameter.step].text));
    }
    for (const TracedParameter& parameter : trace_.parameters) {
      for (const Id dimension : parameter.dimensions) {
        if (trace_.Resolve(dimension) == dimension) speller_.GiveName(dimension, "n");
      }
    }
    auto wire = function.mutable_parameters()->begin();
    for (const TracedParameter& parameter : trace_.parameters) {
      wire->set_access(static_cast<v1::Access>(parameter.formal.access));
      wire->set_uninit(parameter.uninit);
      *wire->mutable_position() = out_.Locate(trace_.where);
      *wire->mutable_type() = TypeOf({parameter.formal.dtype}, parameter.formal.rank.has_value(),
                                     parameter.dimensions, trace_.where);
      ++wire;
    }
    for (const Id size : trace_.groups) function.add_groups(Bare(size, trace_.where));
    for (const Id size : trace_.threads) function.add_threads(Bare(size, trace_.where));
  }

  uint32_t Bare(Id id, Where user) { return speller_.Refer(id, user, Literals::kBare); }

  v1::Type TypeOf(const Type& element, bool array, std::span<const Id> extents, Where where) {
    v1::Type type;
    type.set_element(out_.NameOf(element, where));
    *type.mutable_position() = out_.Locate(where);
    if (!array) return type;
    v1::Shape& shape = *type.mutable_shape();
    for (const Id extent : extents) shape.add_dimensions()->set_extent(Bare(extent, where));
    return type;
  }

  bool IsLive(Id id) const {
    const Step& step = trace_[id];
    return step.IsStatement() || step.kind == Kind::kYield || step.acts || usage_[id].count > 0;
  }

  // Backwards, so that what only dead steps use is dead too.
  void CountUses(Id block) {
    for (const Id id : std::views::reverse(trace_.block(block))) {
      if (!IsLive(id)) continue;
      const Step& step = trace_[id];
      for (const Id operand : step.operands) {
        ++usage_[operand].count;
        usage_[operand].epoch = step.epoch;
      }
      for (const Id inner : step.blocks) CountUses(inner);
    }
  }

  v1::Block BlockOf(Id block) {
    v1::Block result;
    for (const Id id : trace_.block(block)) {
      if (!IsLive(id)) continue;
      const Step& step = trace_[id];
      if (step.IsStatement()) {
        Put(StatementOf(id), step, result);
      } else if (step.kind == Kind::kLogical) {
        PlaceLogical(id, result);
      } else {
        PlaceValue(id, result);
      }
    }
    return result;
  }

  void Put(v1::Statement statement, const Step& step, v1::Block& block) {
    statement.set_trusted(step.trusted);
    block.add_statements(out_.Add(std::move(statement), step.where));
  }

  v1::Statement Naming(Declaration::Kind kind, Id id, uint32_t value) {
    v1::Statement statement;
    statement.mutable_declare()->set_kind(kind);
    statement.mutable_declare()->set_value(value);
    statement.mutable_declare()->set_name(speller_.GiveName(id, "v"));
    usage_[id].size = 1;
    return statement;
  }

  void PlaceValue(Id id, v1::Block& block) {
    const Step& step = trace_[id];
    Usage& usage = usage_[id];
    for (const Id operand : step.operands) usage.size += usage_[operand].size;
    if (!step.IsValue()) return;
    if (usage.count > 1 || usage.epoch != step.epoch || usage.size > kMaxInlineSize ||
        step.kind == Kind::kCollective) {
      Put(Naming(Declaration::KIND_LET, id, speller_.Expand(id)), step, block);
    }
  }

  // A right side that needs statements becomes `var v = left; if v { ...; v = right; }`.
  void PlaceLogical(Id id, v1::Block& block) {
    const Step& step = trace_[id];
    const Id right = YieldOf(trace_, step.blocks[0]);
    v1::Block rest = BlockOf(step.blocks[0]);
    if (rest.statements().empty()) {
      usage_[id].size += usage_[right].size;
      if (usage_[id].count > 0) PlaceValue(id, block);
      return;
    }
    Put(Naming(Declaration::KIND_VAR, id, Bare(step.operands[0], step.where)), step, block);
    v1::Statement store;
    store.mutable_assign()->set_target(Bare(id, step.where));
    store.mutable_assign()->set_value(Bare(right, step.where));
    Put(std::move(store), step, rest);
    Put(Guard(id, step.text == "&&", std::move(rest), step.where), step, block);
  }

  // Runs `body` if the condition is `wanted`.
  v1::Statement Guard(Id condition, bool wanted, v1::Block body, Where where) {
    v1::Statement statement;
    v1::Statement::If::Branch& branch = *statement.mutable_if_else()->add_branches();
    const uint32_t test = Bare(condition, where);
    branch.set_condition(wanted ? test : out_.Prefix(v1::OPERATOR_NOT, test, where));
    *branch.mutable_body() = std::move(body);
    return statement;
  }

  v1::Statement IfOf(const Step& step) {
    v1::Statement statement = Guard(step.operands[0], true, BlockOf(step.blocks[0]), step.where);
    if (step.blocks.size() == 1) return statement;
    v1::Block otherwise = BlockOf(step.blocks[1]);
    auto& written = *out_.module().mutable_statements();
    if (otherwise.statements_size() == 1 && written.rbegin()->has_if_else() &&
        written.rbegin()->trusted() == step.trusted) {
      // Appends its branches, and takes its `else`.
      statement.mutable_if_else()->MergeFrom(written.rbegin()->if_else());
      written.RemoveLast();
    } else {
      *statement.mutable_if_else()->mutable_otherwise() = std::move(otherwise);
    }
    return statement;
  }

  // A test that needs statements becomes `while true { ...; if !test { break; } ... }`.
  v1::Statement::While WhileOf(const Step& step) {
    v1::Statement::While loop;
    v1::Block& body = *loop.mutable_body() = BlockOf(step.blocks[0]);
    const Id test = YieldOf(trace_, step.blocks[0]);
    if (body.statements().empty()) {
      loop.set_condition(Bare(test, step.where));
    } else {
      loop.set_condition(out_.Number(true, step.where));
      v1::Statement jump;
      jump.mutable_break_loop();
      v1::Block leave;
      Put(std::move(jump), step, leave);
      Put(Guard(test, false, std::move(leave), step.where), step, body);
    }
    body.MergeFrom(BlockOf(step.blocks[1]));
    return loop;
  }

  v1::Counter CounterOf(const Step& loop, size_t position) {
    v1::Counter counter;
    const Id id = loop.extras[position];
    *counter.mutable_range() = speller_.RangeOf(loop.operands[position]);
    counter.set_name(speller_.GiveName(id, "i"));
    *counter.mutable_position() = out_.Locate(trace_[id].where);
    return counter;
  }

  Declaration DeclarationOf(Id id) {
    using Form = Step::Form;
    const Step& step = trace_[id];
    Declaration declaration;
    declaration.set_kind(step.form == Form::kSharedArray ? Declaration::KIND_SHARED
                         : step.form == Form::kTable     ? Declaration::KIND_LET
                                                         : Declaration::KIND_VAR);
    const bool array = step.form != Form::kPlain;
    std::span<const Id> extents = step.operands;
    if (!array || step.form == Form::kTable) {
      declaration.set_value(Bare(extents.back(), step.where));
      extents = extents.first(extents.size() - 1);
    }
    *declaration.mutable_type() = TypeOf(step.type, array, extents, step.where);
    declaration.set_name(speller_.GiveName(id, !step.text.empty() ? step.text.c_str()
                                               : array            ? "array"
                                                                  : "cell"));
    return declaration;
  }

  v1::Statement StatementOf(Id id) {
    const Step& step = trace_[id];
    v1::Statement statement;
    switch (step.kind) {
      case Kind::kEffect:
        if (usage_[id].count > 0) return Naming(Declaration::KIND_LET, id, speller_.Expand(id));
        statement.set_call(speller_.Expand(id));
        break;
      case Kind::kLaunch:
        statement.set_call(
            speller_.CallOf(step, step.callee ? functions_.at(step.callee.get()) : step.text));
        break;
      case Kind::kDeclare:
        *statement.mutable_declare() = DeclarationOf(id);
        break;
      case Kind::kAssign:
        statement.mutable_assign()->set_op(OperatorOf(step.text));
        statement.mutable_assign()->set_target(Bare(step.operands[0], step.where));
        statement.mutable_assign()->set_value(Bare(step.operands[1], step.where));
        break;
      case Kind::kIf:
        return IfOf(step);
      case Kind::kFor:
        *statement.mutable_for_loop()->mutable_counter() = CounterOf(step, 0);
        *statement.mutable_for_loop()->mutable_body() = BlockOf(step.blocks[0]);
        break;
      case Kind::kParallel:
        for (size_t i = 0; i < step.operands.size(); ++i) {
          *statement.mutable_parallel()->add_counters() = CounterOf(step, i);
        }
        *statement.mutable_parallel()->mutable_body() = BlockOf(step.blocks[0]);
        break;
      case Kind::kWhile:
        *statement.mutable_while_loop() = WhileOf(step);
        break;
      case Kind::kBreak:
        statement.mutable_break_loop();
        break;
      case Kind::kContinue:
        statement.mutable_continue_loop();
        break;
      case Kind::kReturn:
        statement.mutable_return_values();
        for (size_t i = 0; i < step.operands.size(); ++i) {
          v1::Argument& result = *statement.mutable_return_values()->add_values();
          result.set_name(step.names[i]);
          result.set_value(speller_.Refer(step.operands[i], step.where));
        }
        break;
      case Kind::kEmit:
        statement.mutable_emit()->set_name(step.text);
        statement.mutable_emit()->set_value(speller_.Refer(step.operands[0], step.where));
        break;
      case Kind::kAssert:
        statement.mutable_assertion()->set_condition(Bare(step.operands[0], step.where));
        statement.mutable_assertion()->set_message(trace_[step.operands[1]].text);
        break;
      default:
        for (const Id value : step.operands) {
          statement.mutable_print()->add_values(Bare(value, step.where));
        }
    }
    return statement;
  }

  const Trace& trace_;
  const FunctionNames& functions_;
  ModuleWriter& out_;
  Speller speller_;
  std::vector<Usage> usage_;
};

// Lists each trace once, after those that it calls. A function would hide a built-in of its name,
// so `names` loses those that are called.
void Gather(const Trace& trace, std::vector<const Trace*>& traces, NamePool& names) {
  if (std::ranges::find(traces, &trace) != traces.end()) return;
  for (const Step& step : trace.steps()) {
    if (step.callee) Gather(*step.callee, traces, names);
    if (step.IsValue() || step.kind == Kind::kEffect) names.Reserve(step.text);
  }
  traces.push_back(&trace);
}

}  // namespace

v1::Module Lower(const Trace& entry) {
  std::vector<const Trace*> traces;
  NamePool pool;
  Gather(entry, traces, pool);
  FunctionNames names = {{&entry, pool.Take(entry.name)}};
  for (const Trace* trace : traces) {
    if (trace != &entry) names[trace] = pool.Take(trace->name);
  }
  ModuleWriter out(entry.where);
  for (const Trace* trace : traces) {
    v1::Function function = FunctionLowering(*trace, names, out).Run();
    *out.module().add_functions() = std::move(function);
  }
  return std::move(out.module());
}

}  // namespace kiln::dsl::internal
