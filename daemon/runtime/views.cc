#include "daemon/runtime/views.h"

#include <algorithm>
#include <cstdlib>
#include <numeric>

#include "absl/strings/str_join.h"
#include "compiler/ir/ir.h"
#include "daemon/errors.h"

namespace kiln::daemon {
namespace {

constexpr int kSearchSteps = 100'000;

bool IsEmpty(const ir::Layout& view) {
  return std::ranges::find(view.shape, 0) != view.shape.end();
}

// `stride * x`, for any x from 0 to `most`.
struct Term {
  int64_t stride = 0;
  int64_t most = 0;
};
using Terms = absl::InlinedVector<Term, 8>;

void AppendAxes(const ir::Layout& view, Terms& terms) {
  for (size_t axis = 0; axis < view.shape.size(); ++axis) {
    if (view.shape[axis] > 1) terms.push_back({std::abs(view.strides[axis]), view.shape[axis] - 1});
  }
}

// Decides whether terms can add up to a number.
class Knapsack {
 public:
  explicit Knapsack(Terms terms) {
    std::ranges::sort(terms, {}, &Term::stride);
    for (const Term term : terms) {
      if (term.stride == 0 || term.most == 0) continue;
      // Two terms whose sums leave no gaps are one.
      const auto finer = std::ranges::find_if(terms_, [&](Term other) {
        return term.stride % other.stride == 0 && term.stride / other.stride <= other.most + 1;
      });
      if (finer == terms_.end()) {
        terms_.push_back(term);
      } else {
        finer->most += term.most * (term.stride / finer->stride);
      }
    }
    for (const Term term : terms_) {
      sums_.push_back(sums_.back() + term.stride * term.most);
      divisors_.push_back(std::gcd(divisors_.back(), term.stride));
    }
  }

  Overlap Solve(int64_t total) { return Search(terms_.size(), total); }

 private:
  // With the first `count` terms.
  Overlap Search(size_t count, int64_t total) {
    if (total == 0) return Overlap::kYes;
    if (total < 0 || total > sums_[count] || total % divisors_[count] != 0) return Overlap::kNo;
    const Term term = terms_[count - 1];
    const int64_t needed = std::max<int64_t>(total - sums_[count - 1], 0);
    const int64_t most = std::min(term.most, total / term.stride);
    for (int64_t x = (needed + term.stride - 1) / term.stride; x <= most; ++x) {
      if (++steps_ > kSearchSteps) return Overlap::kUnknown;
      const Overlap found = Search(count - 1, total - x * term.stride);
      if (found != Overlap::kNo) return found;
    }
    return Overlap::kNo;
  }

  Terms terms_;
  // For each count of terms: their largest sum, and what divides every sum.
  absl::InlinedVector<int64_t, 9> sums_ = {0};
  absl::InlinedVector<int64_t, 9> divisors_ = {0};
  int steps_ = 0;
};

}  // namespace

std::string ShapeText(std::span<const int64_t> shape) {
  return absl::StrCat("[", absl::StrJoin(shape, ", "), "]");
}

absl::StatusOr<int64_t> CountElements(std::span<const int64_t> shape) {
  if (shape.size() > ir::kMaxRank) {
    return Invalid("BAD_SHAPE", "the shape has ", shape.size(), " axes, but the most is ",
                   ir::kMaxRank);
  }
  int64_t product = 1;
  bool empty = false;
  for (const int64_t extent : shape) {
    if (extent < 0) {
      return Invalid("BAD_SHAPE", "the shape ", ShapeText(shape), " has a negative extent");
    }
    if (extent > ir::kMaxElements / product) {
      return Invalid("BAD_SHAPE", "the size of the shape ", ShapeText(shape), " overflows");
    }
    empty = empty || extent == 0;
    product *= std::max<int64_t>(extent, 1);
  }
  return empty ? 0 : product;
}

ir::Layout RowMajor(std::span<const int64_t> shape) {
  ir::Layout layout = {.shape = {shape.begin(), shape.end()}, .strides = ir::Dims(shape.size())};
  int64_t stride = 1;
  for (size_t axis = shape.size(); axis-- > 0;) {
    layout.strides[axis] = stride;
    stride *= shape[axis];
  }
  return layout;
}

bool LiesWithin(const ir::Layout& view, int64_t elements) {
  if (IsEmpty(view)) return true;
  __int128_t lowest = view.offset;
  __int128_t highest = view.offset;
  for (size_t axis = 0; axis < view.shape.size(); ++axis) {
    if (view.shape[axis] < 0) return false;
    const __int128_t step = __int128_t{view.strides[axis]} * (view.shape[axis] - 1);
    (step < 0 ? lowest : highest) += step;
    if (lowest < 0 || highest >= elements) return false;
  }
  return lowest >= 0 && highest < elements;
}

Reach ReachOf(const ir::Layout& view) {
  if (IsEmpty(view)) return {};
  Reach reach = {view.offset, view.offset + 1};
  for (size_t axis = 0; axis < view.shape.size(); ++axis) {
    const int64_t step = view.strides[axis] * (view.shape[axis] - 1);
    (step < 0 ? reach.begin : reach.end) += step;
  }
  return reach;
}

bool Identical(const ir::Layout& a, const ir::Layout& b) {
  if (a.offset != b.offset || a.shape != b.shape) return false;
  for (size_t axis = 0; axis < a.shape.size(); ++axis) {
    if (a.shape[axis] > 1 && a.strides[axis] != b.strides[axis]) return false;
  }
  return true;
}

Overlap FindOverlap(const ir::Layout& a, const ir::Layout& b) {
  const Reach first = ReachOf(a);
  const Reach second = ReachOf(b);
  if (first.end <= second.begin || second.end <= first.begin) return Overlap::kNo;
  // Steps up from the bottom of `a` meet steps down from the top of `b`.
  Terms terms;
  AppendAxes(a, terms);
  AppendAxes(b, terms);
  return Knapsack(std::move(terms)).Solve(second.end - 1 - first.begin);
}

Overlap FindSelfOverlap(const ir::Layout& view) {
  if (IsEmpty(view)) return Overlap::kNo;
  Terms axes;
  AppendAxes(view, axes);
  std::ranges::sort(axes, {}, &Term::stride);
  // Two subscripts meet if some steps along one axis equal steps, either way, along finer ones.
  Terms finer;
  int64_t reach = 0;
  for (const Term axis : axes) {
    if (axis.stride <= reach) {
      Terms terms = finer;
      terms.push_back({axis.stride, axis.most - 1});
      const Overlap found = Knapsack(std::move(terms)).Solve(reach - axis.stride);
      if (found != Overlap::kNo) return found;
    }
    finer.push_back({axis.stride, 2 * axis.most});
    reach += axis.stride * axis.most;
  }
  return Overlap::kNo;
}

}  // namespace kiln::daemon
