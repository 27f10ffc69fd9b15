#include <algorithm>
#include <array>

#include "absl/strings/match.h"
#include "compiler/check/limits.h"
#include "compiler/check/lower.h"

namespace kiln::check {
namespace {

using Declaration = v1::Statement::Declare;

Value DeclareLet(Context& c, const Declaration& declaration, const Operand& operand) {
  const std::string& name = declaration.name();
  if (declaration.type().has_shape()) return DeclaredTable(c, name, declaration.type(), operand);
  if (declaration.has_type()) return Convert(c, operand, ElementType(c, declaration.type()), name);
  const Value& value = operand.value;
  if (const auto* array = value.As<Array>()) {
    Array view = *array;
    view.name = name;
    return view;
  }
  return value.As<Table>() || value.As<Type>() ? value : Typed(c, operand, name);
}

Shape ShapeOf(const Array& array) {
  const size_t trailing = array.extents.size() - array.rank();
  Shape shape = {Axes(array), Groups(array)};
  shape.axes.resize(shape.axes.size() - trailing);
  shape.groups.resize(array.rank());
  return shape;
}

Value DeclareArray(Context& c, const Declaration& declaration,
                   const std::optional<Operand>& initial) {
  const std::string& name = declaration.name();
  const bool shared = declaration.kind() == Declaration::KIND_SHARED;
  Type element;
  std::optional<Shape> shape;
  if (declaration.has_type()) {
    element = ElementType(c, declaration.type());
    shape = EvaluateShape(c, declaration.type().shape());
  }
  if (shared && (c.launch == nullptr || !c.launch->workgroup)) {
    return c.Error(c.position,
                   "shared memory belongs to a group of threads; give the kernel "
                   "groups(...) threads(...), or use var");
  }
  if (shared && !RequireUniform(c, element, c.position)) return {};
  std::optional<Array> source;
  if (const auto* table = initial ? initial->value.As<Table>() : nullptr) {
    source = TableArray(c, *table, element);
    if (source) source->name = "the list";
  } else if (initial && initial->value.As<Array>()) {
    source = *initial->value.As<Array>();
  }
  if (!declaration.has_type() && source) {
    element = source->element;
    shape = ShapeOf(*source);
  }
  std::optional<Array> array = shape ? NewArray(c, name, element, *shape, shared) : std::nullopt;
  if (!array) return {};
  if (source) {
    Copy(c, initial->With(*source), *array, true);
  } else if (initial && !initial->value.As<Table>()) {
    if (const auto value = Convert(c, *initial, element, "each element of " + name))
      Fill(c, *array, *value);
  }
  if (!declaration.type().has_shape() && shared)
    return ElementAt(c, *array, {{}, c.b().Bool(true)});
  if (auto* view = std::get_if<Strided>(&array->layout); view && c.frame->unit->IsSwapped(name)) {
    view->cell = c.b().Variable(view->buffer);
    array->origin->swapped = true;
  }
  return array;
}

Value DeclareVariable(Context& c, const Declaration& declaration,
                      const std::optional<Operand>& initial) {
  std::optional<Data> data;
  if (!declaration.has_type()) {
    data = Typed(c, *initial, declaration.name());
  } else if (const Type type = ElementType(c, declaration.type()); type.known()) {
    if (initial) data = Convert(c, *initial, type, declaration.name());
    if (!data) data = Zeros(c, type);
  }
  if (!data) return {};
  Place place = {data->type};
  c.Spend(data->type.size());
  for (const Reg part : data->parts) place.slots.push_back({c.b().Variable(part)});
  return place;
}

void LowerDeclaration(Context& c, const Declaration& declaration) {
  std::optional<Operand> initial;
  if (declaration.value() != 0) initial = Evaluate(c, declaration.value());
  if (declaration.kind() == Declaration::KIND_LET) {
    c.Declare(declaration.name(), DeclareLet(c, declaration, *initial), Binding::Role::kLet);
    return;
  }
  const bool array =
      declaration.kind() == Declaration::KIND_SHARED || declaration.type().has_shape() ||
      (!declaration.has_type() &&
       (initial->value.As<Array>() != nullptr || initial->value.As<Table>() != nullptr));
  c.Declare(
      declaration.name(),
      array ? DeclareArray(c, declaration, initial) : DeclareVariable(c, declaration, initial),
      Binding::Role::kVar);
}

// The operation of the safe `+=` family that the operator stands for.
std::optional<Op> UpdateOp(v1::Operator op) {
  // clang-format off
  switch (op) {
    case v1::OPERATOR_ADD: case v1::OPERATOR_SUBTRACT: return Op::kAdd;
    case v1::OPERATOR_BIT_AND: return Op::kAnd;
    case v1::OPERATOR_BIT_OR: return Op::kOr;
    case v1::OPERATOR_BIT_XOR: return Op::kXor;
    case v1::OPERATOR_MIN: return Op::kMin;
    case v1::OPERATOR_MAX: return Op::kMax;
    default: return std::nullopt;
  }
  // clang-format on
}

void LowerAssignment(Context& c, const v1::Statement::Assign& assignment) {
  const Unit& unit = *c.frame->unit;
  const std::string_view name = unit.PlainName(assignment.target());
  if (!name.empty() && assignment.op() == v1::OPERATOR_UNSPECIFIED && c.Find(name) == nullptr &&
      unit.Find(name) == nullptr && !c.frame->names.contains(name)) {
    c.Error(c.Locate(unit.expression(assignment.target()).position()), name,
            " is not declared; write let ", name, " = ..., or var ", name,
            " = ... if it changes later");
    c.Declare(name, {}, Binding::Role::kVar);
  }
  const Operand target = Refer(c, assignment.target());
  const Place* place = Writable(c, target);
  Operand operand = Evaluate(c, assignment.value());
  if (place == nullptr) return;
  const Override at(c.position, target.position);
  const Mapped* mapped = place->array ? place->array->mapped() : nullptr;
  const bool own = !place->array ||
                   (mapped != nullptr && c.b().type(mapped->root).kind == ir::Type::Kind::kLocal);
  const std::optional<Op> update = own ? std::nullopt : UpdateOp(assignment.op());
  const std::string what = "a value for " + target.Text();
  if (update) {
    NoteWrite(c, *place->array, *update);
    if (!place->type.known()) return;
    // A constant in place of the element gets the operator's own rules and messages.
    if (place->type.kind == Type::Kind::kStruct ||
        !ir::IsIn(place->type.dtype, ir::Info(*update).types)) {
      Binary(c, assignment.op(), target.With(Zeros(c, place->type)), operand);
      return;
    }
    const auto* given = operand.value.As<Data>();
    if (given != nullptr && given->type == Type::Scalar(place->type.dtype)) {
      operand.value = Data{place->type, Regs(place->type.size(), given->parts[0])};
    }
    std::optional<Data> data = Convert(c, operand, place->type, what);
    if (!data) return;
    for (Reg& part : data->parts) {
      if (assignment.op() == v1::OPERATOR_SUBTRACT) part = c.Apply(Op::kNeg, {part});
    }
    Update(c, *place, *update, *data);
    return;
  }
  if (assignment.op() != v1::OPERATOR_UNSPECIFIED) {
    const Type& type = place->type;
    const auto* given = operand.value.As<Data>();
    const bool fractional = given ? ir::IsFloat(given->type.dtype) : operand.value.real();
    if (!place->array && type.scalar() && ir::IsInteger(type.dtype) && fractional) {
      c.Error(operand.position, target.Text(), " is ", Name(type), ", but this is ",
              Describe(operand.value), "; declare it as a float, as in var ", target.Text(),
              " = 0.0;");
      return;
    }
    operand.value = Binary(c, assignment.op(), target.With(Load(c, target.value)), operand);
  }
  if (const std::optional<Data> data = Convert(c, operand, place->type, what)) {
    Store(c, *place, *data);
  } else if (place->array) {
    NoteWrite(c, *place->array, Op::kStore);
  }
}

bool LowerJump(Context& c, bool leaves) {
  if (c.frame->loops.empty()) {
    c.Error(c.position, leaves ? "break" : "continue", " must be inside a loop; ",
            leaves ? "a case of a switch ends by itself, and " : "", "return leaves a function");
    return true;
  }
  Exit* exit = leaves ? c.frame->loops.back().leave : c.frame->loops.back().next;
  if (exit == nullptr) {
    c.Error(c.position,
            "a parallel loop has no order, so break cannot stop it; use continue to "
            "end this iteration");
    return true;
  }
  Leave(c, *exit);
  return false;
}

void ReturnValue(Context& c, const Arguments& values) {
  Frame& frame = *c.frame;
  const std::string& name = frame.function->name();
  if (!frame.function->has_result()) {
    if (values.empty()) return;
    c.Error(c.position, name, " has no result type; declare one, as in fn ", name, "(...) -> f32");
    return;
  }
  if (values.size() != 1 || !values[0].name().empty()) {
    c.Error(c.position, name,
            " must return one value, with no name; for several use a vec or a struct");
    return;
  }
  const std::optional<Data> data =
      Convert(c, Evaluate(c, values[0].value()), frame.result_type, "the result of " + name);
  if (!data) {
    frame.uncertain = true;
  } else if (c.block == frame.exit->block && !frame.exit->used) {
    frame.result = data;
  } else {
    for (size_t i = 0; i < data->parts.size(); ++i)
      c.b().Set(frame.result_cells[i], data->parts[i]);
  }
}

void ReturnResults(Context& c, const Arguments& values) {
  const v1::Function& function = *c.frame->function;
  absl::flat_hash_set<std::string_view> names;
  for (const v1::Parameter& parameter : function.parameters()) {
    if (parameter.access() != v1::ACCESS_UNSPECIFIED) names.insert(parameter.name());
  }
  for (const v1::Argument& result : values) {
    const Operand operand = Evaluate(c, result.value());
    if (!c.frame->Is(v1::Function::KIND_GRAPH)) {
      c.Error(operand.position,
              "a kernel returns no value; store it in an out parameter, as in "
              "result: out []f32");
    } else if (result.name().empty()) {
      c.Error(operand.position,
              "a graph's results have names; write return result = ", operand.Text(), ";");
    } else if (!names.insert(result.name()).second) {
      c.Error(operand.position, function.name(), " already returns something called ",
              result.name(), "; use another name");
    } else if (c.frame->caller == nullptr) {
      Send(c, Op::kResult, result.name(), operand);
    }
  }
}

bool LowerReturn(Context& c, const Arguments& values) {
  if (std::ranges::count(c.frame->loops, nullptr, &Frame::Loop::leave) > 0) {
    c.Error(c.position, "return cannot leave a parallel loop; use continue to end this iteration");
    return true;
  }
  if (c.frame->Is(v1::Function::KIND_FN)) {
    ReturnValue(c, values);
  } else {
    ReturnResults(c, values);
  }
  Leave(c, *c.frame->exit);
  return false;
}

void LowerEmit(Context& c, const v1::Argument& emit) {
  const Operand operand = Evaluate(c, emit.value());
  if (c.InPlan() && c.frame->Is(v1::Function::KIND_GRAPH)) {
    Send(c, Op::kEmit, emit.name(), operand);
  } else {
    c.Error(c.position,
            "emit belongs in a graph, outside any parallel loop; store the value in an "
            "array and emit that there");
  }
}

void LowerAssertion(Context& c, const v1::Statement::Assert& assertion) {
  const std::optional<Reg> holds = ToBool(c, Evaluate(c, assertion.condition()), "a condition");
  if (!holds || c.Known(*holds) == 1) return;
  // This candidate could only fail.
  if (c.Known(*holds) && c.certain()) {
    c.Stop(absl::StrCat("assertion failed", assertion.message().empty() ? "" : ": ",
                        assertion.message()));
    return;
  }
  // Outside its launches, what the library asserts is a condition on its arguments.
  if (c.InLibrary() && c.writer == &c.host) {
    c.b().Do(Op::kRequire, {*holds},
             c.Site({.text = {absl::StrCat(c.frame->owner, ": ", assertion.message())}}));
    return;
  }
  ir::Site site;
  if (!assertion.message().empty()) site.text = {assertion.message()};
  c.b().Emit(Op::kAssert, {DType::kBool}, {*holds}, c.Site(std::move(site)));
}

bool IsFormatString(std::string_view text) {
  return std::ranges::any_of(std::array{"%d", "%f", "%g", "%u", "%.", "{}"},
                             [&](const char* mark) { return absl::StrContains(text, mark); });
}

void LowerPrint(Context& c, const v1::Statement::Print& print) {
  Message message;
  for (int i = 0; i < print.values_size(); ++i) {
    const Operand operand = Evaluate(c, print.values(i));
    message.Add(i == 0 ? "" : " ");
    if (const auto* text = operand.value.As<std::string>()) {
      message.Add(*text);
      if (i + 1 < print.values_size() && IsFormatString(*text)) {
        c.Report(lang::Diagnostic::Severity::kWarning, operand.position,
                 "print has no placeholders, and puts spaces between its values; write print(\"x "
                 "is\", x)");
      }
    } else if (const auto* literal = operand.value.As<Literal>()) {
      message.Add(Spell(*literal));
    } else if (const auto* type = operand.value.As<Type>()) {
      message.Add(Name(*type));
    } else if (const std::optional<Data> data = Typed(c, operand, "what is printed")) {
      if (data->type.kind == Type::Kind::kTile) {
        c.Error(operand.position, "cannot print a tile; store it in an array and print elements");
      }
      message.Add(data->type.scalar() ? "" : "(");
      for (size_t k = 0; k < data->parts.size(); ++k)
        message.Add(k == 0 ? "" : ", ").Add(data->parts[k]);
      message.Add(data->type.scalar() ? "" : ")");
    }
  }
  if (message.values.size() > kMaxPrintValues) {
    c.Error(c.position, "print takes at most ", kMaxPrintValues, " scalars; split it");
  }
  ir::Site site = {.text = message.text};
  for (const Reg value : message.values) site.dtypes.push_back(c.b().dtype(value));
  c.b().Do(Op::kPrint, message.values, c.Site(std::move(site)));
}

void LowerCallStatement(Context& c, uint32_t id) {
  const Operand result = Refer(c, id);
  const std::string& callee = c.frame->unit->expression(id).call().callee();
  // Other languages have `clamp(x, 0, 1)` or `transpose(a)` change their argument.
  if (!result.value.poison() && !result.value.As<Nothing>() && !callee.starts_with("atomic_") &&
      c.frame->unit->Find(callee) == nullptr) {
    c.Error(result.position, callee, " changes nothing, and its result is not used; assign it");
  }
}

bool LowerStatement(Context& c, const v1::Statement& statement) {
  switch (statement.kind_case()) {
    case v1::Statement::kIfElse:
      return LowerIf(c, statement.if_else());
    case v1::Statement::kSwitchOn:
      return LowerSwitch(c, statement.switch_on());
    case v1::Statement::kForLoop:
      return LowerFor(c, statement.for_loop());
    case v1::Statement::kWhileLoop:
      return LowerWhile(c, statement.while_loop());
    case v1::Statement::kBreakLoop:
    case v1::Statement::kContinueLoop:
      return LowerJump(c, statement.has_break_loop());
    case v1::Statement::kReturnValues:
      return LowerReturn(c, statement.return_values().values());
    case v1::Statement::kDeclare:
      LowerDeclaration(c, statement.declare());
      break;
    case v1::Statement::kAssign:
      LowerAssignment(c, statement.assign());
      break;
    case v1::Statement::kParallel:
      LowerParallel(c, statement.parallel());
      break;
    case v1::Statement::kEmit:
      LowerEmit(c, statement.emit());
      break;
    case v1::Statement::kAssertion:
      LowerAssertion(c, statement.assertion());
      break;
    case v1::Statement::kPrint:
      LowerPrint(c, statement.print());
      break;
    default:
      LowerCallStatement(c, statement.call());
  }
  return true;
}

}  // namespace

bool LowerBlock(Context& c, const v1::Block& block) {
  const NameScope scope(*c.frame);
  for (const uint32_t id : block.statements()) {
    const v1::Statement& statement = c.frame->unit->statement(id);
    const Override trust(c.trusting, c.trusting || statement.trusted());
    const Visit visit(c, statement.position());
    if (c.stopped) return true;
    if (!LowerStatement(c, statement)) return false;
  }
  return true;
}

}  // namespace kiln::check
