#include "compiler/analysis/linear.h"

#include <algorithm>
#include <bit>
#include <map>

namespace kiln::analysis {
namespace {

using ir::Op;

constexpr size_t kMaxTerms = 12;

int LowZeros(int64_t value) { return std::countr_zero(static_cast<uint64_t>(value)); }

std::optional<Linear> FormOf(Op op, const Linear& a, const Linear& b) {
  if (op == Op::kAdd || op == Op::kSub) return Combine(a, 1, b, op == Op::kAdd ? 1 : -1);
  if (op == Op::kNeg) return Combine(a, -1, {}, 0);
  if (op == Op::kMul && b.terms.empty()) return Combine(a, b.constant, {}, 0);
  if (op == Op::kMul && a.terms.empty()) return Combine(b, a.constant, {}, 0);
  if (op == Op::kShl && b.terms.empty() && b.constant >= 0 && b.constant < 62) {
    return Combine(a, int64_t{1} << b.constant, {}, 0);
  }
  return std::nullopt;
}

}  // namespace

int64_t Linear::Coefficient(ir::Value value) const {
  const auto found = std::ranges::find(terms, value, &Term::first);
  return found == terms.end() ? 0 : found->second;
}

std::optional<Linear> Combine(const Linear& a, int64_t p, const Linear& b, int64_t q,
                              int64_t constant) {
  const auto fits = [](Wide value, int bits) { return (value < 0 ? -value : value) >> bits == 0; };
  std::map<ir::Value, Wide> sums;
  for (const auto& [value, coefficient] : a.terms) sums[value] += Wide{coefficient} * p;
  for (const auto& [value, coefficient] : b.terms) sums[value] += Wide{coefficient} * q;
  const Wide total = Wide{a.constant} * p + Wide{b.constant} * q + constant;
  if (!fits(total, 62)) return std::nullopt;
  Linear form = {.constant = static_cast<int64_t>(total)};
  for (const auto& [value, coefficient] : sums) {
    if (!fits(coefficient, 32)) return std::nullopt;
    if (coefficient != 0) form.terms.emplace_back(value, static_cast<int64_t>(coefficient));
  }
  if (form.terms.size() > kMaxTerms) return std::nullopt;
  return form;
}

LinearForms::LinearForms(const ir::Kernel& kernel, const Ranges* ranges)
    : forms_(kernel.types.size()), zero_bits_(kernel.types.size()) {
  for (ir::Value value = 0; value < forms_.size(); ++value) forms_[value].terms = {{value, 1}};
  const auto wide = [&](ir::Value value) {
    const ir::DType dtype = kernel.types[value].dtype;
    return ir::IsSigned(dtype) && ir::Bits(dtype) == 64;
  };
  const auto zeros = [&](const Linear& form) {
    return std::min(ZeroBits(form.terms), LowZeros(form.constant));
  };
  ir::Walk(kernel.body, [&](const ir::Instruction& instruction) {
    if (instruction.op == Op::kFor) {
      zero_bits_[instruction.blocks[0].arguments[1]] =
          std::min(zeros(forms_[instruction.operands[0]]), zeros(forms_[instruction.operands[2]]));
    }
    if (instruction.results.size() != 1) return;
    const Op op = instruction.op;
    const ir::Value result = instruction.results[0];
    if (ranges != nullptr ? !ranges->Exact(result) : !wide(result)) return;
    if (op == Op::kConstant) {
      const ir::DType dtype = kernel.types[result].dtype;
      const int64_t value = ir::Scalar::FromBits(dtype, instruction.immediate).AsInt();
      if (value >= 0 || ir::IsSigned(dtype)) {
        forms_[result] = Combine({}, 0, {}, 0, value).value_or(forms_[result]);
      }
    }
    if (!ir::IsScalarOp(op)) return;
    const ir::Value first = instruction.operands.front();
    const Linear& a = forms_[first];
    const Linear& b = forms_[instruction.operands.back()];
    // An exact kWithin stands for itself, to keep its interval.
    if ((op == Op::kWithin && ranges == nullptr) ||
        (op == Op::kCast && (ranges != nullptr || wide(first)))) {
      forms_[result] = a;
    } else if (std::optional<Linear> form = FormOf(op, a, b)) {
      forms_[result] = *std::move(form);
    } else if (op == Op::kMul) {
      zero_bits_[result] = static_cast<uint8_t>(std::min(zeros(a) + zeros(b), 64));
    }
  });
}

int LinearForms::ZeroBits(const std::vector<Linear::Term>& terms) const {
  int bits = 64;
  for (const auto& [value, coefficient] : terms) {
    bits = std::min(bits, LowZeros(coefficient) + zero_bits_[value]);
  }
  return bits;
}

}  // namespace kiln::analysis
