#include <algorithm>
#include <ranges>

#include "compiler/check/limits.h"
#include "compiler/check/lower.h"

namespace kiln::check {
namespace {

Place FlatElement(Context& c, const Array& flat, Reg position) {
  return ElementAt(c, flat, {{position}, c.b().Bool(true)});
}

// Calls `body` for each position, with the flat arrays as it must see them: in a kernel if they are
// the plan's, and otherwise in a loop.
void ForEachPosition(Context& c, std::string_view name, bool implicit, std::vector<Array> arrays,
                     Origin* zeroed, absl::FunctionRef<void(std::vector<Array>&, Reg)> body) {
  const Reg count = arrays[0].extents[0];
  if (!std::ranges::all_of(arrays, [](const Array& array) { return array.strided() != nullptr; })) {
    c.b().For(c.Index(0), count, c.Index(1),
              [&](Reg, Reg position) { c.Inside([&] { body(arrays, position); }); });
    return;
  }
  const auto kernel = [&](Reg position) {
    for (Array& array : arrays) {
      array.name = &array == &arrays.back() ? "to" : "from";
      array = *Import(c, array, c.host).As<Array>();
    }
    body(arrays, position);
  };
  Generate(c, c.InLibrary() && !implicit ? c.frame->owner : name, implicit, count, kernel, zeroed);
}

void FillAs(Context& c, const Array& array, const Data& value, Origin* zeroed) {
  const Writer& home = *c.writer;
  ForEachPosition(c, zeroed ? "zero" : "fill", zeroed != nullptr, {Flatten(c, array)}, zeroed,
                  [&](std::vector<Array>& arrays, Reg position) {
                    Store(c, FlatElement(c, arrays[0], position),
                          *Import(c, value, home).As<Data>());
                  });
}

Array AsScalars(Array array) {
  array.element = Type::Scalar(array.element.dtype);
  return array;
}

bool AddTrailing(Context& c, std::string_view name, const Type& element, Shape& shape) {
  for (const int extent : element.Trailing()) {
    shape.axes.push_back(c.Index(extent));
    shape.groups.push_back(1);
  }
  if (std::max(shape.axes.size(), shape.groups.size()) <= ir::kMaxRank) return true;
  c.Error(c.position, name, " would have more than ", ir::kMaxRank, " axes; merge some");
  return false;
}

std::optional<Array> FixedArray(Context& c, std::string_view name, const Type& element, Shape shape,
                                bool shared) {
  if (!AddTrailing(c, name, element, shape)) return std::nullopt;
  const int64_t limit = shared ? kMaxSharedBytes : kMaxLocalBytes;
  int64_t bytes = element.known() ? ir::Bytes(element.dtype) : 1;
  for (const Reg axis : shape.axes) {
    const std::optional<int64_t> extent = c.Known(axis);
    if (!extent && c.lone_fn) return std::nullopt;
    if (!extent || *extent < 1) {
      c.Error(c.position, "the shape of ", name,
              " must be positive and known at compile time, as it is ",
              shared ? "shared" : "one thread's",
              " memory; use a number, a const, or a generic such as <const N = 16>",
              shared ? "" : ", or declare it outside the parallel loop");
      return std::nullopt;
    }
    bytes = std::min(bytes * std::min(*extent, limit + 1), limit + 1);
  }
  int64_t& total = shared ? c.launch->shared_bytes : c.writer->local_bytes;
  if (total + bytes > limit) {
    c.Error(c.position, name, " takes the kernel's ", shared ? "shared" : "local", " arrays past ",
            limit >> 10, " KiB; make it smaller, or pass an array");
    return std::nullopt;
  }
  total += bytes;
  const ir::Type type = {element.dtype, shared ? ir::Type::Kind::kShared : ir::Type::Kind::kLocal};
  const Reg root = shared ? c.b().NewValue(type) : c.b().Emit(Op::kLocal, type, shape.axes);
  if (shared) c.launch->shared.push_back({Op::kShared, {root}, shape.axes, 0, {}, c.position});
  Array array = Regroup(c, RootArray(c, root, element, shape.axes), shape.groups);
  array.name = name;
  array.writable = true;
  return array;
}

Reg IsRowMajor(Context& c, const Strided& view) {
  Reg all = c.b().Bool(true);
  Reg stride = c.Index(1);
  for (const Strided::Axis& axis : std::views::reverse(view.axes)) {
    const Reg single = c.Apply(Op::kEqual, {axis.extent, c.Index(1)});
    const Reg dense = c.Apply(Op::kEqual, {axis.stride, stride});
    all = c.Apply(Op::kAnd, {all, c.Apply(Op::kOr, {single, dense})});
    stride = c.Apply(Op::kMul, {stride, axis.extent});
  }
  return all;
}

}  // namespace

Message& Message::Add(std::string_view piece) {
  text.back() += piece;
  return *this;
}

Message& Message::Add(Reg value) {
  values.push_back(value);
  text.emplace_back();
  return *this;
}

Message& Message::Add(const Regs& shape) {
  Add("[");
  for (size_t i = 0; i < shape.size(); ++i) Add(i == 0 ? "" : ", ").Add(shape[i]);
  return Add("]");
}

Reg Require(Context& c, Reg condition, const Message& message) {
  const std::optional<int64_t> known = c.Known(condition);
  if (known == 1) return condition;
  // A kernel's fault carries two numbers, and a compile error only constants.
  const bool in_plan = c.writer == &c.host;
  const size_t room = known ? 0 : in_plan ? message.values.size() : 2;
  ir::Site site = {.text = {message.text[0]}};
  Regs operands = {condition};
  for (size_t i = 0; i < message.values.size(); ++i) {
    const std::optional<int64_t> value = c.Known(message.values[i]);
    if (value || operands.size() > room) {
      site.text.back() += value ? absl::StrCat(*value) : "?";
    } else {
      operands.push_back(message.values[i]);
      site.text.emplace_back();
    }
    site.text.back() += message.text[i + 1];
  }
  if (known) {
    c.Error(c.position, site.text[0]);
  } else if (in_plan) {
    c.b().Do(Op::kRequire, operands, c.Site(std::move(site)));
  } else {
    site.bad_shape = true;
    operands.resize(3, c.Index(0));
    return c.b().Emit(Op::kAssert, {DType::kBool}, operands, c.Site(std::move(site)));
  }
  return c.b().Bool(true);
}

Reg RequireEqual(Context& c, const Regs& a, const Regs& b, const Message& all,
                 absl::FunctionRef<Message(size_t)> one) {
  if (c.writer == &c.host || a.size() != b.size()) return Require(c, AllEqual(c, a, b), all);
  Reg guard = c.b().Bool(true);
  for (size_t i = 0; i < a.size(); ++i) {
    guard = c.Apply(Op::kAnd, {guard, Require(c, c.Apply(Op::kEqual, {a[i], b[i]}), one(i))});
  }
  return guard;
}

Reg AllEqual(Context& c, const Regs& a, const Regs& b) {
  Reg all = c.b().Bool(a.size() == b.size());
  for (size_t i = 0; i < std::min(a.size(), b.size()); ++i) {
    all = c.Apply(Op::kAnd, {all, c.Apply(Op::kEqual, {a[i], b[i]})});
  }
  return all;
}

std::optional<Shape> EvaluateShape(Context& c, const v1::Shape& shape) {
  Shape result;
  for (const v1::Dimension& dimension : shape.dimensions()) {
    if (!dimension.pack()) {
      const std::optional<Reg> extent = ToIndex(c, Evaluate(c, dimension.extent()), "a dimension");
      if (!extent) continue;
      result.axes.push_back(*extent);
      result.groups.push_back(1);
      continue;
    }
    const std::string_view name = c.frame->unit->PlainName(dimension.extent());
    const Binding* binding = c.Find(name);
    if (binding != nullptr && binding->value.As<Pack>()) {
      const Regs extents = Import(c, binding->value, *binding->home).As<Pack>()->extents;
      result.axes.insert(result.axes.end(), extents.begin(), extents.end());
      result.groups.push_back(static_cast<int>(extents.size()));
    } else if (binding == nullptr || !binding->value.poison()) {
      c.Error(c.Locate(c.frame->unit->expression(dimension.extent()).position()), name,
              " is not a pack; bind it in a parameter first, as in x: [..", name, "]f32");
    }
  }
  return result.groups.size() == shape.dimensions_size() ? std::optional(result) : std::nullopt;
}

std::optional<Array> Allocate(Context& c, std::string_view name, const Type& element, Shape shape) {
  if (!AddTrailing(c, name, element, shape)) return std::nullopt;
  for (const Reg extent : shape.axes) {
    if (c.Known(extent).value_or(0) >= 0) continue;
    c.Error(c.position, name, " would have the extent ", *c.Known(extent),
            "; none may be negative");
    return std::nullopt;
  }
  Strided view = {.buffer = c.b().Emit(Op::kAllocate, {element.dtype, ir::Type::Kind::kBuffer},
                                       shape.axes, c.Site({.name = std::string(name)})),
                  .offset = c.Index(0),
                  .axes = std::vector<Strided::Axis>(shape.axes.size())};
  Reg stride = c.Index(1);
  for (size_t i = shape.axes.size(); i-- > 0;) {
    view.axes[i] = {shape.axes[i], stride};
    stride = c.Apply(Op::kMul, {stride, shape.axes[i]});
    c.extents.insert(shape.axes[i]);
  }
  Origin* origin = c.ledger.Add({.name = std::string(name)});
  return Regroup(c, {std::string(name), element, {}, std::move(view), true, origin}, shape.groups);
}

std::optional<Array> NewArray(Context& c, std::string_view name, const Type& element, Shape shape,
                              bool shared) {
  if (!c.InPlan()) return FixedArray(c, name, element, std::move(shape), shared);
  std::optional<Array> array = Allocate(c, name, element, std::move(shape));
  if (array) Zero(c, *array);
  return array;
}

void Zero(Context& c, const Array& array) {
  FillAs(c, AsScalars(array), Zeros(c, Type::Scalar(array.element.dtype)), array.origin);
}

void Fill(Context& c, const Array& array, const Data& value) { FillAs(c, array, value, nullptr); }

void Copy(Context& c, const Operand& source, const Array& to, bool implicit) {
  const Array& from = *source.value.As<Array>();
  NoteWrite(c, to, Op::kStore);
  if (!from.element.known() || !to.element.known()) return;
  if (from.element.dtype != to.element.dtype) {
    c.Error(source.position, "cannot copy ", Name(from.element), " elements into ", to.name,
            ", which holds ", Name(to.element), "; convert them in a loop");
    return;
  }
  if (c.open_ranks && Axes(from).size() != Axes(to).size()) return;
  const Reg guard =
      RequireEqual(c, Axes(from), Axes(to),
                   Message()
                       .Add(absl::StrCat("copy: ", from.name, " has shape "))
                       .Add(Axes(from))
                       .Add(absl::StrCat(", but ", to.name, " has shape "))
                       .Add(Axes(to)),
                   [&](size_t axis) {
                     return Message()
                         .Add(absl::StrCat("copy: axis ", axis, " of ", from.name, " has extent "))
                         .Add(Axes(from)[axis])
                         .Add(absl::StrCat(", but that of ", to.name, " has "))
                         .Add(Axes(to)[axis]);
                   });
  if (Axes(from).size() != Axes(to).size()) return;
  // There a failed test does not end the run at once.
  const bool on_device = c.writer != &c.host;
  std::vector<Array> arrays = {Flatten(c, AsScalars(from)), Flatten(c, AsScalars(to))};
  arrays[1].extents = arrays[0].extents;
  if (from.strided() && to.strided()) {
    arrays = {Receive(c, arrays[0], from.name, false), Receive(c, arrays[1], to.name, true)};
    RequireDisjoint(c, "copy", arrays, false);
  }
  ForEachPosition(c, "copy", implicit, arrays, nullptr,
                  [&](std::vector<Array>& flat, Reg position) {
                    const Access access = {{position}, c.b().Bool(true)};
                    Place target = ElementAt(c, flat[1], access);
                    if (on_device) target.guard = c.Apply(Op::kAnd, {target.guard, guard});
                    Store(c, target, *Load(c, ElementAt(c, flat[0], access)).As<Data>());
                  });
}

void Send(Context& c, Op op, std::string_view name, const Operand& operand) {
  const uint64_t site = c.Site({.name = std::string(name)});
  std::optional<Array> array;
  if (operand.value.As<Array>() || operand.value.As<Table>()) {
    array = ToArray(c, operand, name);
  } else if (const std::optional<Data> data = Typed(c, operand, "what is sent")) {
    if (data->type.scalar()) {
      c.b().Do(op, data->parts, site);
    } else if (data->type.kind > Type::Kind::kMatrix) {
      c.Error(operand.position, "cannot send a whole ", Name(data->type), "; send each field");
    } else {
      array = Allocate(c, name, data->type, {});
      if (array) Store(c, ElementAt(c, *array, {{}, c.b().Bool(true)}), *data);
    }
  }
  if (!array) return;
  const Regs axes = Axes(*array);
  const auto send = [&](const Array& dense) {
    Regs operands = {dense.strided()->buffer, dense.strided()->offset};
    operands.insert(operands.end(), axes.begin(), axes.end());
    c.b().Do(op, operands, site);
  };
  const auto gather = [&] {
    const Type element = Type::Scalar(array->element.dtype);
    if (const auto dense = Allocate(c, name, element, {axes, std::vector(axes.size(), 1)})) {
      Copy(c, operand.With(*array), *dense, true);
      send(*dense);
    }
  };
  Ledger::Observe(array->origin);
  c.If(IsRowMajor(c, *array->strided()), [&] { send(*array); }, gather);
}

}  // namespace kiln::check
