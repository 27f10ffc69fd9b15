// Arrays in this process's memory.
#pragma once

#include <algorithm>
#include <concepts>
#include <cstddef>
#include <cstdint>
#include <memory>
#include <span>
#include <string>
#include <utility>
#include <vector>

#include "kiln/dtype.h"
#include "kiln/export.h"

namespace kiln {

// The extents of an array, outermost first. Written `{h, w}` with integers of any type; `{}` is
// rank 0.
class KILN_API Shape {
 public:
  // NOLINTBEGIN(google-explicit-constructor)
  template <std::integral... T>
  Shape(T... extents) : extents_{static_cast<int64_t>(extents)...} {}
  Shape(std::vector<int64_t> extents) : extents_(std::move(extents)) {}
  // NOLINTEND(google-explicit-constructor)

  size_t rank() const { return extents_.size(); }
  int64_t operator[](size_t axis) const { return extents_.at(axis); }
  auto begin() const { return extents_.begin(); }
  auto end() const { return extents_.end(); }
  // The number of elements. Throws if an extent is negative or the product is past 2^60.
  size_t elements() const;

  friend bool operator==(const Shape&, const Shape&) = default;

 private:
  std::vector<int64_t> extents_;
};

// "[480, 640]"
KILN_API std::string ToString(const Shape& shape);

namespace internal {
// Each throws kInvalidArgument unless it holds.
KILN_API void RequireDtype(Dtype actual, Dtype wanted);
KILN_API void RequireRank(const Shape& shape, size_t wanted);
KILN_API void RequireBytes(size_t bytes, Dtype dtype, const Shape& shape);
}  // namespace internal

// A row-major array of any dtype. Copies share their elements.
class KILN_API HostArray {
 public:
  // Zeros.
  HostArray(Dtype dtype, Shape shape);
  // Shares `data`, which must hold the whole array and be aligned for its elements.
  HostArray(Dtype dtype, Shape shape, std::shared_ptr<std::byte> data);
  // Copies `values`: a span, a vector or the like.
  template <std::ranges::contiguous_range Values>
  HostArray(const Values& values, Shape shape)
      : HostArray(DtypeOf<std::ranges::range_value_t<Values>>(), std::move(shape)) {
    const auto source = std::as_bytes(std::span(values));
    internal::RequireBytes(source.size(), dtype_, shape_);
    std::ranges::copy(source, data_.get());
  }

  Dtype dtype() const { return dtype_; }
  const Shape& shape() const { return shape_; }
  size_t size() const { return size_; }

  std::span<const std::byte> bytes() const { return {data_.get(), size_ * SizeOf(dtype_)}; }
  std::span<std::byte> mutable_bytes() { return {data_.get(), size_ * SizeOf(dtype_)}; }

  // Throws unless T is the array's dtype.
  template <Element T>
  std::span<const T> values() const {
    internal::RequireDtype(dtype_, DtypeOf<T>());
    return {reinterpret_cast<const T*>(data_.get()), size_};
  }
  template <Element T>
  std::vector<T> ToVector() const {
    return {values<T>().begin(), values<T>().end()};
  }

  // The element at a row-major position, whatever the dtype.
  Scalar at(size_t position) const;

  // Integers convert to integers and floats to floats, rounded to the nearest. Throws for any
  // other pair, and for a value that is outside the range of `dtype`.
  HostArray ConvertTo(Dtype dtype) const;

 private:
  Dtype dtype_;
  Shape shape_;
  size_t size_;
  std::shared_ptr<std::byte> data_;
};

}  // namespace kiln
