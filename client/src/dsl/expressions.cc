// The builder's leaves and expressions.

#include <array>
#include <charconv>
#include <cmath>
#include <limits>
#include <utility>

#include "absl/strings/str_cat.h"
#include "client/src/dsl/trace.h"
#include "compiler/lang/limits.h"
#include "compiler/lang/text.h"

namespace kiln::dsl::internal {
namespace {

Term Leaf(Step step) {
  const Where where = step.where;
  step.fixed = true;
  return {Append(std::move(step)), where};
}

// The double with the fewest digits that rounds to `value`, so that 0.1f prints as 0.1.
double Shortest(float value) {
  std::array<char, 32> text{};
  const char* end = std::to_chars(text.data(), text.data() + text.size(), value).ptr;
  double shortest = value;
  std::from_chars(text.data(), end, shortest);
  return static_cast<float>(shortest) == value ? shortest : value;
}

// The least magnitude that rounds to infinity.
double Overflow(Dtype dtype) {
  // clang-format off
  switch (dtype) {
    case Dtype::kF16: return 0x1.ffep15;
    case Dtype::kBF16: return 0x1.ffp127;
    case Dtype::kF32: return 0x1.ffffffp127;
    default: return std::numeric_limits<double>::infinity();
  }
  // clang-format on
}

// The number as a value of the type, or nothing if it is outside its range.
template <typename T>
std::optional<Scalar> Fitted(Dtype dtype, T number) {
  if (dtype >= Dtype::kF16) {
    const auto real = static_cast<double>(number);
    if (std::isfinite(real) && std::abs(real) >= Overflow(dtype)) return std::nullopt;
    return dtype == Dtype::kF32 ? Shortest(static_cast<float>(number)) : real;
  }
  if constexpr (std::same_as<T, int64_t> || std::same_as<T, uint64_t>) {
    const bool is_signed = dtype <= Dtype::kI64;
    const uint64_t highest = ~uint64_t{0} >> (64 - 8 * SizeOf(dtype) + (is_signed ? 1 : 0));
    const int64_t lowest = is_signed ? -1 - static_cast<int64_t>(highest) : 0;
    if (std::cmp_less(number, lowest) || std::cmp_greater(number, highest)) return std::nullopt;
  }
  return number;
}

Scalar Fit(Dtype dtype, const Scalar& value, Where where) {
  const auto fitted = std::visit([&](auto number) { return Fitted(dtype, number); }, value);
  if (!fitted) {
    Refuse(where, absl::StrCat(ToString(value), " does not fit ", Name(dtype),
                               "; use a wider type, or Cast it"));
  }
  return *fitted;
}

}  // namespace

Term Constant(Dtype dtype, Scalar value, Where where) {
  return Leaf({.kind = Kind::kLiteral,
               .where = where,
               .type = {dtype},
               .number = Fit(dtype, value, where)});
}

Term Count(Scalar value, Where where) {
  return Leaf({.kind = Kind::kCount, .where = where, .number = Fit(Dtype::kI64, value, where)});
}

Term Text(std::string_view text, Where where) {
  if (text.size() > lang::kMaxTextBytes || lang::ValidUtf8Prefix(text) != text.size()) {
    Refuse(where, absl::StrCat("a string must be UTF-8, and at most ", lang::kMaxTextBytes,
                               " bytes long"));
  }
  return Leaf({.kind = Kind::kText, .where = where, .text = std::string(text)});
}

Term TypeName(Type type, Where where) {
  return Leaf({.kind = Kind::kType, .where = where, .type = type});
}

Node Builtin(std::string_view name, Where where) {
  return Append({.kind = Kind::kBuiltin, .where = where, .text = std::string(name)});
}

Node Unary(std::string_view op, Term operand) {
  return Append({.kind = Kind::kUnary, .where = operand.where, .text = std::string(op)}, {operand});
}

Node Binary(std::string_view op, Term left, Term right) {
  return Append({.kind = Kind::kBinary, .where = left.where, .text = std::string(op)},
                {left, right});
}

Mark Here(Where where) { return Trace::Current(where).Here(); }

void Yield(Term condition) {
  Append({.kind = Kind::kYield, .where = condition.where}, {condition});
}

Node Logical(std::string_view op, Term left, Mark mark, Term right) {
  Trace& trace = Trace::Current(left.where);
  const Id first = trace.Use(left);
  const Id block = trace.Nest(mark, left.where, [&] { Yield(right); });
  return trace.NodeOf(trace.Add({.kind = Kind::kLogical,
                                 .where = left.where,
                                 .text = std::string(op),
                                 .operands = {first},
                                 .blocks = {block},
                                 .weight = trace[trace.block(block).back()].weight,
                                 .acts = trace.Here().epoch != mark.epoch},
                                mark.epoch));
}

Node Math(std::string_view name, Terms operands) {
  return Append({.kind = Kind::kMath, .where = operands.begin()->where, .text = std::string(name)},
                operands);
}

Node Call(std::string_view name, Terms generics, Terms operands, Where where) {
  return Append({.kind = Kind::kCall, .where = where, .text = std::string(name)}, operands,
                generics);
}

Node Collective(std::string_view name, Terms operands) {
  return Append(
      {.kind = Kind::kCollective, .where = operands.begin()->where, .text = std::string(name)},
      operands);
}

Node Convert(Type type, Terms operands) {
  return Append({.kind = Kind::kConvert, .where = operands.begin()->where, .type = type}, operands);
}

Node Read(Term variable) {
  return Append({.kind = Kind::kRead, .where = variable.where}, {variable});
}

Node Subscript(Term array, Terms subscripts) {
  Trace& trace = Trace::Current(array.where);
  Ids operands = trace.Use(subscripts);
  operands.insert(operands.begin(), trace.Use(array));
  return trace.NodeOf(
      trace.Add({.kind = Kind::kIndex, .where = array.where, .operands = std::move(operands)}));
}

Node ComponentAt(Term vector, Term position) {
  return Append({.kind = Kind::kIndex, .where = vector.where, .form = Step::Form::kComponent},
                {vector, position});
}

Term MakeRange(Term start, Term end, Term step, Where where) {
  return {Append({.kind = Kind::kRange, .where = where}, {start, end, step}), where};
}

}  // namespace kiln::dsl::internal
