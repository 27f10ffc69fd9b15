#include <algorithm>
#include <numeric>

#include "compiler/check/limits.h"
#include "compiler/check/lower.h"

namespace kiln::check {
namespace {

using AxisSpan = std::span<const Strided::Axis>;

AxisSpan GroupAxes(const Strided& view, size_t subscript) {
  const int first = std::reduce(view.groups.begin(), view.groups.begin() + subscript);
  return AxisSpan(view.axes).subspan(first, view.groups[subscript]);
}

Regs ExtentsOf(AxisSpan axes) {
  Regs extents;
  for (const Strided::Axis& axis : axes) extents.push_back(axis.extent);
  return extents;
}

Reg MulAdd(Context& c, Reg a, Reg b, Reg addend) {
  return c.Apply(Op::kAdd, {addend, c.Apply(Op::kMul, {a, b})});
}

Reg Advance(Context& c, Reg offset, AxisSpan axes, Reg index) {
  const Regs subscripts = Unflatten(c, index, ExtentsOf(axes));
  for (size_t i = 0; i < axes.size(); ++i)
    offset = MulAdd(c, subscripts[i], axes[i].stride, offset);
  return offset;
}

// The one stride that walks these axes in row-major order. The run fails if there is none.
Reg MergedStride(Context& c, const Array& array, AxisSpan axes, std::string_view action) {
  if (axes.empty()) return c.Index(1);
  Reg stride = axes.back().stride;
  Reg size = axes.back().extent;
  Reg merges = c.b().Bool(true);
  for (size_t i = axes.size() - 1; i-- > 0;) {
    const Reg follows = c.Apply(Op::kEqual, {axes[i].stride, c.Apply(Op::kMul, {size, stride})});
    if (c.Known(follows) != 1) {
      // The stride of an axis with one element means nothing.
      const Reg first = c.Apply(Op::kEqual, {size, c.Index(1)});
      const Reg single = c.Apply(Op::kEqual, {axes[i].extent, c.Index(1)});
      merges = c.Apply(Op::kAnd,
                       {merges, c.Apply(Op::kOr, {follows, c.Apply(Op::kOr, {first, single})})});
      stride = c.Apply(Op::kSelect, {first, axes[i].stride, stride});
    }
    size = c.Apply(Op::kMul, {size, axes[i].extent});
  }
  Require(c,
          c.Apply(Op::kOr, {merges, c.Apply(Op::kEqual, {c.Product(array.extents), c.Index(0)})}),
          Message().Add(absl::StrCat(c.frame->owner, ": cannot ", action, " ", array.name,
                                     ", whose elements are not evenly spaced; copy it into a "
                                     "temporary first")));
  return stride;
}

// One subscript of a slice: it stands for `start + i * step` with i below `count`, or for `start`.
struct Run {
  Reg start = 0;
  Reg step = 0;
  std::optional<Reg> count;
  bool all = false;
};

Run Resolve(Context& c, const Array& array, int axis, const Subscript& subscript, Reg& guard) {
  const Reg zero = c.Index(0);
  const Reg one = c.Index(1);
  const Reg extent = array.extents[axis];
  if (subscript.index) {
    guard = c.Apply(Op::kAnd, {guard, Check(c, array, axis, *subscript.index)});
    return {.start = *subscript.index};
  }
  const Reg step = subscript.step.value_or(one);
  const Reg down = c.Apply(Op::kLess, {step, zero});
  const Reg start = subscript.start
                        ? *subscript.start
                        : c.Apply(Op::kSelect, {down, c.Apply(Op::kSub, {extent, one}), zero});
  const Reg end =
      subscript.end ? *subscript.end : c.Apply(Op::kSelect, {down, c.Index(-1), extent});
  if (start == zero && end == extent && step == one) return {zero, one, extent, true};
  const Reg span = c.Apply(Op::kSub, {end, start});
  const Reg count = c.Apply(Op::kMax, {c.Apply(Op::kCeilDiv, {span, step}), zero});
  // The first and last elements must exist, unless there are none.
  const Reg empty = c.Apply(Op::kEqual, {count, zero});
  const Reg limit = c.Apply(Op::kSelect, {empty, one, extent});
  const Reg first = c.Apply(Op::kSelect, {empty, zero, start});
  const Reg last =
      c.Apply(Op::kSelect, {empty, zero, MulAdd(c, c.Apply(Op::kSub, {count, one}), step, start)});
  for (const Reg index : {first, last}) {
    guard = c.Apply(Op::kAnd,
                    {guard, Check(c, array.name, array.rank() > 1 ? axis : -1, index, limit)});
  }
  return {array.strided() ? first : start, step, count};
}

Array Derived(Array array, Regs extents, Strided view) {
  array.extents = std::move(extents);
  array.layout = std::move(view);
  array.whole = false;
  return array;
}

void AppendGroup(Strided& view, AxisSpan axes) {
  view.axes.insert(view.axes.end(), axes.begin(), axes.end());
  view.groups.push_back(static_cast<int>(axes.size()));
}

}  // namespace

Reg Check(Context& c, std::string_view name, int axis, Reg index, Reg extent) {
  const uint64_t site = c.Site({.name = std::string(name), .axis = axis});
  return c.b().Emit(Op::kCheck, {DType::kBool}, {index, extent}, site);
}

Reg Check(Context& c, const Array& array, int axis, Reg index) {
  return Check(c, array.name, array.rank() > 1 ? axis : -1, index, array.extents[axis]);
}

Regs Unflatten(Context& c, Reg position, const Regs& extents) {
  Regs subscripts(extents.size());
  for (size_t i = extents.size(); i-- > 1;) {
    subscripts[i] = c.Apply(Op::kRem, {position, extents[i]});
    position = c.Apply(Op::kDiv, {position, extents[i]});
  }
  if (!extents.empty()) subscripts[0] = position;
  return subscripts;
}

Access ToRoot(Context& c, const Mapped& mapped, Access access) {
  access.guard = c.Apply(Op::kAnd, {mapped.guard, access.guard});
  for (const Mapped::Step* step = mapped.steps.get(); step != nullptr; step = step->next.get()) {
    c.Spend();
    step->apply(access);
  }
  return access;
}

Place ElementAt(Context& c, const Array& array, const Access& access) {
  Place place = {array.element, std::make_shared<const Array>(array), {}, access.guard};
  const std::vector<int> sizes = array.element.Trailing();
  for (int part = 0; part < array.element.size(); ++part) {
    Access full = access;
    if (sizes.size() == 2) full.subscripts.push_back(c.Index(part / sizes.back()));
    if (!sizes.empty()) full.subscripts.push_back(c.Index(part % sizes.back()));
    if (const Strided* view = array.strided()) {
      Reg offset = view->offset;
      for (size_t i = 0; i < full.subscripts.size(); ++i) {
        offset = Advance(c, offset, GroupAxes(*view, i), full.subscripts[i]);
      }
      place.slots.push_back({offset});
    } else {
      full = ToRoot(c, *array.mapped(), std::move(full));
      place.guard = part == 0 ? full.guard : c.Apply(Op::kAnd, {place.guard, full.guard});
      place.slots.push_back(std::move(full.subscripts));
    }
  }
  return place;
}

Place CheckedElement(Context& c, const Array& array, const Regs& subscripts) {
  Reg guard = c.b().Bool(true);
  for (size_t i = 0; i < subscripts.size(); ++i) {
    guard = c.Apply(Op::kAnd, {guard, Check(c, array, static_cast<int>(i), subscripts[i])});
  }
  return ElementAt(c, array, {subscripts, guard});
}

Array RootArray(Context& c, Reg root, const Type& element, Regs extents) {
  Mapped mapped = {.root = root, .root_extents = extents, .guard = c.b().Bool(true)};
  mapped.along.resize(extents.size());
  std::iota(mapped.along.begin(), mapped.along.end(), 0);
  return {.element = element, .extents = std::move(extents), .layout = std::move(mapped)};
}

Array Remap(Context& c, Array array, Regs extents, std::vector<int> along,
            std::function<void(Access&)> apply) {
  auto& mapped = std::get<Mapped>(array.layout);
  const int depth = mapped.steps ? mapped.steps->depth + 1 : 1;
  if (depth > kMaxViewDepth) {
    c.Stop(absl::StrCat("views of views nest more than ", kMaxViewDepth,
                        " deep here; take this one from the array itself"));
  }
  mapped.steps = std::make_shared<const Mapped::Step>(std::move(apply), mapped.steps, depth);
  mapped.groups.clear();
  mapped.along = std::move(along);
  mapped.along.resize(extents.size(), -1);
  array.extents = std::move(extents);
  array.whole = false;
  return array;
}

Array Slice(Context& c, Array array, std::span<const Subscript> subscripts) {
  Reg guard = c.b().Bool(true);
  std::vector<Run> runs;
  Regs extents;
  for (int i = 0; i < array.extents.size(); ++i) {
    runs.push_back(
        Resolve(c, array, i, i < subscripts.size() ? subscripts[i] : Subscript{}, guard));
    if (runs.back().count) extents.push_back(*runs.back().count);
  }
  if (std::ranges::all_of(runs, &Run::all)) return array;
  if (const Strided* view = array.strided()) {
    Strided result = {.buffer = view->buffer, .offset = view->offset};
    for (size_t i = 0; i < runs.size(); ++i) {
      const AxisSpan axes = GroupAxes(*view, i);
      if (runs[i].all) {
        AppendGroup(result, axes);
      } else if (!runs[i].count) {
        result.offset = Advance(c, result.offset, axes, runs[i].start);
      } else {
        const Reg stride = MergedStride(c, array, axes, "slice the pack of");
        result.offset = MulAdd(c, runs[i].start, stride, result.offset);
        AppendGroup(result, {{{*runs[i].count, c.Apply(Op::kMul, {stride, runs[i].step})}}});
      }
    }
    return Derived(std::move(array), std::move(extents), std::move(result));
  }
  auto& mapped = std::get<Mapped>(array.layout);
  mapped.guard = c.Apply(Op::kAnd, {mapped.guard, guard});
  std::vector<int> along;
  std::vector<Mapped::Group> groups;
  for (size_t i = 0; i < runs.size(); ++i) {
    if (!runs[i].count) continue;
    along.push_back(c.Known(runs[i].step) == 1 ? mapped.along[i] : -1);
    if (!mapped.groups.empty()) groups.push_back(runs[i].all ? mapped.groups[i] : Mapped::Group{});
  }
  array =
      Remap(c, std::move(array), std::move(extents), std::move(along), [&c, runs](Access& access) {
        Regs outer;
        auto next = access.subscripts.begin();
        for (const Run& run : runs) {
          outer.push_back(run.count ? MulAdd(c, *next++, run.step, run.start) : run.start);
        }
        access.subscripts = std::move(outer);
      });
  std::get<Mapped>(array.layout).groups = std::move(groups);
  return array;
}

Array Permute(Context& c, Array array, const std::vector<int>& order) {
  std::vector<int> full = order;
  while (full.size() < array.extents.size()) full.push_back(static_cast<int>(full.size()));
  Regs extents;
  for (const int from : full) extents.push_back(array.extents[from]);
  if (const Strided* view = array.strided()) {
    Strided result = {.buffer = view->buffer, .offset = view->offset};
    for (const int from : full) AppendGroup(result, GroupAxes(*view, from));
    return Derived(std::move(array), std::move(extents), std::move(result));
  }
  const Mapped& mapped = *array.mapped();
  std::vector<int> along;
  std::vector<Mapped::Group> groups;
  for (const int from : full) {
    along.push_back(mapped.along[from]);
    if (!mapped.groups.empty()) groups.push_back(mapped.groups[from]);
  }
  array = Remap(c, std::move(array), std::move(extents), std::move(along), [full](Access& access) {
    const Regs inner = access.subscripts;
    for (size_t i = 0; i < full.size(); ++i) access.subscripts[full[i]] = inner[i];
  });
  std::get<Mapped>(array.layout).groups = std::move(groups);
  return array;
}

Array Reshape(Context& c, Array array, Regs extents) {
  const size_t rank = array.rank();
  const size_t new_rank = extents.size();
  const Regs old(array.extents.begin(), array.extents.begin() + rank);
  const Reg size = c.Product(old);
  // Dividing back shows that no product has wrapped.
  Reg fits = c.b().Bool(true);
  Reg product = c.Index(1);
  for (const Reg extent : extents) {
    const Reg next = c.Apply(Op::kMul, {product, extent});
    const Reg exact = c.Apply(Op::kEqual, {c.Apply(Op::kDiv, {next, extent}), product});
    fits = c.Apply(Op::kAnd, {fits, c.Apply(Op::kLessEqual, {c.Index(0), extent})});
    fits = c.Apply(Op::kAnd,
                   {fits, c.Apply(Op::kOr, {exact, c.Apply(Op::kEqual, {extent, c.Index(0)})})});
    product = next;
  }
  Message message = Message().Add(absl::StrCat("cannot reshape ", array.name));
  if (c.writer == &c.host) {
    message.text[0].insert(0, absl::StrCat(c.frame->owner, ": "));
    message.Add(" from ").Add(old).Add(" to ").Add(extents).Add(
        "; both must hold as many elements");
  } else {
    message.Add(", which holds ").Add(size).Add(" elements, to extents whose product is ");
    message.Add(product).Add("; the two must agree, and no extent may be negative");
  }
  const Reg guard =
      Require(c, c.Apply(Op::kAnd, {fits, c.Apply(Op::kEqual, {product, size})}), message);
  const Regs leading = extents;
  extents.insert(extents.end(), array.extents.begin() + rank, array.extents.end());
  if (const Strided* view = array.strided()) {
    const AxisSpan axes = view->axes;
    const size_t trailing = array.extents.size() - rank;
    Reg stride = MergedStride(c, array, axes.first(axes.size() - trailing), "reshape");
    Strided result = {view->buffer, view->offset, {}, std::vector(extents.size(), 1)};
    result.axes.resize(new_rank);
    for (size_t i = new_rank; i-- > 0;) {
      result.axes[i] = {extents[i], stride};
      stride = c.Apply(Op::kMul, {stride, extents[i]});
    }
    result.axes.insert(result.axes.end(), axes.end() - trailing, axes.end());
    return Derived(std::move(array), std::move(extents), std::move(result));
  }
  auto& mapped = std::get<Mapped>(array.layout);
  mapped.guard = c.Apply(Op::kAnd, {mapped.guard, guard});
  return Remap(c, std::move(array), std::move(extents), {}, [&c, old, leading](Access& access) {
    Reg position = c.Index(0);
    for (size_t i = 0; i < leading.size(); ++i) {
      position = MulAdd(c, position, leading[i], access.subscripts[i]);
    }
    Regs outer = Unflatten(c, position, old);
    outer.insert(outer.end(), access.subscripts.begin() + leading.size(), access.subscripts.end());
    access.subscripts = std::move(outer);
  });
}

}  // namespace kiln::check
