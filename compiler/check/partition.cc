// A partition reads a position in an array as a number in mixed radix. Some digits come from the
// thread's number and the others are its subscripts, so no two threads reach the same element.

#include <algorithm>
#include <array>
#include <map>

#include "absl/strings/numbers.h"
#include "compiler/check/builtins.h"

namespace kiln::check {
namespace {

constexpr std::string_view kPartitionExample =
    "partition(x, locals = [3], threads = [2, 2], order = [t1, i0, t0])";

struct Digit {
  bool thread = false;
  size_t dimension = 0;
  bool reversed = false;
  Reg size = 0;
  Reg weight = 0;
};

std::optional<Regs> IndexList(Context& c, uint32_t id, std::string_view name) {
  const v1::Expression& expression = c.frame->unit->expression(id);
  if (!expression.has_list() || expression.list().elements_size() > 2 * ir::kMaxRank) {
    c.Error(c.Locate(expression.position()), name, " must be written as a short list, as in ",
            kPartitionExample);
    return std::nullopt;
  }
  Regs values;
  for (const uint32_t element : expression.list().elements()) {
    const Operand operand = Evaluate(c, element);
    const std::optional<Reg> value = ToIndex(c, operand, absl::StrCat("each of ", name));
    if (!value) return std::nullopt;
    if (c.Known(*value).value_or(0) < 0) {
      c.Error(operand.position, "none of ", name, " may be negative");
      return std::nullopt;
    }
    values.push_back(c.Apply(Op::kMax, {*value, c.Index(0)}));
  }
  return values;
}

// Reads `[t1, -i0, t0]`.
std::optional<std::vector<Digit>> ParseOrder(Context& c, uint32_t id, const Regs& locals,
                                             const Regs& threads) {
  const Unit& unit = *c.frame->unit;
  std::vector<Digit> digits;
  absl::flat_hash_set<std::pair<bool, size_t>> seen;
  for (const uint32_t element : unit.expression(id).list().elements()) {
    const v1::Expression::Unary& unary = unit.expression(element).unary();
    Digit digit = {.reversed = unary.op() == v1::OPERATOR_NEGATE};
    const std::string_view name = unit.PlainName(digit.reversed ? unary.operand() : element);
    digit.thread = name.starts_with('t');
    const Regs& sizes = digit.thread ? threads : locals;
    if ((!digit.thread && !name.starts_with('i')) ||
        !absl::SimpleAtoi(name.substr(1), &digit.dimension) || digit.dimension >= sizes.size() ||
        !seen.emplace(digit.thread, digit.dimension).second) {
      digits.clear();
      break;
    }
    digit.size = sizes[digit.dimension];
    digits.push_back(digit);
  }
  if (digits.size() == locals.size() + threads.size()) return digits;
  std::string names;
  for (size_t i = 0; i < locals.size(); ++i) absl::StrAppend(&names, "i", i, ", ");
  for (size_t i = 0; i < threads.size(); ++i) absl::StrAppend(&names, "t", i, ", ");
  c.Error(c.Locate(unit.expression(id).position()), "order must list ", names,
          "each once and fastest first, with a minus to reverse one");
  return std::nullopt;
}

// Distinct for all the threads that can reach the array.
Reg ThreadNumber(Context& c, const Array& array) {
  const Launch& launch = *c.launch;
  const Regs& sizes = launch.grid_operands;
  const Regs& ids = launch.grid_arguments;
  Reg number = c.Index(0);
  const auto append = [&](Reg id, Reg count) {
    number = c.Apply(Op::kAdd, {c.Apply(Op::kMul, {number, count}), id});
  };
  if (!launch.workgroup) {
    for (size_t i = 0; i < sizes.size(); i += 2) {
      append(c.Apply(Op::kSub, {ids[1 + i / 2], sizes[i]}),
             c.Apply(Op::kSub, {sizes[i + 1], sizes[i]}));
    }
    return number;
  }
  const bool global = array.mapped()->parameter >= 0;
  for (int axis = 2; axis >= 0 && global; --axis) {
    if (c.Known(sizes[axis]) != 1) append(ids[1 + axis], sizes[axis]);
  }
  for (int axis = 2; axis >= 0; --axis) {
    const int count = launch.kernel.threads[axis];
    if (count != 1) append(ids[4 + axis], c.Index(count));
  }
  return number;
}

}  // namespace

Value Partition(Context& c, const Request& request) {
  constexpr std::array<std::string_view, 6> kNames = {"locals",  "threads", "order",
                                                      "padding", "offset",  "thread"};
  const Arguments& arguments = request.call.arguments();
  std::map<std::string_view, uint32_t> given;
  bool valid = arguments[0].name().empty();
  for (int i = 1; i < arguments.size(); ++i) {
    valid = valid && std::ranges::count(kNames, arguments[i].name()) > 0 &&
            given.emplace(arguments[i].name(), arguments[i].value()).second;
  }
  if (!valid || !given.contains("locals") || !given.contains("threads") ||
      !given.contains("order")) {
    return c.Error(c.position, "wrong arguments for partition; write it as in ", kPartitionExample,
                   ", with padding, offset and thread if you need them");
  }
  const std::optional<Array> array = ToArray(c, Evaluate(c, arguments[0].value()), request.What(0));
  const std::optional<Regs> locals = IndexList(c, given["locals"], "locals");
  const std::optional<Regs> threads = IndexList(c, given["threads"], "threads");
  if (!array || !locals || !threads) return {};
  std::optional<std::vector<Digit>> digits = ParseOrder(c, given["order"], *locals, *threads);
  if (!digits) return {};
  const auto scalar = [&](std::string_view name) {
    return ToIndex(c, Evaluate(c, given[name]), name);
  };
  const std::optional<Regs> padding = given.contains("padding")
                                          ? IndexList(c, given["padding"], "padding")
                                          : Regs(digits->size(), c.Index(0));
  const std::optional<Reg> offset = given.contains("offset") ? scalar("offset") : c.Index(0);
  const std::optional<Reg> thread =
      given.contains("thread") ? scalar("thread") : ThreadNumber(c, *array);
  if (!padding || !offset || !thread) return {};
  if (padding->size() != digits->size()) {
    return c.Error(c.position, "padding needs one number for each name in order; use 0 for none");
  }
  const Array flat = Flatten(c, *array);
  Regs extents = *locals;
  extents.insert(extents.end(), flat.extents.begin() + 1, flat.extents.end());
  if (extents.size() > ir::kMaxRank) {
    return c.Error(c.position, "an array has at most ", ir::kMaxRank, " axes; merge some locals");
  }

  Reg weight = c.Index(1);
  for (size_t i = 0; i < digits->size(); ++i) {
    Digit& digit = (*digits)[i];
    digit.weight = weight;
    weight = c.Apply(Op::kMul, {weight, c.Apply(Op::kAdd, {digit.size, (*padding)[i]})});
  }
  Regs coordinates = Unflatten(c, *thread, {threads->rbegin(), threads->rend()});
  std::ranges::reverse(coordinates);
  // A thread that the partition has no place for may exist, as long as it touches nothing.
  const auto apply = [=, &c, rank = locals->size(), count = c.Product(*threads), name = array->name,
                      extent = flat.extents[0]](Access& access) {
    Reg position = *offset;
    for (const Digit& digit : *digits) {
      Reg value = (digit.thread ? coordinates : access.subscripts)[digit.dimension];
      if (digit.reversed)
        value = c.Apply(Op::kSub, {c.Apply(Op::kSub, {digit.size, c.Index(1)}), value});
      position = c.Apply(Op::kAdd, {position, c.Apply(Op::kMul, {value, digit.weight})});
    }
    const Reg placed = Check(c, "the threads of the partition of " + name, -1, *thread, count);
    const Reg inside = Check(c, name, -1, position, extent);
    access.guard = c.Apply(Op::kAnd, {access.guard, c.Apply(Op::kAnd, {placed, inside})});
    access.subscripts.erase(access.subscripts.begin() + 1, access.subscripts.begin() + rank);
    access.subscripts[0] = position;
  };
  return Remap(c, flat, std::move(extents), {}, apply);
}

}  // namespace kiln::check
