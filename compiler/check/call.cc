#include <algorithm>

#include "compiler/check/limits.h"
#include "compiler/check/lower.h"
#include "compiler/lang/printer.h"

namespace kiln::check {
namespace {

// Gives each argument its position among the declarations, which have names. False after an error.
template <typename Declarations>
bool Distribute(Context& c, const Unit& unit, const v1::Function& function,
                const Declarations& declarations, const Arguments& arguments, std::string_view kind,
                absl::FunctionRef<void(int, uint32_t)> take) {
  std::vector<bool> given(declarations.size());
  for (int i = 0; i < arguments.size(); ++i) {
    const std::string& name = arguments[i].name();
    const auto named =
        std::ranges::find_if(declarations, [&](auto& d) { return d.name() == name; });
    const int at = name.empty() ? i : named - declarations.begin();
    if (at >= declarations.size()) {
      c.Error(c.position, function.name(), name.empty() ? " takes " : " has no ",
              name.empty()
                  ? absl::StrCat(Count(declarations.size(), kind), ", but has ", arguments.size())
                  : absl::StrCat(kind, " called ", name),
              "; it is ", lang::PrintSignature(unit.module(), function));
      return false;
    }
    if (given[at]) {
      c.Error(c.position, declarations[at].name(), " of ", function.name(), " is given twice");
      return false;
    }
    given[at] = true;
    take(at, arguments[i].value());
  }
  return true;
}

Operand PassArgument(Context& c, const v1::Parameter& parameter, uint32_t id) {
  if (parameter.access() == v1::ACCESS_UNSPECIFIED) return Evaluate(c, id);
  Operand operand = parameter.type().has_shape() ? Evaluate(c, id) : Refer(c, id);
  const auto* array = operand.value.As<Array>();
  bool writable = true;
  if (!parameter.type().has_shape()) {
    writable = Writable(c, operand) != nullptr;
  } else if (array != nullptr) {
    writable = RequireWritable(c, *array, operand.position);
  } else if (operand.value.As<Table>()) {
    c.Error(operand.position, "a table is constant, but ", parameter.name(),
            " is written; copy it into a var");
    writable = false;
  }
  return writable ? operand : operand.With({});
}

Value CallFunction(Context& c, const Unit& unit, const v1::Function& function,
                   const v1::Expression::Call& call) {
  if (function.kind() != v1::Function::KIND_FN && !c.InPlan()) {
    return c.Error(c.position, "cannot launch ", function.name(), " from ",
                   c.frame->Is(v1::Function::KIND_FN) ? "a fn"
                   : c.launch                         ? "inside a launch"
                                                      : "here",
                   "; call it from a graph, outside any parallel loop, or make it a fn");
  }
  // What is wrong with its signature is told where it is defined.
  if (!c.Spend(function.parameters_size() + function.generics_size()) ||
      !CheckDeclaration(c, unit, function)) {
    return {};
  }
  Invocation invocation = {&unit, &function};
  invocation.generics.resize(function.generics_size());
  invocation.arguments.resize(function.parameters_size());
  const auto take_generic = [&](int at, uint32_t id) { invocation.generics[at] = Evaluate(c, id); };
  const auto take_argument = [&](int at, uint32_t id) {
    invocation.arguments[at] = PassArgument(c, function.parameters(at), id);
  };
  if (!Distribute(c, unit, function, function.generics(), call.generics(), "generic",
                  take_generic) ||
      !Distribute(c, unit, function, function.parameters(), call.arguments(), "argument",
                  take_argument)) {
    return {};
  }
  for (int i = 0; i < function.parameters_size(); ++i) {
    const v1::Parameter& parameter = function.parameters(i);
    if (invocation.arguments[i] || parameter.default_value() != 0) continue;
    return c.Error(c.position, function.name(), " needs an argument for ", parameter.name(),
                   parameter.access() == v1::ACCESS_OUT ? ", as outputs are passed too" : "",
                   "; it is ", lang::PrintSignature(unit.module(), function));
  }
  return Inline(c, invocation);
}

bool ReportBadNesting(Context& c, const v1::Function& function) {
  int depth = 0;
  for (const Frame* frame = c.frame; frame != nullptr; frame = frame->caller) {
    if (frame->function == &function) {
      c.Error(c.position, function.name(), " calls itself",
              frame == c.frame ? "" : " through " + c.frame->function->name(),
              ", and Kiln has no recursion; use a loop");
      return true;
    }
    ++depth;
  }
  if (depth < kMaxCallDepth) return false;
  c.Stop(absl::StrCat("calls nest more than ", kMaxCallDepth, " deep here; merge some functions"));
  return true;
}

Value LowerBody(Context& c, const v1::Function& function) {
  Frame& frame = *c.frame;
  if (!function.threads().empty()) {
    LowerWorkgroup(c, function);
    return Nothing{};
  }
  c.Spend(function.body().statements_size() / 16);
  const bool early = frame.unit->ReturnsEarly(function.body());
  if (function.has_result()) frame.result_type = ElementType(c, function.result());
  if (early && frame.result_type.known()) {
    for (const Reg zero : Zeros(c, frame.result_type).parts) {
      frame.result_cells.push_back(c.b().Variable(zero));
    }
  }
  bool reaches_end = false;
  bool through_cells = false;
  WithExit(c, early, [&](Exit& exit) {
    const Override returns(frame.exit, &exit);
    reaches_end = LowerBlock(c, function.body());
    through_cells = exit.used;
  });
  if (!function.has_result()) return Nothing{};
  if (reaches_end && !frame.uncertain) {
    return c.Error(c.Locate(function.position()), function.name(),
                   " can reach its end without a result; add a return there");
  }
  if (!frame.result_type.known()) return {};
  if (!through_cells && !frame.result.poison()) return frame.result;
  // With no cells either, the body loops for ever.
  Data result = Zeros(c, frame.result_type);
  for (size_t i = 0; i < frame.result_cells.size(); ++i) {
    result.parts[i] = c.b().Get(frame.result_cells[i]);
  }
  return (c.failed() || frame.uncertain) && !through_cells ? Value() : result;
}

std::string ParameterProblem(const v1::Function& function, const v1::Parameter& parameter) {
  const bool fn = function.kind() == v1::Function::KIND_FN;
  const bool array = parameter.type().has_shape();
  const std::string& name = parameter.name();
  if (fn && parameter.access() == v1::ACCESS_OUT) {
    return "only kernels and graphs have out parameters; use mut";
  }
  if (!fn && !array && parameter.access() != v1::ACCESS_UNSPECIFIED) {
    return absl::StrCat(
        "a kernel or graph cannot write to a scalar; use an array of rank 0, as in ", name,
        ": out []f32, and write ", name, "[]");
  }
  if (parameter.default_value() != 0 && (array || parameter.access() != v1::ACCESS_UNSPECIFIED)) {
    return "only a scalar that is not mut can have a default; remove it";
  }
  const auto& dimensions = parameter.type().shape().dimensions();
  if (std::ranges::count_if(dimensions, &v1::Dimension::pack) > 2 ||
      dimensions.size() > ir::kMaxRank) {
    return absl::StrCat("an array has at most ", ir::kMaxRank,
                        " dimensions, two of them packs; merge some");
  }
  return "";
}

}  // namespace

bool CheckDeclaration(Context& c, const Unit& unit, const v1::Function& function) {
  Frame frame = {.unit = &unit, .call_site = c.position, .owner = function.name()};
  const Override in_frame(c.frame, &frame);
  bool valid = true;
  const auto refuse = [&](const v1::Position& position, std::string_view message) {
    c.Error(c.Locate(position), message);
    valid = false;
  };
  if (std::max(function.parameters_size(), function.generics_size()) > kMaxParameters) {
    refuse(function.position(), absl::StrCat(function.name(), " has more than ", kMaxParameters,
                                             " parameters or generics; gather some in an array"));
    return false;
  }
  absl::flat_hash_set<std::string_view> names;
  const auto declare = [&](const auto& item) {
    if (names.insert(item.name()).second) return;
    refuse(item.position(),
           absl::StrCat(function.name(), " declares ", item.name(), " twice; rename one"));
  };
  for (const v1::Generic& generic : function.generics()) declare(generic);
  for (const v1::Parameter& parameter : function.parameters()) {
    declare(parameter);
    const std::string problem = ParameterProblem(function, parameter);
    if (!problem.empty()) refuse(parameter.position(), problem);
    // A signature tells clients a parameter's type, or the generic that is its type.
    if (function.kind() != v1::Function::KIND_FN &&
        IsDerivedType(unit.expression(parameter.type().element()).name().name())) {
      refuse(parameter.position(),
             "name this type with a generic, as in <T, A = compute_type<T>>, and use that here");
    }
  }
  if (function.result().has_shape()) {
    refuse(function.result().position(),
           "a fn cannot return an array; take it as a mut parameter, or return a vec");
  }
  return valid;
}

Value Inline(Context& c, const Invocation& call) {
  const v1::Function& function = *call.function;
  if (ReportBadNesting(c, function)) return {};
  if (call.choice == nullptr && !c.failed() && HasCandidates(call))
    return InlineCandidates(c, call);
  // All that the library does for one call goes under the name that the user wrote.
  const bool owns = call.entry || (function.kind() != v1::Function::KIND_FN && !c.InLibrary());
  const bool enters_library = !call.entry && call.unit->library() && !c.frame->unit->library();
  if (enters_library) c.plan.library_calls.emplace_back(function.name(), c.position);
  Frame frame = {.unit = call.unit,
                 .function = &function,
                 .caller = c.frame,
                 .call_site = c.position,
                 .owner = owns ? std::string_view(function.name()) : c.frame->owner};
  const Override in_frame(c.frame, &frame);
  bool bound = BindGenerics(c, call);
  if (bound || call.entry) bound = BindParameters(c, call) && bound;
  bound = bound && (call.entry || !c.session.broken.contains(&function));
  c.partial = c.partial || !bound;
  // Its signature is all that a check needs of the library.
  if ((bound || call.entry) && !(enters_library && c.session.checking)) {
    const int errors = c.errors;
    const Value result = LowerBody(c, function);
    if (c.errors > errors) c.session.broken.insert(&function);
    return result;
  }
  // The body is checked by itself. It may be what assigns an `out` array.
  for (int i = 0; i < function.parameters_size(); ++i) {
    if (!call.arguments[i] || function.parameters(i).access() == v1::ACCESS_UNSPECIFIED) continue;
    const Value& value = call.arguments[i]->value;
    const auto* place = value.As<Place>();
    const Array* array = place ? place->array.get() : value.As<Array>();
    if (array != nullptr) NoteWrite(c, *array, Op::kStore);
  }
  return {};
}

Value Call(Context& c, const v1::Expression::Call& call) {
  const std::string& name = call.callee();
  const Unit::Item* item = c.frame->unit->Find(name);
  const Binding* binding = c.Find(name);
  // A value cannot be called, so after `let length = length(v)` the function is still there.
  const bool local = binding != nullptr && (binding->value.As<Type>() != nullptr ||
                                            binding->role == Binding::Role::kGeneric);
  if (!local && item != nullptr && item->function != nullptr) {
    return CallFunction(c, *item->unit, *item->function, call);
  }
  if (!local && (item == nullptr || item->constant != nullptr)) {
    if (name == "vec" && call.generics().empty()) return ConstructVector(c, call.arguments());
    if (IsBuiltinType(name)) {
      return Construct(c, BuiltinType(c, name, call.generics()), call.arguments());
    }
    if (const std::optional<Value> value = CallBuiltin(c, call)) return *value;
    if (const Unit::Item* provided = Prelude().Find(name); provided && !name.starts_with('_')) {
      return CallFunction(c, Prelude(), *provided->function, call);
    }
    if (binding == nullptr && item == nullptr) return UnknownName(c, name, true);
  }
  const Value callee = Lookup(c, name, call.generics());
  if (const auto* type = callee.As<Type>()) return Construct(c, *type, call.arguments());
  if (callee.poison()) return {};
  return c.Error(c.position, name, " is ", Describe(callee), ", not a function; ",
                 callee.As<Array>() || callee.As<Table>()
                     ? absl::StrCat("index it with brackets, as in ", name, "[i]")
                     : "to multiply, write *");
}

}  // namespace kiln::check
