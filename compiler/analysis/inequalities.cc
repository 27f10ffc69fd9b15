// Fourier-Motzkin elimination, with each inequality rounded to the integers.

#include "compiler/analysis/inequalities.h"

#include <algorithm>
#include <cstdlib>
#include <map>
#include <numeric>
#include <utility>

namespace kiln::analysis {
namespace {

constexpr size_t kMaxInequalities = 128;

// The least constant that each sum of terms has been given, which is the strongest.
using Inequalities = std::map<std::vector<Linear::Term>, int64_t>;

// False if the form is a negative constant.
bool AddInequality(Linear form, Inequalities& system) {
  int64_t divisor = 0;
  for (const auto& [value, coefficient] : form.terms) divisor = std::gcd(divisor, coefficient);
  if (divisor == 0) return form.constant >= 0;
  for (auto& [value, coefficient] : form.terms) coefficient /= divisor;
  const int64_t constant = form.constant / divisor - (form.constant % divisor < 0 ? 1 : 0);
  if (system.size() < kMaxInequalities) {
    int64_t& least = system.try_emplace(std::move(form.terms), constant).first->second;
    least = std::min(least, constant);
  }
  return true;
}

// Over the integers, a step loses nothing if the coefficients on one side are all 1. Of those
// unknowns, this is the one that makes the fewest new inequalities.
ir::Value NextUnknown(const Inequalities& system) {
  struct Side {
    int count = 0;
    bool scaled = false;
  };
  std::map<ir::Value, std::pair<Side, Side>> uses;
  for (const auto& [terms, constant] : system) {
    for (const auto& [value, coefficient] : terms) {
      Side& side = coefficient > 0 ? uses[value].first : uses[value].second;
      ++side.count;
      side.scaled = side.scaled || std::abs(coefficient) > 1;
    }
  }
  const auto cost = [](const auto& entry) {
    const auto& [below, above] = entry.second;
    return std::pair(below.scaled && above.scaled, below.count * above.count);
  };
  return std::ranges::min_element(uses, {}, cost)->first;
}

}  // namespace

bool Contradict(std::vector<Linear> forms) {
  Inequalities system;
  for (Linear& form : forms) {
    if (!AddInequality(std::move(form), system)) return true;
  }
  while (!system.empty()) {
    const ir::Value unknown = NextUnknown(system);
    std::vector<Linear> below;
    std::vector<Linear> above;
    std::erase_if(system, [&](const auto& entry) {
      const Linear form = {entry.first, entry.second};
      const int64_t coefficient = form.Coefficient(unknown);
      if (coefficient != 0) (coefficient > 0 ? below : above).push_back(form);
      return coefficient != 0;
    });
    for (const Linear& low : below) {
      for (const Linear& high : above) {
        const auto sum = Combine(low, -high.Coefficient(unknown), high, low.Coefficient(unknown));
        if (sum && !AddInequality(*sum, system)) return true;
      }
    }
  }
  return false;
}

}  // namespace kiln::analysis
