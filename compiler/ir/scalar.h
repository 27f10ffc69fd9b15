#pragma once

#include <cstdint>
#include <string>

#include "compiler/ir/dtype.h"

namespace kiln::ir {

// One value of a scalar type.
class Scalar {
 public:
  Scalar() = default;

  // From the bytes that the value has in memory. Bits past the type's width are dropped.
  static Scalar FromBits(DType dtype, uint64_t bits);
  // As the language's casts do: integers wrap, floats round to nearest, and a float becomes an
  // integer by truncating and saturating.
  static Scalar FromInt(DType dtype, int64_t value);
  static Scalar FromDouble(DType dtype, double value);
  static Scalar Bool(bool value) { return {DType::kBool, value ? 1U : 0U}; }
  static Scalar Index(int64_t value) { return {DType::kIndex, static_cast<uint64_t>(value)}; }
  // The ends of the type's range; for floats, the infinities.
  static Scalar Lowest(DType dtype);
  static Scalar Highest(DType dtype);

  DType dtype() const { return dtype_; }
  // Zero-extended.
  uint64_t bits() const { return bits_; }
  // For integers and bools: sign-extended if the type is signed.
  int64_t AsInt() const;
  double AsDouble() const;
  Scalar Cast(DType to) const;
  // `true`, `-3`, or the shortest digits that read back as the same float.
  std::string ToString() const;

  friend bool operator==(const Scalar&, const Scalar&) = default;

 private:
  Scalar(DType dtype, uint64_t bits) : dtype_(dtype), bits_(bits) {}

  DType dtype_ = DType::kBool;
  uint64_t bits_ = 0;
};

}  // namespace kiln::ir
