// Which elements of its arrays each iteration of a `parallel` loop, or each thread of a workgroup
// kernel, touches.
#pragma once

#include <span>
#include <vector>

#include "absl/container/btree_map.h"
#include "compiler/analysis/linear.h"
#include "compiler/analysis/values.h"
#include "compiler/ir/ir.h"

namespace kiln::analysis {

// The kernel must outlive it.
class Accesses {
 public:
  using List = std::vector<const ir::Instruction*>;

  explicit Accesses(const ir::Kernel& kernel);

  const Values& values() const { return values_; }
  const LinearForms& forms() const { return forms_; }
  // The accesses to each array, by the value that names it.
  const absl::btree_map<ir::Value, List>& by_array() const { return by_array_; }
  // Those to the kernel's array parameter at this position.
  List OfParameter(int array) const;

  // No two iterations or threads reach the same element through these.
  bool Exclusive(const List& accesses) const;
  // Its updates and atomic operations are not `Exclusive`.
  bool Contended(const List& accesses) const;
  // Every iteration reaches the same element through this.
  bool Invariant(const ir::Instruction& access) const;
  // Arrays `a` and `b` of the kernel may be the identical view: every access to either is to the
  // iteration's own element.
  bool MayBeIdentical(int a, int b) const;
  // The kernel stores to every element of the array and never reads or updates one, so what the
  // array held before does not matter.
  bool AssignsEveryElement(int array) const;

 private:
  // The counters whose values follow from the subscript on this axis.
  std::vector<ir::Value> Determined(const List& accesses, size_t axis) const;

  const ir::Kernel& kernel_;
  const ir::Instruction& grid_;
  Values values_;
  LinearForms forms_;
  absl::btree_map<ir::Value, List> by_array_;
};

// Sets ArrayParameter::scattered.
void MarkScattered(ir::Kernel& kernel);

}  // namespace kiln::analysis
