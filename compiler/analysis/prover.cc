#include "compiler/analysis/prover.h"

#include <algorithm>
#include <cstdlib>
#include <numeric>
#include <ranges>

namespace kiln::analysis {
namespace {

using ir::Instruction;
using ir::Op;
using ir::Value;

// Bounds the search for each proof, so that compile time stays linear.
constexpr int kFuel = 64;
constexpr int kGlancedAt = 4;
constexpr int kMaxConditionDepth = 16;

// Cancels the newest value of `goal` against a fact, giving a form that implies the goal when it
// is not negative. The slack is there because an integer above -1 is at least 0.
std::optional<Linear> Eliminate(const Linear& goal, const Linear& fact) {
  const auto [value, wanted] = goal.terms.back();
  const int64_t known = fact.Coefficient(value);
  if ((known < 0) != (wanted < 0)) return std::nullopt;
  return Combine(goal, std::abs(known), fact, -std::abs(wanted), std::abs(known) - 1);
}

// The same goal with no common factor, which lets `Eliminate` round in its favour.
Linear LowestTerms(Linear goal) {
  int64_t factor = 0;
  for (const auto& [value, coefficient] : goal.terms) factor = std::gcd(factor, coefficient);
  if (factor <= 1) return goal;
  for (auto& [value, coefficient] : goal.terms) coefficient /= factor;
  goal.constant = (goal.constant / factor) - (goal.constant % factor < 0 ? 1 : 0);
  return goal;
}

std::optional<Linear> Substitute(Linear goal, const Linear& replacement) {
  const int64_t coefficient = goal.terms.back().second;
  goal.terms.pop_back();
  return Combine(goal, 1, replacement, coefficient);
}

}  // namespace

Prover::Prover(const ir::Kernel& kernel)
    : kernel_(kernel),
      values_(kernel),
      ranges_(kernel),
      forms_(kernel, ranges_),
      facts_(kernel.types.size()) {}

Interval Prover::Bounds(const Linear& form) const {
  Interval sum = {form.constant, form.constant};
  for (const auto& [value, coefficient] : form.terms) {
    const Interval term = ranges_[value];
    sum.low += (coefficient > 0 ? term.low : term.high) * coefficient;
    sum.high += (coefficient > 0 ? term.high : term.low) * coefficient;
  }
  return sum;
}

void Prover::ForgetSince(size_t mark) {
  for (; learnt_.size() > mark; learnt_.pop_back()) facts_[learnt_.back()].pop_back();
}

void Prover::Learn(const Linear& low, const Linear& high, int64_t slack, bool reached) {
  std::optional<Linear> form = Combine(high, 1, low, -1, slack);
  if (!form || form->terms.empty()) return;
  learnt_.push_back(form->terms.back().first);
  facts_[learnt_.back()].push_back({*std::move(form), reached});
}

void Prover::LearnResult(const Instruction& instruction) {
  if (instruction.operands.size() != 2 || !ir::IsArithmetic(instruction.op)) return;
  const Value result = instruction.results[0];
  if (!ranges_.Exact(result)) return;
  const Op op = instruction.op;
  const Linear& self = forms_[result];
  const Linear& a = forms_[instruction.operands[0]];
  const Linear& b = forms_[instruction.operands[1]];
  if (op == Op::kMin || op == Op::kMax) {
    for (const Linear* other : {&a, &b}) {
      op == Op::kMin ? Learn(self, *other, 0) : Learn(*other, self, 0);
    }
  } else if (op == Op::kRem || op == Op::kFloorMod) {
    const std::optional<Linear> positive = Combine(b, 1, {}, 0, -1);
    if (!positive || !NotNegative(*positive)) return;
    Learn(self, b, -1);
    if (op == Op::kFloorMod || NotNegative(a)) Learn({}, self, 0);
  } else if ((op == Op::kDiv || op == Op::kCeilDiv) && b.terms.empty() && b.constant > 0) {
    const std::optional<Linear> product = Combine(self, b.constant, {}, 0);
    if (!product || !NotNegative(a)) return;
    Learn(*product, a, op == Op::kDiv ? 0 : b.constant - 1);
    Learn(a, *product, op == Op::kDiv ? b.constant - 1 : 0);
  }
}

void Prover::LearnRange(Value counter, const Linear& start, const Linear& end) {
  Learn(start, end, -1);
  Learn(start, forms_[counter], 0, true);
  Learn(forms_[counter], end, -1, true);
}

void Prover::LearnCounters(const Instruction& loop) {
  const auto counter = [&](size_t i) { return loop.blocks[0].arguments[1 + i]; };
  const auto in = [&](size_t i) -> const Linear& { return forms_[loop.operands[i]]; };
  if (loop.op == Op::kFor && ranges_[loop.operands[2]].low >= 0) {
    LearnRange(counter(0), in(0), in(1));
  } else if (loop.op == Op::kFor && ranges_[loop.operands[2]].high < 0) {
    Learn(forms_[counter(0)], in(0), 0, true);
    Learn(in(1), forms_[counter(0)], -1, true);
  } else if (loop.op == Op::kParallel) {
    for (size_t i = 0; 2 * i < loop.operands.size(); ++i) {
      LearnRange(counter(i), in(2 * i), in(2 * i + 1));
    }
  } else if (loop.op == Op::kWorkgroup) {
    for (size_t i = 0; i < 3; ++i) {
      LearnRange(counter(i), {}, in(i));
      LearnRange(counter(3 + i), {}, {.constant = kernel_.threads[i]});
    }
  }
}

void Prover::LearnCondition(Value condition, bool holds, int depth) {
  const Instruction* test = values_.Source(condition);
  if (test == nullptr || !ir::IsArithmetic(test->op) || depth > kMaxConditionDepth) return;
  const Op op = test->op;
  const Value left = test->operands.front();
  const Value right = test->operands.back();
  if (op == Op::kNot) {
    LearnCondition(left, !holds, depth + 1);
  } else if (op == (holds ? Op::kAnd : Op::kOr)) {
    LearnCondition(left, holds, depth + 1);
    // Halving the depth that is left keeps shared subterms from taking exponential time.
    LearnCondition(right, holds, (depth + kMaxConditionDepth) / 2 + 1);
  } else if (!ir::IsInteger(values_.type(left).dtype)) {
    return;
  } else if (op == Op::kLess || op == Op::kLessEqual) {
    const int64_t slack = (op == Op::kLess) == holds ? -1 : 0;
    holds ? Learn(forms_[left], forms_[right], slack) : Learn(forms_[right], forms_[left], slack);
  } else if (op == (holds ? Op::kEqual : Op::kNotEqual)) {
    Learn(forms_[left], forms_[right], 0);
    Learn(forms_[right], forms_[left], 0);
  }
}

bool Prover::NotNegative(const Linear& form) const {
  int fuel = kFuel;
  return Prove(LowestTerms(form), fuel);
}

bool Prover::Prove(const Linear& goal, int& fuel) const {
  if (Bounds(goal).low >= 0) return true;
  if (goal.terms.empty()) return false;
  const auto proves = [&](const std::optional<Linear>& simpler) {
    --fuel;
    return fuel > 0 && simpler && Prove(LowestTerms(*simpler), fuel);
  };
  const auto [value, coefficient] = goal.terms.back();
  // A fact that settles it at once must not wait behind one that leads on a long search.
  for (const Fact& fact : std::views::reverse(facts_[value]) | std::views::take(kGlancedAt)) {
    const std::optional<Linear> rest = Eliminate(goal, fact.form);
    if (rest && Bounds(*rest).low >= 0) return true;
  }
  for (const Fact& fact : std::views::reverse(facts_[value])) {
    if (fuel <= 0) return false;
    if (proves(Eliminate(goal, fact.form))) return true;
  }
  // These are equal to one of their last two operands.
  const Instruction* source = values_.Source(value);
  if (source != nullptr &&
      (source->op == Op::kSelect || source->op == (coefficient > 0 ? Op::kMin : Op::kMax))) {
    const auto cases = std::span(source->operands).last(2);
    if (std::ranges::all_of(cases, [&](Value v) { return proves(Substitute(goal, forms_[v])); })) {
      return true;
    }
  }
  const Wide worst = coefficient > 0 ? ranges_[value].low : ranges_[value].high;
  return Interval{worst, worst}.Fits(ir::DType::kI64) &&
         proves(Substitute(goal, {.constant = static_cast<int64_t>(worst)}));
}

std::optional<Linear> Prover::Least(Linear form) const {
  while (true) {
    // Elimination works on the last term, so put the newest one that varies there.
    const auto varies = [&](const Linear::Term& term) { return !values_.AtLaunch(term.first); };
    const auto found = std::ranges::find_if(form.terms.rbegin(), form.terms.rend(), varies);
    if (found == form.terms.rend()) return form;
    std::iter_swap(found, form.terms.rbegin());
    std::optional<Linear> least;
    for (const Fact& fact : facts_[form.terms.back().first]) {
      if (fact.reached && !least) least = Eliminate(form, fact.form);
    }
    if (!least) return std::nullopt;
    form = *std::move(least);
  }
}

}  // namespace kiln::analysis
