#include "client/src/slice.h"

#include <utility>

#include "absl/strings/str_cat.h"
#include "kiln/array.h"
#include "kiln/error.h"

namespace kiln {
namespace internal {
namespace {

std::vector<int64_t> RowMajorStrides(const Shape& shape) {
  // An empty array's other extents may multiply to anything.
  std::vector<int64_t> strides(shape.rank(), shape.elements() == 0 ? 0 : 1);
  for (size_t axis = shape.rank(); axis > 1; --axis) {
    strides[axis - 2] = strides[axis - 1] * shape[axis - 1];
  }
  return strides;
}

}  // namespace

bool ArrayView::Contiguous() const {
  const std::vector<int64_t> packed = RowMajorStrides(shape);
  for (size_t axis = 0; axis < shape.rank() && shape.elements() > 0; ++axis) {
    if (shape[axis] > 1 && strides[axis] != packed[axis]) return false;
  }
  return true;
}

}  // namespace internal

AnyArray AnyArray::Slice(const std::vector<Range>& ranges) const {
  const Shape& whole = shape();
  if (ranges.size() > whole.rank()) {
    throw Error(Code::kInvalidArgument, "BAD_VIEW",
                absl::StrCat("an array of shape ", ToString(whole), " has no axis ", whole.rank()));
  }
  auto view = view_ ? *view_ : internal::ArrayView{0, whole, internal::RowMajorStrides(whole)};
  std::vector<int64_t> extents(whole.begin(), whole.end());
  for (size_t axis = 0; axis < ranges.size(); ++axis) {
    const Range& range = ranges[axis];
    const int64_t end = range.end == Range::kEnd ? whole[axis] : range.end;
    if (range.begin < 0 || end < range.begin || end > whole[axis]) {
      throw Error(Code::kOutOfRange, "BAD_VIEW",
                  absl::StrCat(range.begin, "..", end, " is no range of axis ", axis,
                               " of an array of shape ", ToString(whole)));
    }
    if (range.step < 1) {
      throw Error(Code::kInvalidArgument, "BAD_VIEW",
                  absl::StrCat("a slice's step must be at least 1, not ", range.step));
    }
    extents[axis] = end == range.begin ? 0 : ((end - range.begin - 1) / range.step) + 1;
    view.offset += range.begin * view.strides[axis];
    if (extents[axis] > 1) view.strides[axis] *= range.step;
  }
  view.shape = std::move(extents);
  if (view.shape.elements() == 0) view.offset = 0;
  AnyArray slice = *this;
  slice.view_ = std::make_shared<internal::ArrayView>(std::move(view));
  return slice;
}

AnyArray AnyArray::At(int64_t index) const {
  if (rank() > 0 && (index < 0 || index >= shape()[0])) {
    throw Error(Code::kOutOfRange, "BAD_VIEW",
                absl::StrCat("index ", index, " is outside an array of shape ", ToString(shape())));
  }
  AnyArray slice = Slice({{index, rank() > 0 ? index + 1 : index}});
  internal::ArrayView view = *slice.view_;
  view.shape = std::vector<int64_t>(view.shape.begin() + 1, view.shape.end());
  view.strides.erase(view.strides.begin());
  slice.view_ = std::make_shared<internal::ArrayView>(std::move(view));
  return slice;
}

}  // namespace kiln
