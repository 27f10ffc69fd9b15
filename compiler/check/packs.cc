#include <algorithm>
#include <iterator>
#include <memory>
#include <numeric>

#include "compiler/check/lower.h"

namespace kiln::check {
namespace {

Regs AxesOfSubscript(const Array& array, size_t subscript) {
  const std::vector<Mapped::Group>& groups = array.mapped()->groups;
  return groups.empty() || groups[subscript].count == 1 ? Regs{array.extents[subscript]}
                                                        : groups[subscript].extents();
}

// Adjacent axes that share a subscript both before and after they are grouped anew.
struct Piece {
  size_t before = 0;
  size_t after = 0;
  Reg extent = 0;
};

std::vector<Piece> CutIntoPieces(Context& c, const Array& array, const std::vector<int>& groups) {
  const std::vector<int> old = Groups(array);
  std::vector<Piece> pieces;
  size_t after = 0;
  int taken = 0;
  for (size_t before = 0; before < old.size(); ++before) {
    for (int first = 0; first < old[before];) {
      for (; taken == groups[after]; taken = 0) ++after;
      const int count = std::min(old[before] - first, groups[after] - taken);
      Reg extent = array.extents[before];
      if (count < old[before]) {
        const Regs axes = AxesOfSubscript(array, before);
        extent = c.Product({axes.begin() + first, axes.begin() + first + count});
      }
      pieces.push_back({before, after, extent});
      first += count;
      taken += count;
    }
  }
  return pieces;
}

Array RegroupMapped(Context& c, const Array& array, const std::vector<int>& groups) {
  const std::vector<Piece> pieces = CutIntoPieces(c, array, groups);
  std::vector<Regs> parts(groups.size());
  for (const Piece& piece : pieces) parts[piece.after].push_back(piece.extent);
  Regs extents;
  extents.reserve(parts.size());
  for (const Regs& part : parts) extents.push_back(c.Product(part));
  const auto apply = [&c, pieces, parts, rank = array.extents.size()](Access& access) {
    Regs digits;
    for (size_t i = 0; i < parts.size(); ++i) {
      std::ranges::copy(Unflatten(c, access.subscripts[i], parts[i]), std::back_inserter(digits));
    }
    access.subscripts.assign(rank, c.Index(0));
    for (size_t i = 0; i < pieces.size(); ++i) {
      Reg& outer = access.subscripts[pieces[i].before];
      outer = c.Apply(Op::kAdd, {c.Apply(Op::kMul, {outer, pieces[i].extent}), digits[i]});
    }
  };
  Array result = Remap(c, array, std::move(extents), {}, apply);
  // Found once, or views of views would ask an exponential number of times.
  const auto source = std::make_shared<std::pair<Array, std::optional<Regs>>>(array, std::nullopt);
  int first = 0;
  for (const int count : groups) {
    std::get<Mapped>(result.layout).groups.emplace_back(count, [source, first, count] {
      auto& [whole, axes] = *source;
      if (!axes) axes = Axes(whole);
      return Regs(axes->begin() + first, axes->begin() + first + count);
    });
    first += count;
  }
  return result;
}

}  // namespace

Regs Axes(const Array& array) {
  Regs axes;
  if (const Strided* view = array.strided()) {
    for (const Strided::Axis& axis : view->axes) axes.push_back(axis.extent);
    return axes;
  }
  for (size_t i = 0; i < array.extents.size(); ++i) {
    std::ranges::copy(AxesOfSubscript(array, i), std::back_inserter(axes));
  }
  return axes;
}

std::vector<int> Groups(const Array& array) {
  if (const Strided* view = array.strided()) return view->groups;
  std::vector<int> counts;
  for (const Mapped::Group& group : array.mapped()->groups) counts.push_back(group.count);
  counts.resize(array.extents.size(), 1);
  return counts;
}

Array Regroup(Context& c, Array array, const std::vector<int>& groups) {
  if (Groups(array) == groups) return array;
  auto* view = std::get_if<Strided>(&array.layout);
  if (view == nullptr) return RegroupMapped(c, array, groups);
  const Regs axes = Axes(array);
  array.extents.clear();
  auto next = axes.begin();
  for (const int count : groups) {
    array.extents.push_back(c.Product({next, next + count}));
    next += count;
  }
  view->groups = groups;
  return array;
}

Array Flatten(Context& c, const Array& array) {
  const std::vector<int> old = Groups(array);
  const int trailing = static_cast<int>(array.element.Trailing().size());
  std::vector<int> groups(1 + trailing, 1);
  groups[0] = std::reduce(old.begin(), old.end()) - trailing;
  return Regroup(c, array, groups);
}

}  // namespace kiln::check
