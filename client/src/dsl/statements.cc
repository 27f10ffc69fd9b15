// The builder's declarations and statements.

#include <utility>

#include "absl/cleanup/cleanup.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/strip.h"
#include "client/src/dsl/trace.h"
#include "compiler/lang/syntax.h"
#include "compiler/lang/text.h"

namespace kiln::dsl::internal {
namespace {

// An assignment must not share its target with a load of it, which may get a name.
Term PlaceOf(const Term& target) {
  Trace& trace = Trace::Current(target.where);
  const Step& load = trace[trace.Use(target)];
  if (load.kind != Kind::kIndex) return target;
  const Id place = trace.Add(
      {.kind = Kind::kPlace, .where = load.where, .operands = load.operands, .form = load.form});
  return {trace.NodeOf(place), target.where};
}

// A name that others know something by, so that it cannot be changed to fit.
std::string ExactName(std::string_view name, Where where) {
  RequireIdentifier(name, where);
  if (lang::IsReserved(name)) {
    Refuse(where, absl::StrCat(lang::Quote(name), " is a reserved word; use another name"));
  }
  return std::string(name);
}

void RequireGraph(std::string_view what, Where where) {
  const Trace& trace = Trace::Current(where);
  if (trace.graph) return;
  Refuse(where, absl::StrCat(what, " in a graph; make ", trace.name, " a kiln::Graph"));
}

Term GenericTerm(const Generic& generic, Where where) {
  return std::visit(
      [&]<typename T>(T value) {
        if constexpr (std::same_as<T, Dtype>) {
          return TypeName({value}, where);
        } else {
          Trace& trace = Trace::Current(where);
          const Id id = trace.Add({.kind = Kind::kCount, .where = where, .number = value});
          return Term{trace.NodeOf(id), where};
        }
      },
      generic);
}

}  // namespace

Node DeclareVariable(Type type, Term initial) {
  return Append({.kind = Kind::kDeclare, .where = initial.where, .type = type}, {initial});
}

Node DeclareArray(Storage storage, Dtype dtype, Terms extents, Where where) {
  const auto form = storage == Storage::kShared ? Step::Form::kSharedArray : Step::Form::kArray;
  return Append({.kind = Kind::kDeclare, .where = where, .form = form, .type = {dtype}}, extents);
}

Node DeclareTable(Dtype dtype, std::span<const Scalar> values, Where where) {
  if (values.empty()) Refuse(where, "a table needs at least one element");
  Trace& trace = Trace::Current(where);
  Step list = {.kind = Kind::kList, .where = where};
  for (const Scalar& value : values)
    list.operands.push_back(trace.Use(Constant(dtype, value, where)));
  const Term elements = {trace.NodeOf(trace.Add(std::move(list))), where};
  return Append(
      {.kind = Kind::kDeclare, .where = where, .form = Step::Form::kTable, .type = {dtype}},
      {Count(uint64_t{values.size()}, where), elements});
}

void Rename(Term array, std::string_view name) {
  RequireIdentifier(name, array.where);
  Trace& trace = Trace::Current(array.where);
  trace[trace.Use(array)].text = name;
}

void Assign(Term place, std::string_view op, Term value) {
  Append({.kind = Kind::kAssign, .where = place.where, .text = std::string(op)},
         {PlaceOf(place), value});
}

Node Atomic(std::string_view name, Term place, Terms operands) {
  Trace& trace = Trace::Current(place.where);
  Ids ids = trace.Use(operands);
  ids.insert(ids.begin(), trace.Use(PlaceOf(place)));
  return trace.NodeOf(trace.Add({.kind = Kind::kEffect,
                                 .where = place.where,
                                 .text = std::string(name),
                                 .operands = std::move(ids)}));
}

void Effect(std::string_view name, Terms operands, Where where) {
  Append({.kind = Kind::kEffect, .where = where, .text = std::string(name)}, operands);
}

Branches Branch(Term condition, Body body) {
  Trace& trace = Trace::Current(condition.where);
  const Id test = trace.Use(condition);
  const uint32_t epoch = trace.Here().epoch;
  const Id then = trace.Enclose(condition.where, [&] { body(); });
  const Id branch = trace.Add(
      {.kind = Kind::kIf, .where = condition.where, .operands = {test}, .blocks = {then}}, epoch);
  return {trace.NodeOf(branch), trace.Here()};
}

Branches BranchAgain(Branches branches, Term condition, Body body) {
  const Where where = condition.where;
  Trace& trace = Trace::Current(where);
  const bool last = condition.node.number == 0;
  if (branches.last.trace != trace.NodeOf(0).trace ||
      trace[branches.last.number].blocks.size() != 1 ||
      (last && trace.Here().steps != branches.end.steps)) {
    Refuse(where, "Else and ElseIf must follow their If at once");
  }
  Node next;
  const Id otherwise = trace.Nest(branches.end, where, [&] {
    if (last) {
      body();
    } else {
      next = Branch(condition, body).last;
    }
  });
  trace.NextEpoch();
  trace[branches.last.number].blocks.push_back(otherwise);
  return {next, trace.Here()};
}

void CountedLoop(bool parallel, std::span<const Term> ranges, Body body) {
  const Where where = ranges.front().where;
  Trace& trace = Trace::Current(where);
  Step loop = {.kind = parallel ? Kind::kParallel : Kind::kFor,
               .where = where,
               .operands = trace.Use(ranges)};
  for (const Id range : loop.operands) {
    if (trace[range].operands[0] == 0) Refuse(where, "a loop's range needs a start and an end");
  }
  const uint32_t epoch = trace.Here().epoch;
  loop.blocks = {trace.Enclose(where, [&] {
    std::vector<Node> counters;
    for (const Term& range : ranges) {
      loop.extras.push_back(trace.Add({.kind = Kind::kCounter, .where = range.where}));
      counters.push_back(trace.NodeOf(loop.extras.back()));
    }
    body(counters.data());
  })};
  trace.Add(std::move(loop), epoch);
}

void ConditionalLoop(Body test, Body body, Where where) {
  Trace& trace = Trace::Current(where);
  const Id first = trace.Enclose(where, [&] { test(); });
  const Id second = trace.Enclose(where, [&] { body(); });
  trace.Add({.kind = Kind::kWhile, .where = where, .blocks = {first, second}});
}

void Jump(bool leaves_loop, Where where) {
  Append({.kind = leaves_loop ? Kind::kBreak : Kind::kContinue, .where = where});
}

void Trust(Body body, Where where) {
  Trace& trace = Trace::Current(where);
  trace.NextEpoch();
  const absl::Cleanup restore = [&trace, before = std::exchange(trace.trusting, true)] {
    trace.trusting = before;
    trace.NextEpoch();
  };
  body();
}

void Assertion(Term condition, std::string_view message) {
  Append({.kind = Kind::kAssert, .where = condition.where},
         {condition, Text(message, condition.where)});
}

void PrintLine(Terms values) {
  Append({.kind = Kind::kPrint, .where = values.begin()->where}, values);
}

void Leave(std::span<const Named> results, Where where) {
  if (!results.empty()) RequireGraph("named results belong", where);
  Trace& trace = Trace::Current(where);
  Step step = {.kind = Kind::kReturn, .where = where};
  for (const Named& result : results) {
    step.names.push_back(ExactName(result.name, result.value.where));
    step.operands.push_back(trace.Use(result.value));
  }
  trace.Add(std::move(step));
}

void Send(Named snapshot) {
  const Where where = snapshot.value.where;
  RequireGraph("Emit belongs", where);
  Append({.kind = Kind::kEmit, .where = where, .text = ExactName(snapshot.name, where)},
         {snapshot.value});
}

void CallLibrary(std::string_view name, const Generics& generics, Terms operands, Where where) {
  name = absl::StripPrefix(name, lang::kLibraryPrefix);
  Trace& trace = Trace::Current(where);
  Step call = {.kind = Kind::kLaunch,
               .where = where,
               .text = absl::StrCat(lang::kLibraryPrefix, ExactName(name, where)),
               .operands = trace.Use(operands)};
  for (const auto& [generic, value] : generics) {
    call.names.push_back(ExactName(generic, where));
    call.extras.push_back(trace.Use(GenericTerm(value, where)));
  }
  trace.Add(std::move(call));
}

}  // namespace kiln::dsl::internal
