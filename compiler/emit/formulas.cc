#include "compiler/emit/formulas.h"

#include <algorithm>
#include <array>
#include <set>
#include <string_view>
#include <utility>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"

namespace kiln::codegen {
namespace {

using ir::Op;

// A longer expression gets a name, or text could grow exponentially.
constexpr size_t kLongestFormula = 64;

constexpr auto kOperators = std::to_array<std::pair<Op, std::string_view>>({
    {Op::kAdd, " + "},
    {Op::kSub, " - "},
    {Op::kMul, " * "},
    {Op::kDiv, " / "},
    {Op::kRem, " % "},
    {Op::kAnd, " & "},
    {Op::kOr, " | "},
    {Op::kXor, " ^ "},
    {Op::kShl, " << "},
    {Op::kShr, " >> "},
    {Op::kEqual, " == "},
    {Op::kNotEqual, " != "},
    {Op::kLess, " < "},
    {Op::kLessEqual, " <= "},
});

}  // namespace

ir::Value Formulas::Symbol(ir::DType dtype, std::string name, bool size, std::string meaning) {
  const ir::Value value = builder_.Parameter({dtype});
  terms_[value] = {.text = std::move(name), .definition = std::move(meaning), .size = size};
  return value;
}

bool Formulas::IsSize(ir::Value value) const {
  const std::optional<ir::Scalar> constant = AsConstant(value);
  return constant ? constant->AsInt() >= 0 : terms_.at(value).size;
}

std::string Formulas::Text(ir::Value value) const {
  const std::optional<ir::Scalar> constant = AsConstant(value);
  return constant ? constant->ToString() : terms_.at(value).text;
}

Formulas::Term Formulas::Describe(Op op, ir::DType result,
                                  const std::vector<ir::Value>& operands) const {
  const auto inner = [&](size_t i) {
    const bool brackets = !AsConstant(operands[i]) && terms_.at(operands[i]).needs_brackets;
    return brackets ? absl::StrCat("(", Text(operands[i]), ")") : Text(operands[i]);
  };
  const auto is_size = [&](ir::Value value) { return IsSize(value); };
  Term term = {op, operands};
  if (result == ir::DType::kIndex || result == ir::DType::kU64) {
    term.size = op == Op::kMax ? std::ranges::any_of(operands, is_size)
                               : (op == Op::kMul || op == Op::kCeilDiv || op == Op::kCast) &&
                                     std::ranges::all_of(operands, is_size);
  }
  const auto* infix = std::ranges::find(kOperators, op, &std::pair<Op, std::string_view>::first);
  if (infix != kOperators.end()) {
    term.text = absl::StrCat(inner(0), infix->second, inner(1));
    term.needs_brackets = true;
  } else if (op == Op::kNeg || op == Op::kNot) {
    term.text = absl::StrCat(op == Op::kNeg               ? "-"
                             : result == ir::DType::kBool ? "!"
                                                          : "~",
                             inner(0));
    term.needs_brackets = true;
  } else if (op == Op::kCast && term.size) {
    term.text = Text(operands[0]);
    term.needs_brackets = terms_.at(operands[0]).needs_brackets;
  } else {
    term.text = ir::Name(op);
    if (op == Op::kCast) term.text = ir::Name(result);
    if (op == Op::kBitcast) absl::StrAppend(&term.text, "<", ir::Name(result), ">");
    const auto text = [&](std::string* out, ir::Value value) { out->append(Text(value)); };
    absl::StrAppend(&term.text, "(", absl::StrJoin(operands, ", ", text), ")");
  }
  return term;
}

ir::Value Formulas::Apply(Op op, ir::DType result, const std::vector<ir::Value>& operands) {
  if (op == Op::kWithin) return operands[0];
  // The length of a range from zero.
  if (op == Op::kSelect && result == ir::DType::kIndex && !AsConstant(operands[0])) {
    const ir::Value zero = builder_.Index(0);
    const Term& test = terms_.at(operands[0]);
    if (operands[2] == zero && test.op == Op::kLess &&
        test.operands == std::vector{zero, operands[1]}) {
      return IsSize(operands[1]) ? operands[1] : Apply(Op::kMax, result, {operands[1], zero});
    }
  }
  const ir::Value value = builder_.Emit(op, {result}, operands);
  if (AsConstant(value) || terms_.contains(value)) return value;
  Term term = Describe(op, result, operands);
  if (term.text.size() > kLongestFormula) {
    term.definition = std::exchange(term.text, absl::StrCat("$", ++names_));
    term.needs_brackets = false;
  }
  terms_[value] = std::move(term);
  return value;
}

ir::Value Formulas::Follow(const ir::Instruction& instruction, ir::DType result,
                           std::span<const ir::Value> known) {
  if (instruction.op == Op::kConstant) {
    return Constant(ir::Scalar::FromBits(result, instruction.immediate));
  }
  std::vector<ir::Value> operands = instruction.operands;
  for (ir::Value& operand : operands) operand = known[operand];
  return Apply(instruction.op, result, operands);
}

ir::Value Formulas::BeforeWrapping(ir::Value value) const {
  const auto holds_word = [&](ir::Value integer) {
    return ir::IsInteger(builder_.dtype(integer)) && ir::Bits(builder_.dtype(integer)) >= 32;
  };
  while (!AsConstant(value)) {
    const Term& term = terms_.at(value);
    if (term.op != Op::kCast || !holds_word(value) || !holds_word(term.operands[0])) break;
    value = term.operands[0];
  }
  return value;
}

std::vector<std::string> Formulas::Definitions(std::span<const ir::Value> values) const {
  std::vector<std::string> lines;
  // Operands have lower numbers than what they make.
  for (std::set<ir::Value> pending(values.begin(), values.end()); !pending.empty();) {
    const auto found = terms_.find(pending.extract(std::prev(pending.end())).value());
    if (found == terms_.end()) continue;
    const Term& term = found->second;
    if (!term.definition.empty()) lines.push_back(absl::StrCat(term.text, " = ", term.definition));
    pending.insert(term.operands.begin(), term.operands.end());
  }
  std::ranges::reverse(lines);
  return lines;
}

}  // namespace kiln::codegen
