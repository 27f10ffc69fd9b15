// The facts of the grammar that the parser, the validator and the printer share.
#pragma once

#include <algorithm>
#include <array>
#include <cstdint>
#include <string_view>

#include "kiln/v1/ir.pb.h"

namespace kiln::lang {

// Every other keyword is one only in its place.
inline constexpr auto kReservedWords = std::to_array<std::string_view>(
    {"assert", "break", "continue", "else", "false", "for", "if", "let", "print", "return",
     "switch", "true", "trusted", "var", "while"});

constexpr bool IsReserved(std::string_view word) {
  return std::ranges::find(kReservedWords, word) != kReservedWords.end();
}

inline constexpr std::string_view kLibraryPrefix = "std.";

// From the loosest to the tightest, as in Rust.
enum class Precedence : uint8_t {
  kNone,
  kOr,
  kAnd,
  kCompare,
  kBitOr,
  kBitXor,
  kBitAnd,
  kShift,
  kSum,
  kProduct,
  kPrefix,
  kPostfix,
};

constexpr Precedence Tighter(Precedence precedence) {
  return static_cast<Precedence>(static_cast<int>(precedence) + 1);
}

struct OperatorInfo {
  v1::Operator op;
  std::string_view text;
  Precedence precedence;
  // With `=` after it, it updates a variable or an element.
  bool assigns = false;

  constexpr bool IsPrefix() const { return precedence == Precedence::kPrefix; }
  constexpr bool IsBinary() const { return precedence != Precedence::kNone && !IsPrefix(); }
};

// clang-format off
inline constexpr auto kOperators = std::to_array<OperatorInfo>({
    {v1::OPERATOR_ADD,           "+",   Precedence::kSum,     true},
    {v1::OPERATOR_SUBTRACT,      "-",   Precedence::kSum,     true},
    {v1::OPERATOR_MULTIPLY,      "*",   Precedence::kProduct, true},
    {v1::OPERATOR_DIVIDE,        "/",   Precedence::kProduct, true},
    {v1::OPERATOR_REMAINDER,     "%",   Precedence::kProduct, true},
    {v1::OPERATOR_BIT_AND,       "&",   Precedence::kBitAnd,  true},
    {v1::OPERATOR_BIT_OR,        "|",   Precedence::kBitOr,   true},
    {v1::OPERATOR_BIT_XOR,       "^",   Precedence::kBitXor,  true},
    {v1::OPERATOR_SHIFT_LEFT,    "<<",  Precedence::kShift,   true},
    {v1::OPERATOR_SHIFT_RIGHT,   ">>",  Precedence::kShift,   true},
    {v1::OPERATOR_EQUAL,         "==",  Precedence::kCompare},
    {v1::OPERATOR_NOT_EQUAL,     "!=",  Precedence::kCompare},
    {v1::OPERATOR_LESS,          "<",   Precedence::kCompare},
    {v1::OPERATOR_LESS_EQUAL,    "<=",  Precedence::kCompare},
    {v1::OPERATOR_GREATER,       ">",   Precedence::kCompare},
    {v1::OPERATOR_GREATER_EQUAL, ">=",  Precedence::kCompare},
    {v1::OPERATOR_AND,           "&&",  Precedence::kAnd},
    {v1::OPERATOR_OR,            "||",  Precedence::kOr},
    {v1::OPERATOR_NEGATE,        "-",   Precedence::kPrefix},
    {v1::OPERATOR_NOT,           "!",   Precedence::kPrefix},
    {v1::OPERATOR_BIT_NOT,       "~",   Precedence::kPrefix},
    {v1::OPERATOR_MIN,           "min", Precedence::kNone,    true},
    {v1::OPERATOR_MAX,           "max", Precedence::kNone,    true},
});
// clang-format on

// Null for a number that is no operator.
constexpr const OperatorInfo* FindOperator(v1::Operator op) {
  const auto found = std::ranges::find(kOperators, op, &OperatorInfo::op);
  return found == kOperators.end() ? nullptr : &*found;
}

// Each is indexed by its enum in ir.proto.
inline constexpr auto kFunctionWords =
    std::to_array<std::string_view>({"", "fn", "kernel", "graph"});
inline constexpr auto kBoundWords = std::to_array<std::string_view>({"", "float", "int", "number"});
inline constexpr auto kAccessWords = std::to_array<std::string_view>({"", "mut", "out"});
inline constexpr auto kDeclareWords = std::to_array<std::string_view>({"", "let", "var", "shared"});

// The enum value that `word` spells in one of those lists, or 0.
template <size_t N>
constexpr int FindWord(const std::array<std::string_view, N>& words, std::string_view word) {
  const auto found = std::ranges::find(words, word);
  return found == words.end() ? 0 : static_cast<int>(found - words.begin());
}

// Whether it has the form of something that can be assigned to.
inline bool IsPlace(const v1::Expression& expression) {
  return expression.has_index() || expression.has_member() ||
         (expression.has_name() && expression.name().generics().empty());
}

// Calls `visit` with each expression that this one refers to, absent parts (0) included.
template <typename Visit>
void ForEachOperand(const v1::Expression& expression, Visit visit) {
  switch (expression.kind_case()) {
    case v1::Expression::kName:
      for (const v1::Argument& generic : expression.name().generics()) visit(generic.value());
      break;
    case v1::Expression::kUnary:
      visit(expression.unary().operand());
      break;
    case v1::Expression::kBinary:
      visit(expression.binary().left());
      visit(expression.binary().right());
      break;
    case v1::Expression::kCall:
      for (const v1::Argument& generic : expression.call().generics()) visit(generic.value());
      for (const v1::Argument& argument : expression.call().arguments()) visit(argument.value());
      break;
    case v1::Expression::kIndex:
      visit(expression.index().base());
      for (const uint32_t subscript : expression.index().subscripts()) visit(subscript);
      break;
    case v1::Expression::kRange:
      visit(expression.range().start());
      visit(expression.range().end());
      visit(expression.range().step());
      break;
    case v1::Expression::kMember:
      visit(expression.member().base());
      break;
    case v1::Expression::kList:
      for (const uint32_t element : expression.list().elements()) visit(element);
      break;
    default:
      break;
  }
}

}  // namespace kiln::lang
