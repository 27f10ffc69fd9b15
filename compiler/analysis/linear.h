#pragma once

#include <cstdint>
#include <optional>
#include <utility>
#include <vector>

#include "compiler/analysis/ranges.h"
#include "compiler/ir/ir.h"

namespace kiln::analysis {

// A constant plus multiples of values.
struct Linear {
  using Term = std::pair<ir::Value, int64_t>;
  // In order of value, with no zero coefficient.
  std::vector<Term> terms;
  int64_t constant = 0;

  int64_t Coefficient(ir::Value value) const;
  friend bool operator==(const Linear&, const Linear&) = default;
};

// `a * p + b * q + constant`, or nothing if it grows too large to be of use.
std::optional<Linear> Combine(const Linear& a, int64_t p, const Linear& b, int64_t q,
                              int64_t constant = 0);

// Every integer value of a kernel as a linear form of the values that are not sums or multiples.
class LinearForms {
 public:
  // The forms of `index` values hold modulo 2^64, which is enough to tell elements apart.
  explicit LinearForms(const ir::Kernel& kernel) : LinearForms(kernel, nullptr) {}
  // The forms hold exactly: whatever might wrap stands for itself.
  LinearForms(const ir::Kernel& kernel, const Ranges& ranges) : LinearForms(kernel, &ranges) {}

  const Linear& operator[](ir::Value value) const { return forms_[value]; }
  // How many low bits are zero in the sum of the terms.
  int ZeroBits(const std::vector<Linear::Term>& terms) const;

 private:
  LinearForms(const ir::Kernel& kernel, const Ranges* ranges);

  std::vector<Linear> forms_;
  std::vector<uint8_t> zero_bits_;
};

}  // namespace kiln::analysis
