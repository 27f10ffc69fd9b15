// The builder's parameters, their shapes, and the grid.

#include <algorithm>

#include "absl/strings/str_cat.h"
#include "client/src/dsl/trace.h"

namespace kiln::dsl::internal {
namespace {

bool Mentions(const Trace& trace, Id expression, Id dimension) {
  expression = trace.Resolve(expression);
  return expression == dimension ||
         std::ranges::any_of(trace[expression].operands,
                             [&](Id operand) { return Mentions(trace, operand, dimension); });
}

// The signature holds for the whole run, so no branch or loop can add to it.
Trace& TraceAtTop(std::string_view what, Where where) {
  Trace& trace = Trace::Current(where);
  if (trace.Here().block != Trace::kBody) {
    Refuse(where, absl::StrCat(what, " is part of the signature; move it out of this block"));
  }
  return trace;
}

TracedParameter& ParameterOf(std::string_view what, const Term& array) {
  Trace& trace = TraceAtTop(what, array.where);
  TracedParameter* parameter = trace.FindParameter(trace.Use(array));
  if (parameter == nullptr) {
    Refuse(array.where, absl::StrCat(what, " is for parameters; Assert can check any other array"));
  }
  return *parameter;
}

Id SizeInSignature(const Trace& trace, const Term& size) {
  const Id id = trace.Use(size);
  if (trace[id].weight >= Trace::kMaxWeight) {
    Refuse(size.where, "this size takes too many operations for a signature; pass it as an Index");
  }
  return id;
}

}  // namespace

std::vector<Node> DeclareParameters(std::span<const std::string_view> names,
                                    std::span<const Formal> formals, Where where) {
  if (!names.empty() && names.size() != formals.size()) {
    Refuse(where, absl::StrCat("the lambda has ", formals.size(),
                               " parameters, but the list names ", names.size()));
  }
  Trace& trace = Trace::Current(where);
  std::vector<Node> nodes;
  for (size_t i = 0; i < formals.size(); ++i) {
    const std::string name = names.empty() ? absl::StrCat("arg", i + 1) : std::string(names[i]);
    RequireIdentifier(name, where);
    TracedParameter parameter = {.formal = formals[i]};
    parameter.step =
        trace.Add({.kind = Kind::kParameter, .where = where, .text = name, .fixed = true});
    for (size_t axis = 0; axis < formals[i].rank.value_or(0); ++axis) {
      parameter.dimensions.push_back(
          trace.Add({.kind = Kind::kDimension, .where = where, .fixed = true}));
    }
    nodes.push_back(trace.NodeOf(parameter.step));
    trace.parameters.push_back(std::move(parameter));
  }
  return nodes;
}

Node ExtentOf(Term array, int axis) {
  Trace& trace = Trace::Current(array.where);
  const TracedParameter* parameter = trace.FindParameter(trace.Use(array));
  if (parameter == nullptr) {
    return Call("shape", {}, {array, Count(int64_t{axis}, array.where)}, array.where);
  }
  if (axis < 0 || axis >= std::ssize(parameter->dimensions)) {
    Refuse(array.where,
           absl::StrCat("an array of rank ", parameter->dimensions.size(), " has no axis ", axis));
  }
  return trace.NodeOf(parameter->dimensions[axis]);
}

Node LengthOf(Term array) {
  Trace& trace = Trace::Current(array.where);
  const TracedParameter* parameter = trace.FindParameter(trace.Use(array));
  if (parameter == nullptr || parameter->dimensions.empty()) {
    return Call("len", {}, {array}, array.where);
  }
  Node product = ExtentOf(array, 0);
  for (int axis = 1; axis < std::ssize(parameter->dimensions); ++axis) {
    product = Binary("*", {product, array.where}, {ExtentOf(array, axis), array.where});
  }
  return product;
}

void StateShape(Term array, std::span<const Term> extents) {
  TracedParameter& parameter = ParameterOf("HasShape", array);
  Trace& trace = Trace::Current(array.where);
  if (std::exchange(parameter.shaped, true)) {
    Refuse(array.where, "this array's shape is stated already; Assert can check more");
  }
  for (size_t axis = 0; axis < extents.size(); ++axis) {
    const Id dimension = parameter.dimensions[axis];
    const Id extent = SizeInSignature(trace, extents[axis]);
    if (extent == 0 || trace.Resolve(extent) == dimension) continue;
    if (!trace[extent].fixed) {
      Refuse(array.where,
             "a parameter's shape can depend only on numbers, scalar parameters and the extents "
             "of parameters");
    }
    if (Mentions(trace, extent, dimension)) Refuse(array.where, "this extent depends on itself");
    trace[dimension].extras = {extent};
  }
}

void DefaultShapes(Trace& trace) {
  for (const TracedParameter& output : trace.parameters) {
    if (output.formal.access != Parameter::Access::kOut || output.shaped) continue;
    const auto model = std::ranges::find_if(trace.parameters, [&](const TracedParameter& other) {
      return other.formal.access != Parameter::Access::kOut &&
             other.formal.rank == output.formal.rank;
    });
    if (model == trace.parameters.end()) continue;
    for (size_t axis = 0; axis < output.dimensions.size(); ++axis) {
      // The input may have been stated in terms of the output.
      if (Mentions(trace, model->dimensions[axis], output.dimensions[axis])) continue;
      trace[output.dimensions[axis]].extras = {model->dimensions[axis]};
    }
  }
}

void StateUninit(Term array) { ParameterOf("Uninit", array).uninit = true; }

void StateGrid(std::span<const Term> groups, std::span<const Term> threads, Where where) {
  Trace& trace = TraceAtTop("Grid", where);
  if (trace.graph) Refuse(where, "a graph has no grid; call a kiln::Kernel that has one");
  if (!trace.groups.empty()) Refuse(where, "this kernel has a grid already");
  if (trace.Here().epoch != 0) {
    Refuse(where, "Grid must come before every statement and declaration of its kernel");
  }
  for (const Term& size : groups) trace.groups.push_back(SizeInSignature(trace, size));
  for (const Term& size : threads) trace.threads.push_back(SizeInSignature(trace, size));
}

}  // namespace kiln::dsl::internal
