#include <algorithm>
#include <array>
#include <numeric>

#include "compiler/check/builtins.h"
#include "compiler/check/limits.h"

namespace kiln::check {
namespace {

Value CopyBuiltin(Context& c, const Request& request) {
  const std::optional<Array> to = WrittenArgument(c, request, 1);
  const auto* table = request.arguments[0].value.As<Table>();
  std::optional<Array> from =
      table && to ? TableArray(c, *table, to->element) : ArrayArgument(c, request, 0);
  if (!from || !to) return {};
  if (table) from->name = request.arguments[0].Text();
  Copy(c, request.arguments[0].With(*from), *to, false);
  return Nothing{};
}

Value FillBuiltin(Context& c, const Request& request) {
  const std::optional<Array> array = WrittenArgument(c, request, 0);
  if (!array) return {};
  NoteWrite(c, *array, Op::kStore);
  const std::optional<Data> value =
      Convert(c, request.arguments[1], array->element, request.What(1));
  if (!value) return {};
  Fill(c, *array, *value);
  return Nothing{};
}

Value Swap(Context& c, const Request& request) {
  std::array<const Array*, 2> arrays = {};
  for (size_t i = 0; i < 2; ++i) {
    const Binding* binding = c.Find(c.frame->unit->PlainName(request.arguments[i].expression));
    arrays[i] = binding ? binding->value.As<Array>() : nullptr;
    if (arrays[i] == nullptr || !arrays[i]->strided() || !arrays[i]->strided()->cell) {
      return c.Error(
          request.arguments[i].position, "swap takes two arrays that are declared with var, and ",
          request.arguments[i].Text(), " is not one; copy it into one, as in var t = x;");
    }
  }
  const auto& [a, b] = arrays;
  if (!a->element.known() || !b->element.known()) return {};
  if (a->element.dtype != b->element.dtype) {
    return c.Error(c.position, "cannot swap arrays of ", Name(a->element), " and ",
                   Name(b->element), "; give both one type");
  }
  if (c.open_ranks && Axes(*a).size() != Axes(*b).size()) return {};
  Require(c, AllEqual(c, Axes(*a), Axes(*b)),
          Message()
              .Add(absl::StrCat("swap: ", a->name, " has shape "))
              .Add(Axes(*a))
              .Add(absl::StrCat(", but ", b->name, " has shape "))
              .Add(Axes(*b)));
  for (size_t i = 0; i < 2; ++i) {
    Ledger::Observe(arrays[i]->origin);
    c.b().Set(*arrays[i]->strided()->cell,
              request.arguments[1 - i].value.As<Array>()->strided()->buffer);
  }
  return Nothing{};
}

// The plan's view, if device code sees it as it is.
const Array* ImportedView(Context& c, const Array& array) {
  const Mapped* mapped = array.mapped();
  if (mapped == nullptr || mapped->parameter < 0 || mapped->steps) return nullptr;
  return &c.launch->arrays[mapped->parameter].first;
}

// Where the element at these subscripts of the root lies, from the first.
Reg RootOffset(Context& c, const Mapped& mapped, const Regs& subscripts) {
  Reg offset = c.Index(0);
  if (mapped.parameter < 0) {
    for (size_t i = 0; i < subscripts.size(); ++i) {
      offset =
          c.Apply(Op::kAdd, {c.Apply(Op::kMul, {offset, mapped.root_extents[i]}), subscripts[i]});
    }
    return offset;
  }
  const Strided& view = *c.launch->arrays[mapped.parameter].first.strided();
  c.launch->takes_strides = true;
  auto axis = view.axes.begin();
  for (size_t i = 0; i < subscripts.size(); ++i) {
    Regs extents;
    extents.reserve(view.groups[i]);
    for (int k = 0; k < view.groups[i]; ++k) extents.push_back(Capture(c, axis[k].extent));
    for (const Reg index : Unflatten(c, subscripts[i], extents)) {
      offset = c.Apply(Op::kAdd, {offset, c.Apply(Op::kMul, {index, Capture(c, axis++->stride)})});
    }
  }
  return offset;
}

// The extent or stride of each axis, the element's own left out.
Regs AxisValues(Context& c, Array array, bool strides) {
  const Array* imported = ImportedView(c, array);
  if (imported == nullptr && array.mapped() != nullptr) {
    array = Regroup(c, array, std::vector(Axes(array).size(), 1));
  }
  if (imported != nullptr && strides) c.launch->takes_strides = true;
  Regs values;
  if (const Strided* view = imported ? imported->strided() : array.strided()) {
    for (const Strided::Axis& axis : view->axes) {
      const Reg value = strides ? axis.stride : axis.extent;
      values.push_back(imported ? Capture(c, value) : value);
    }
  } else if (!strides) {
    values = array.extents;
  }
  for (size_t i = 0; strides && !imported && array.mapped() && i < array.extents.size(); ++i) {
    Access access = {Regs(array.extents.size(), c.Index(0)), c.b().Bool(true)};
    const Reg first = RootOffset(c, *array.mapped(), ToRoot(c, *array.mapped(), access).subscripts);
    access.subscripts[i] = c.Index(1);
    const Reg second =
        RootOffset(c, *array.mapped(), ToRoot(c, *array.mapped(), access).subscripts);
    values.push_back(c.Apply(Op::kSub, {second, first}));
  }
  values.resize(values.size() - array.element.Trailing().size());
  return values;
}

// A table has a shape without being stored anywhere.
std::optional<Regs> ShapeArgument(Context& c, const Request& request, bool strides) {
  if (const auto* table = request.arguments[0].value.As<Table>(); table != nullptr && !strides) {
    Regs extents;
    for (const int64_t extent : table->shape) extents.push_back(c.Index(extent));
    return extents;
  }
  const std::optional<Array> array = ArrayArgument(c, request, 0);
  return array ? std::optional(AxisValues(c, *array, strides)) : std::nullopt;
}

Value Rank(Context& c, const Request& request) {
  const std::optional<Regs> shape = ShapeArgument(c, request, false);
  return shape && !c.open_ranks ? ScalarData(c, c.Index(std::ssize(*shape))) : Value();
}

Value Len(Context& c, const Request& request) {
  if (const auto* array = request.arguments[0].value.As<Array>()) {
    return ScalarData(c,
                      c.Product({array->extents.begin(), array->extents.begin() + array->rank()}));
  }
  if (const auto* data = request.arguments[0].value.As<Data>();
      data && data->type.kind == Type::Kind::kVector) {
    return ScalarData(c, c.Index(data->type.size()));
  }
  const std::optional<Regs> shape = ShapeArgument(c, request, false);
  return shape ? ScalarData(c, c.Product(*shape)) : Value();
}

Value AxisQuery(Context& c, const Request& request) {
  const std::optional<Regs> values = ShapeArgument(c, request, request.builtin.name() == "stride");
  const Operand& operand = request.arguments[1];
  const std::optional<Reg> axis = ToIndex(c, operand, "an axis");
  if (!values || !axis) return {};
  const std::optional<int64_t> known = c.Known(*axis);
  if (known && *known >= 0 && *known < std::ssize(*values)) return ScalarData(c, (*values)[*known]);
  const std::string name = request.arguments[0].Text();
  if (operand.value.As<Literal>() && !c.open_ranks) {
    return c.Error(operand.position, name, " has ", Count(std::ssize(*values), "axis", "axes"),
                   ", which count from 0, so it has no axis ", *known);
  }
  Check(c, absl::StrCat("the axes of ", name), -1, *axis, c.Index(std::ssize(*values)));
  return ScalarData(c, values->empty() ? c.Index(0) : Pick(c, *axis, *values));
}

Value BufferLen(Context& c, const Request& request) {
  const std::optional<Array> array = ArrayArgument(c, request, 0);
  if (!array) return {};
  const Mapped* mapped = array->mapped();
  if (mapped != nullptr && mapped->parameter < 0)
    return ScalarData(c, c.Product(mapped->root_extents));
  if (mapped != nullptr) c.launch->reusable = false;
  const Array& view = mapped ? c.launch->arrays[mapped->parameter].first : *array;
  const Reg size = c.host.builder.Emit(Op::kBufferLen, {DType::kIndex}, {view.strided()->buffer});
  return ScalarData(c, mapped ? Capture(c, size) : size);
}

Value Transpose(Context& c, const Request& request) {
  const auto* data = request.arguments[0].value.As<Data>();
  if (data != nullptr && data->type.kind == Type::Kind::kMatrix && request.arguments.size() == 1) {
    const Type& type = data->type;
    Data result = {Type::Matrix(type.dtype, type.columns, type.rows), {}};
    for (int i = 0; i < type.size(); ++i) {
      result.parts.push_back(data->parts[i % type.rows * type.columns + i / type.rows]);
    }
    return result;
  }
  const std::optional<Array> array = ArrayArgument(c, request, 0);
  if (!array) return {};
  const int rank = array->rank();
  std::vector<int> identity(rank);
  std::iota(identity.begin(), identity.end(), 0);
  std::vector<int> order(identity.rbegin(), identity.rend());
  if (request.arguments.size() > 1) order.clear();
  for (size_t i = 1; i < request.arguments.size(); ++i) {
    const std::optional<int64_t> axis = ToConstant(c, request.arguments[i], "an axis", 0, rank - 1);
    if (!axis) return {};
    order.push_back(static_cast<int>(*axis));
  }
  if (order.size() != rank || !std::ranges::is_permutation(order, identity)) {
    return c.Error(c.position, "transpose must name each of the ", Count(rank, "axis", "axes"),
                   " of ", array->name, " once, as in transpose(x, 1, 0)");
  }
  return Permute(c, *array, order);
}

Value ReshapeBuiltin(Context& c, const Request& request) {
  const Unit& unit = *c.frame->unit;
  const Arguments& arguments = request.call.arguments();
  const std::optional<Array> array = ToArray(c, Evaluate(c, arguments[0].value()), request.What(0));
  std::vector<uint32_t> ids;
  for (int i = 1; i < arguments.size(); ++i) {
    if (!arguments[i].name().empty())
      return c.Error(c.position, "the extents of reshape have no names");
    const v1::Expression& expression = unit.expression(arguments[i].value());
    if (!expression.has_list()) ids.push_back(arguments[i].value());
    ids.insert(ids.end(), expression.list().elements().begin(), expression.list().elements().end());
  }
  Regs extents;
  for (const uint32_t id : ids) {
    const Operand operand = Evaluate(c, id);
    const std::optional<Reg> extent = ToIndex(c, operand, "an extent");
    if (!extent) return {};
    if (c.Known(*extent).value_or(0) < 0) {
      return c.Error(operand.position,
                     "an extent cannot be negative; compute it, as in len(x) / n");
    }
    extents.push_back(*extent);
  }
  if (!array) return {};
  if (extents.size() + array->element.Trailing().size() > ir::kMaxRank) {
    return c.Error(c.position, "an array has at most ", ir::kMaxRank, " axes; merge some");
  }
  return Reshape(c, *array, std::move(extents));
}

// The run of `size` scalars along the last axis, from the subscripts that follow the array.
std::optional<Place> WidePlace(Context& c, const Request& request, const Array& array, int size,
                               size_t given) {
  if (!array.element.known()) return std::nullopt;
  if (!array.element.scalar() || given != array.rank()) {
    c.Error(c.position, request.builtin.name(),
            " takes an array of scalars and one subscript for each of its axes, but ", array.name,
            " has ", Count(array.rank(), "axis", "axes"), " of ", Name(array.element));
    return std::nullopt;
  }
  std::optional<Regs> found = SubscriptArguments(c, request, given);
  if (!found) return std::nullopt;
  Regs& subscripts = *found;
  const Reg first = subscripts.back();
  Reg guard = CheckedElement(c, array, subscripts).guard;
  guard = c.Apply(Op::kAnd, {guard, Check(c, array, array.rank() - 1,
                                          c.Apply(Op::kAdd, {first, c.Index(size - 1)}))});
  Place wide = {
      Type::Vector(array.element.dtype, size), std::make_shared<const Array>(array), {}, guard};
  for (int i = 0; i < size; ++i) {
    subscripts.back() = c.Apply(Op::kAdd, {first, c.Index(i)});
    const Place one = ElementAt(c, array, {subscripts, guard});
    wide.slots.push_back(one.slots[0]);
    wide.guard = c.Apply(Op::kAnd, {wide.guard, one.guard});
  }
  return wide;
}

Value WideLoad(Context& c, const Request& request) {
  const auto size = ToConstant(c, request.generics[0], "the size of a load", 1, kMaxVectorSize);
  const std::optional<Array> array = ArrayArgument(c, request, 0);
  if (!size || !array) return {};
  return Load(c,
              WidePlace(c, request, *array, static_cast<int>(*size), request.arguments.size() - 1));
}

Value WideStore(Context& c, const Request& request) {
  const std::optional<Array> array = WrittenArgument(c, request, 0);
  if (!array) return {};
  NoteWrite(c, *array, Op::kStore);
  const Operand& operand = request.arguments.back();
  const auto* given = operand.value.As<Data>();
  if (given == nullptr || given->type.kind != Type::Kind::kVector) {
    return c.Error(operand.position, "store takes a vec last, but this is ",
                   Describe(operand.value), "; assign one element with x[i] = ...");
  }
  const auto place =
      WidePlace(c, request, *array, given->type.size(), request.arguments.size() - 2);
  const auto data = Convert(c, operand, place ? place->type : Type{}, "what is stored");
  if (!data) return {};
  Store(c, *place, *data);
  return Nothing{};
}

constexpr auto kArrayBuiltins = std::to_array<Builtin>({
    {"copy(from, to)", CopyBuiltin},
    {"fill(x, value)", FillBuiltin},
    {"swap(a, b)", Swap, Builtin::Where::kPlan},
    {"rank(x)", Rank},
    {"len(x)", Len},
    {"shape(x, axis)", AxisQuery},
    {"stride(x, axis)", AxisQuery},
    {"buffer_len(x)", BufferLen},
    {"transpose(x, ...)", Transpose},
    {.usage = "reshape(x, ...)", .lower = ReshapeBuiltin, .takes = Builtin::Takes::kText},
    {"load<4>(x, ..., i)", WideLoad},
    {"store(x, ..., i, vector)", WideStore},
    {.usage = "partition(x, ...)",
     .lower = Partition,
     .where = Builtin::Where::kDevice,
     .takes = Builtin::Takes::kText},
});

}  // namespace

std::optional<Array> ArrayArgument(Context& c, const Request& request, size_t argument) {
  return ToArray(c, request.arguments[argument], request.What(argument));
}

std::optional<Array> WrittenArgument(Context& c, const Request& request, size_t argument) {
  const std::optional<Array> array = ArrayArgument(c, request, argument);
  return array && RequireWritable(c, *array, request.arguments[argument].position) ? array
                                                                                   : std::nullopt;
}

std::optional<Regs> SubscriptArguments(Context& c, const Request& request, size_t count) {
  Regs subscripts;
  for (size_t i = 1; i <= count; ++i) {
    const std::optional<Reg> index = ToIndex(c, request.arguments[i], "a subscript");
    if (!index) return std::nullopt;
    subscripts.push_back(*index);
  }
  return subscripts;
}

std::span<const Builtin> ArrayBuiltins() { return kArrayBuiltins; }

}  // namespace kiln::check
