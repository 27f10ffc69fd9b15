#include "compiler/check/builtins.h"

#include <algorithm>
#include <array>
#include <bit>
#include <limits>
#include <numbers>

#include "absl/base/no_destructor.h"
#include "absl/strings/match.h"

namespace kiln::check {
namespace {

Value Clamp(Context& c, const Request& request) {
  const std::vector<Operand>& in = request.arguments;
  const Value raised = Arithmetic(c, Op::kMax, {in[0], in[1]}, "clamp");
  return Arithmetic(c, Op::kMin, {in[0].With(raised), in[2]}, "clamp");
}

// Exact at both ends.
Value Mix(Context& c, const Request& request) {
  const std::vector<Operand>& in = request.arguments;
  const auto apply = [&](Op op, const Operand& a, const Operand& b) {
    return b.With(Arithmetic(c, op, {a, b}, "mix"));
  };
  // An untyped operand's code is written each time it is used, so it is given its type first.
  Operand t = in[2];
  if (t.value.As<Deferred>()) {
    const auto* data = in[0].value.As<Data>() ? in[0].value.As<Data>() : in[1].value.As<Data>();
    t.value = Convert(c, t, Type::Scalar(data ? data->type.dtype : DType::kF32), request.What(2));
  }
  const Operand first = apply(Op::kMul, in[0], apply(Op::kSub, t.With(Literal::Real(1)), t));
  return apply(Op::kAdd, first, apply(Op::kMul, in[1], t)).value;
}

Value SelectBuiltin(Context& c, const Request& request) {
  return Select(c, request.arguments[0], request.arguments[1], request.arguments[2]);
}

Value Bitcast(Context& c, const Request& request) {
  const std::optional<DType> to = ScalarGeneric(c, request, 0);
  if (!to) return {};
  Operand operand = request.arguments[0];
  if (operand.value.untyped()) {
    const auto* literal = operand.value.As<Literal>();
    constexpr std::array kFloats = {DType::kF16, DType::kF32, DType::kF64};
    constexpr std::array kInts = {DType::kI8, DType::kI16, DType::kI32, DType::kI64};
    const int width = std::countr_zero(static_cast<unsigned>(ir::Bytes(*to)));
    const DType from = operand.value.real()              ? kFloats[std::max(width, 1) - 1]
                       : literal && literal->integer < 0 ? kInts[width]
                                                         : ir::UnsignedOfSize(ir::Bytes(*to));
    operand.value = Convert(c, operand, Type::Scalar(from), request.What(0));
  }
  std::optional<Data> data = Typed(c, operand, request.What(0));
  if (!data) return {};
  const DType from = data->type.dtype;
  if (data->type.kind > Type::Kind::kMatrix || from == DType::kBool || *to == DType::kBool ||
      ir::Bytes(from) != ir::Bytes(*to)) {
    return c.Error(c.position, "bitcast takes two number types of one size, not ", Name(data->type),
                   " and ", ir::Name(*to), "; to convert the value write ", ir::Name(*to), "(",
                   operand.Text(), ")");
  }
  for (Reg& part : data->parts) part = c.b().Bitcast(*to, part);
  data->type.dtype = *to;
  return data;
}

Value TypeQuery(Context& c, const Request& request) {
  const std::optional<DType> dtype = ScalarGeneric(c, request, 0);
  if (!dtype) return {};
  const std::string_view name = request.builtin.name();
  if (name == "size_of") return Literal::Integer(ir::Bytes(*dtype));
  if (name == "lowest") return ScalarData(c, c.b().Constant(ir::Scalar::Lowest(*dtype)));
  if (name == "highest") return ScalarData(c, c.b().Constant(ir::Scalar::Highest(*dtype)));
  const ir::TypeSet set = name == "is_float" ? ir::kFloats
                          : name == "is_int" ? ir::kIntegers
                                             : ir::kSigned | ir::kFloats;
  return ScalarData(c, c.b().Bool(ir::IsIn(*dtype, set)));
}

Value AnyOrAll(Context& c, const Request& request) {
  const auto* data = request.arguments[0].value.As<Data>();
  const bool vector = data != nullptr && data->type.kind == Type::Kind::kVector;
  const auto flags =
      Convert(c, request.arguments[0],
              vector ? data->type.With(DType::kBool) : Type::Scalar(DType::kBool), request.What(0));
  if (!flags) return {};
  Reg result = flags->parts[0];
  for (const Reg part : flags->parts) result = c.Apply(request.builtin.op, {result, part});
  return ScalarData(c, result);
}

Value Barrier(Context& c, const Request& /*request*/) {
  c.b().Do(Op::kBarrier, {});
  return Nothing{};
}

using Where = Builtin::Where;

constexpr auto kScalarBuiltins = std::to_array<Builtin>({
    {"clamp(x, low, high)", Clamp},
    {"mix(a, b, t)", Mix},
    {"select(condition, a, b)", SelectBuiltin},
    {"bitcast<u32>(x)", Bitcast},
    {"size_of<T>()", TypeQuery},
    {"lowest<T>()", TypeQuery},
    {"highest<T>()", TypeQuery},
    {"is_float<T>()", TypeQuery},
    {"is_int<T>()", TypeQuery},
    {"is_signed<T>()", TypeQuery},
    {"any(flags)", AnyOrAll, Where::kAnywhere, Op::kOr},
    {"all(flags)", AnyOrAll, Where::kAnywhere, Op::kAnd},
    {"barrier()", Barrier, Where::kWorkgroup},
});

const absl::flat_hash_map<std::string_view, const Builtin*>& BuiltinsByName() {
  static const absl::NoDestructor kByName([] {
    absl::flat_hash_map<std::string_view, const Builtin*> rows;
    for (const auto table :
         {std::span<const Builtin>(kScalarBuiltins), ArrayBuiltins(), CooperativeBuiltins()}) {
      for (const Builtin& row : table) rows[row.name()] = &row;
    }
    return rows;
  }());
  return *kByName;
}

constexpr auto kGridNames = std::to_array<std::string_view>(
    {"thread_id", "group_id", "global_id", "group_count", "group_size", "lane_id", "subgroup_id"});

// How many items stand between the brackets, `...` not counted.
int CountItems(std::string_view usage, char open, char close) {
  const size_t start = usage.find(open);
  if (start == std::string_view::npos || usage[start + 1] == close) return 0;
  const std::string_view items = usage.substr(start, usage.rfind(close) - start);
  return 1 + static_cast<int>(std::ranges::count(items, ',')) -
         (absl::StrContains(items, "...") ? 1 : 0);
}

bool RequirePlace(Context& c, std::string_view name, Where where) {
  if (where == Where::kPlan && !c.InPlan()) {
    c.Error(c.position, name, " belongs in a graph or kernel, outside any fn or parallel loop",
            name == "swap" ? "; exchange two elements through a let" : "");
  } else if (where == Where::kDevice && c.launch == nullptr) {
    c.Error(c.position, name,
            " belongs inside a parallel loop or a kernel with groups(...); out "
            "here statements run one at a time, so read and assign the element");
  } else if (where == Where::kWorkgroup && (c.launch == nullptr || !c.launch->workgroup)) {
    c.Error(
        c.position, name, " exists only in the body of a kernel with groups(...) threads(...); ",
        name == "barrier" ? "one parallel loop ends before the next starts, so split the loop here"
        : name.starts_with("subgroup_") && name != "subgroup_id"
            ? "add those, or combine the iterations' values with += on an element"
            : "add those, or use the counter of a parallel loop");
  } else {
    return true;
  }
  return false;
}

Value GridValue(Context& c, std::string_view name) {
  if (!RequirePlace(c, name, Where::kWorkgroup)) return {};
  if (name == "lane_id" || name == "subgroup_id") {
    return ScalarData(
        c, c.b().Emit(name == "lane_id" ? Op::kLaneId : Op::kSubgroupId, {DType::kIndex}, {}));
  }
  const Launch& launch = *c.launch;
  if (name == "group_size" && c.open_threads) return {};
  Data data = {Type::Vector(DType::kIndex, 3), {}};
  for (int axis = 0; axis < 3; ++axis) {
    const Reg group = launch.grid_arguments[1 + axis];
    const Reg thread = launch.grid_arguments[4 + axis];
    const Reg size = c.Index(launch.kernel.threads[axis]);
    if (name == "global_id") {
      data.parts.push_back(c.Apply(Op::kAdd, {c.Apply(Op::kMul, {group, size}), thread}));
    } else if (name == "group_count") {
      data.parts.push_back(launch.grid_operands[axis]);
    } else {
      data.parts.push_back(name == "thread_id" ? thread : name == "group_id" ? group : size);
    }
  }
  return data;
}

Value CallOperation(Context& c, Op op, const v1::Expression::Call& call) {
  std::vector<Operand> operands;
  for (const v1::Argument& argument : call.arguments())
    operands.push_back(Evaluate(c, argument.value()));
  const int arity = ir::Arity(ir::Info(op).form);
  const bool named =
      std::ranges::any_of(call.arguments(), [](auto& a) { return !a.name().empty(); });
  if (operands.size() == arity && !named && call.generics().empty()) {
    return Arithmetic(c, op, std::move(operands), ir::Name(op));
  }
  constexpr std::array<std::string_view, 3> kLists = {"(x)", "(a, b)", "(a, b, c)"};
  const bool extreme = op == Op::kMin || op == Op::kMax;
  return c.Error(c.position, ir::Name(op), " takes ", Count(arity, "argument"), ", as in ",
                 ir::Name(op), kLists[arity - 1],
                 extreme && operands.size() == 1
                     ? absl::StrCat("; over an array, write best[] ", ir::Name(op),
                                    "= x[i] in a parallel loop")
                 : extreme ? "; nest the calls for more"
                           : "");
}

}  // namespace

std::string Request::What(size_t argument) const {
  constexpr std::array<std::string_view, 3> kOrdinals = {"the first", "the second", "the third"};
  return absl::StrCat(argument < 3 ? kOrdinals[argument] : "this", " argument of ", builtin.name());
}

std::optional<DType> ScalarGeneric(Context& c, const Request& request, size_t generic) {
  const Operand& operand = request.generics[generic];
  const auto* type = operand.value.As<Type>();
  if (type != nullptr && type->scalar()) return type->dtype;
  if (type == nullptr || type->known()) {
    c.Error(operand.position, request.builtin.name(), " needs a scalar type here, as in ",
            request.builtin.usage, ", but this is ", Describe(operand.value));
  }
  return std::nullopt;
}

std::optional<Value> CallBuiltin(Context& c, const v1::Expression::Call& call) {
  if (const std::optional<Op> op = ir::FindCallable(call.callee())) {
    if (call.callee().starts_with("native_") && !c.session.math) return std::nullopt;
    return CallOperation(c, *op, call);
  }
  const auto found = BuiltinsByName().find(call.callee());
  if (found == BuiltinsByName().end()) return std::nullopt;
  const Builtin& builtin = *found->second;
  const std::string_view usage = builtin.usage;
  const int least = CountItems(usage, '(', ')');
  const auto named = [](const v1::Argument& argument) { return !argument.name().empty(); };
  if (call.generics_size() != CountItems(usage, '<', '>') ||
      std::ranges::any_of(call.generics(), named) || call.arguments_size() < least ||
      (call.arguments_size() > least && !absl::StrContains(usage, "...")) ||
      (builtin.takes != Builtin::Takes::kText && std::ranges::any_of(call.arguments(), named))) {
    return c.Error(c.position, "wrong arguments for ", builtin.name(), "; write it as in ", usage);
  }
  if (!RequirePlace(c, builtin.name(), builtin.where)) return Value();
  Request request = {builtin, call};
  bool poison = false;
  for (const v1::Argument& generic : call.generics()) {
    poison |= request.generics.emplace_back(Evaluate(c, generic.value())).value.poison();
  }
  for (const v1::Argument& argument : call.arguments()) {
    if (builtin.takes == Builtin::Takes::kText) break;
    const bool place = builtin.takes == Builtin::Takes::kPlaceFirst && request.arguments.empty();
    request.arguments.push_back(place ? Refer(c, argument.value()) : Evaluate(c, argument.value()));
    poison |= request.arguments.back().value.poison();
  }
  if (!poison) return builtin.lower(c, request);
  // It may be what assigns an `out` array.
  for (const Operand& operand : request.arguments) {
    const auto* array = operand.value.As<Array>();
    if (array != nullptr && array->writable) NoteWrite(c, *array, Op::kStore);
  }
  return Value();
}

std::optional<Value> BuiltinValue(Context& c, std::string_view name) {
  if (name == "PI") return Literal::Real(std::numbers::pi);
  if (name == "INFINITY") return Literal::Real(std::numeric_limits<double>::infinity());
  if (name == "NAN") return Literal::Real(std::numeric_limits<double>::quiet_NaN());
  if (name == "subgroup_size") return ScalarData(c, c.Index(c.session.target.subgroup_size));
  if (std::ranges::count(kGridNames, name) > 0) return GridValue(c, name);
  return std::nullopt;
}

std::vector<std::string_view> BuiltinNames() {
  std::vector<std::string_view> names(kGridNames.begin(), kGridNames.end());
  names.insert(names.end(), {"PI", "INFINITY", "NAN", "subgroup_size"});
  for (const auto& [name, row] : BuiltinsByName()) names.push_back(name);
  for (const Unit::Entry& entry : Prelude().entries()) {
    if (!entry.name.starts_with('_')) names.push_back(entry.name);
  }
  for (const ir::DTypeInfo& info : ir::kDTypes) names.push_back(info.name);
  for (const ir::OpInfo& info : ir::kOps) {
    if (info.callable && !info.name.starts_with("native_")) names.push_back(info.name);
  }
  std::ranges::sort(names);
  return names;
}

}  // namespace kiln::check
