#include <algorithm>
#include <functional>
#include <numeric>

#include "compiler/check/limits.h"
#include "compiler/check/lower.h"

namespace kiln::check {
namespace {

int64_t ElementCount(std::span<const int64_t> shape) {
  return std::accumulate(shape.begin(), shape.end(), int64_t{1}, std::multiplies());
}

Type NaturalType(const Table::Contents& contents) {
  if (contents.element.known()) return contents.element;
  return Type::Scalar(contents.real ? DType::kF32 : DType::kI32);
}

Value ItemOf(Context& c, const Table::Contents& contents, int64_t at) {
  if (!contents.element.known()) {
    const Literal& literal = contents.literals[at];
    return contents.real ? Literal::Real(literal.AsDouble()) : literal;
  }
  Data data = {contents.element, {}};
  for (int i = 0; i < data.type.size(); ++i) {
    data.parts.push_back(c.b().Constant(contents.scalars[at * data.type.size() + i]));
  }
  return data;
}

// The table as a kTable of the function that is being written.
std::optional<Array> DeclareTable(Context& c, const Table& table, const Type& element) {
  const auto key =
      std::tuple(table.contents, table.start, ElementCount(table.shape), element.dtype);
  auto found = c.writer->tables.find(key);
  if (found == c.writer->tables.end()) {
    const std::optional<Table> typed = TypedTable(c, table, element);
    c.Spend(static_cast<int64_t>(c.writer->tables.size() / 16));
    if (!typed) return std::nullopt;
    found = c.writer->tables.emplace(key, c.b().AddTable(typed->contents->scalars)).first;
  }
  Regs extents;
  for (const int64_t extent : table.shape) extents.push_back(c.Index(extent));
  for (const int extent : element.Trailing()) extents.push_back(c.Index(extent));
  const Reg root = c.b().Outermost([&] {
    return c.b().Emit(Op::kTable, {element.dtype, ir::Type::Kind::kTable}, extents, found->second);
  });
  return RootArray(c, root, element, extents);
}

// Collects the elements of nested lists in row-major order.
bool Gather(Context& c, const v1::Expression::List& list, size_t depth, std::vector<int64_t>& shape,
            std::vector<Operand>& items) {
  if (items.empty()) shape.push_back(list.elements_size());
  if (list.elements().empty() || shape.size() > ir::kMaxRank - 2) {
    c.Error(c.position, "a list needs at least one element, and nests at most ", ir::kMaxRank - 2,
            " deep; for an array of zeros write var a: [n]f32;");
    return false;
  }
  bool even = depth < shape.size() && shape[depth] == list.elements_size();
  for (const uint32_t id : list.elements()) {
    const v1::Expression& expression = c.frame->unit->expression(id);
    if (!even) break;
    if (!expression.has_list()) {
      even = depth + 1 == shape.size();
      items.push_back(Evaluate(c, id));
    } else if (const Visit visit(c, expression.position());
               !Gather(c, expression.list(), depth + 1, shape, items)) {
      return false;
    }
    if (items.size() > kMaxTableSize) {
      c.Error(c.position, "a list holds at most ", kMaxTableSize, " elements; pass an array");
      return false;
    }
  }
  if (!even) c.Error(c.position, "the rows of this list differ in length; make them equal");
  return even;
}

Value RunTimeList(Context& c, const std::vector<int64_t>& shape, const std::vector<Data>& items) {
  Shape axes = {{}, std::vector(shape.size(), 1)};
  for (const int64_t extent : shape) axes.axes.push_back(c.Index(extent));
  std::optional<Array> array = NewArray(c, "the list", items[0].type, axes);
  if (!array) return {};
  for (size_t i = 0; i < items.size() && c.Spend(); ++i) {
    const Regs subscripts = Unflatten(c, c.Index(static_cast<int64_t>(i)), axes.axes);
    Store(c, ElementAt(c, *array, {subscripts, c.b().Bool(true)}), items[i]);
  }
  array->writable = false;
  return array;
}

}  // namespace

Value ListOf(Context& c, const v1::Expression::List& list) {
  std::vector<int64_t> shape;
  std::vector<Operand> items;
  if (!Gather(c, list, 0, shape, items)) return {};
  Table::Contents contents;
  bool firm = false;
  std::vector<Literal> components;
  for (const Operand& item : items) {
    if (item.value.poison()) return {};
    const auto* data = item.value.As<Data>();
    const bool loose = data != nullptr && !data->literals.empty();
    if (data != nullptr && !firm) contents.element = data->type;
    firm = firm || (data != nullptr && !loose);
    if (loose) components.insert(components.end(), data->literals.begin(), data->literals.end());
    if (const auto* literal = item.value.As<Literal>()) contents.literals.push_back(*literal);
    contents.real = contents.real || (loose ? data->real() : item.value.real());
  }
  if (contents.literals.size() < items.size()) {
    if (!firm && contents.real) contents.element.dtype = DType::kF32;
    const Type type = contents.element = NaturalType(contents);
    if (components.size() != items.size() * type.size()) components.clear();
    contents.literals = std::move(components);
    if (!RequireUniform(c, type, c.position)) return {};
    std::vector<Data> typed;
    for (const Operand& item : items) {
      const std::optional<Data> data = Convert(c, item, type, "each element of this list");
      if (!data || !c.Spend(type.size())) return {};
      typed.push_back(*data);
      for (const Reg part : data->parts) {
        if (const auto constant = c.b().AsConstant(part)) contents.scalars.push_back(*constant);
      }
    }
    if (contents.scalars.size() < items.size() * type.size()) return RunTimeList(c, shape, typed);
  }
  return Table{std::make_shared<const Table::Contents>(std::move(contents)), std::move(shape)};
}

std::optional<Table> TypedTable(Context& c, const Table& table, const Type& element) {
  const Table::Contents& contents = *table.contents;
  const bool open = contents.element.known() ? !contents.literals.empty() &&
                                                   contents.element.With(element.dtype) == element
                                             : element.scalar();
  if (!open && contents.element != element) {
    c.Error(c.position, "this list holds ", Name(NaturalType(contents)), ", but ", Name(element),
            " is needed; convert its elements");
    return std::nullopt;
  }
  const int64_t count = ElementCount(table.shape) * element.size();
  if (!c.Spend(1 + count / 8)) return std::nullopt;
  Table::Contents typed = {.element = element};
  for (int64_t i = 0; i < count; ++i) {
    const int64_t at = table.start * element.size() + i;
    const std::optional<ir::Scalar> scalar =
        open ? Fit(c, contents.literals[at], element.dtype, c.position) : contents.scalars[at];
    if (!scalar) return std::nullopt;
    typed.scalars.push_back(*scalar);
  }
  return Table{std::make_shared<const Table::Contents>(std::move(typed)), table.shape};
}

Value DeclaredTable(Context& c, std::string_view name, const v1::Type& type,
                    const Operand& operand) {
  const Type element = ElementType(c, type);
  const std::optional<Shape> shape = EvaluateShape(c, type.shape());
  if (!shape || !element.known() || operand.value.poison()) return {};
  const auto* table = operand.value.As<Table>();
  if (table == nullptr) {
    return c.Error(operand.position, name,
                   " needs a list of constants, as in [1, 2, 3]; for "
                   "anything else remove its type, or use var");
  }
  Regs given;
  for (const int64_t extent : table->shape) given.push_back(c.Index(extent));
  Require(
      c, AllEqual(c, given, shape->axes),
      Message().Add("the list has shape ").Add(given).Add(", but its type says ").Add(shape->axes));
  return TypedTable(c, *table, element);
}

std::optional<Array> TableArray(Context& c, const Table& table, const Type& element) {
  const bool open = !table.contents->element.known() && element.known();
  const Type type = open ? Type::Scalar(element.dtype) : NaturalType(*table.contents);
  if (!c.InPlan()) return DeclareTable(c, table, type);
  // Kernels take arrays in device memory, so one that holds the table writes it there.
  Shape shape = {{}, std::vector(table.shape.size(), 1)};
  for (const int64_t extent : table.shape) shape.axes.push_back(c.Index(extent));
  std::optional<Array> array = Allocate(c, "table", type, shape);
  if (!array) return std::nullopt;
  Generate(c, "table", true, c.Index(ElementCount(table.shape)), [&](Reg position) {
    const std::optional<Array> from = DeclareTable(c, table, type);
    const Value to = Import(c, *array, c.host);
    if (!from || to.poison()) return;
    const Regs extents(from->extents.begin(), from->extents.begin() + from->rank());
    const Access access = {Unflatten(c, position, extents), c.b().Bool(true)};
    Store(c, ElementAt(c, *to.As<Array>(), access),
          *Load(c, ElementAt(c, *from, access)).As<Data>());
  });
  array->writable = false;
  return array;
}

Value TableElement(Context& c, const Table& table, std::string_view name, const Regs& subscripts) {
  Table part = table;
  for (const Reg subscript : subscripts) {
    const std::optional<int64_t> known = c.Known(subscript);
    if (!known || *known < 0 || *known >= part.shape[0]) break;
    part.shape.erase(part.shape.begin());
    part.start += *known * ElementCount(part.shape);
  }
  if (part.shape.empty()) return ItemOf(c, *table.contents, part.start);
  if (part.shape.size() + subscripts.size() == table.shape.size()) return part;
  if (subscripts.size() < table.shape.size()) {
    std::optional<Array> array = TableArray(c, table, {});
    if (!array) return {};
    array->name = name;
    std::vector<Subscript> indices;
    for (const Reg subscript : subscripts) indices.push_back({.index = subscript});
    return Slice(c, *array, indices);
  }
  const auto read = [&c, table, subscripts, name = std::string(name)](const Type& type) -> Value {
    std::optional<Array> array = DeclareTable(c, table, type);
    if (!array) return {};
    array->name = name;
    return Load(c, CheckedElement(c, *array, subscripts));
  };
  if (table.contents->element.known()) return read(table.contents->element);
  return Deferred{table.contents->real, [read](DType dtype) {
                    const Value value = read(Type::Scalar(dtype));
                    return value.poison() ? std::nullopt
                                          : std::optional(value.As<Data>()->parts[0]);
                  }};
}

}  // namespace kiln::check
