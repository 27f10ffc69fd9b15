#include "compiler/ir/scalar.h"

#include <algorithm>
#include <array>
#include <bit>
#include <charconv>
#include <cmath>
#include <limits>
#include <utility>

namespace kiln::ir {
namespace {

constexpr double kInfinity = std::numeric_limits<double>::infinity();

// f16 and bf16 differ only in how they divide their 15 bits.
int FractionBits(DType dtype) { return dtype == DType::kF16 ? 10 : 7; }
int Bias(DType dtype) { return dtype == DType::kF16 ? 15 : 127; }

uint64_t EncodeHalf(DType dtype, double value) {
  const int fraction_bits = FractionBits(dtype);
  const uint64_t sign = std::signbit(value) ? 0x8000 : 0;
  const uint64_t infinity = 0x7fffU >> fraction_bits << fraction_bits;
  if (std::isnan(value)) return sign | infinity | (1U << (fraction_bits - 1));
  if (std::isinf(value)) return sign | infinity;
  const int exponent = std::max(value == 0 ? -9999 : std::ilogb(value), 1 - Bias(dtype));
  // The leading bit, and a carry from rounding, add themselves to the exponent's field.
  const double significand = std::nearbyint(std::ldexp(std::abs(value), fraction_bits - exponent));
  const uint64_t bits = (static_cast<uint64_t>(exponent + Bias(dtype) - 1) << fraction_bits) +
                        static_cast<uint64_t>(significand);
  return sign | std::min(bits, infinity);
}

double DecodeHalf(DType dtype, uint64_t bits) {
  const int fraction_bits = FractionBits(dtype);
  const int exponent = static_cast<int>((bits & 0x7fff) >> fraction_bits);
  const int fraction = static_cast<int>(bits & ((1U << fraction_bits) - 1));
  double magnitude = fraction == 0 ? kInfinity : std::numeric_limits<double>::quiet_NaN();
  if (exponent <= 2 * Bias(dtype)) {
    magnitude = std::ldexp(fraction + (exponent > 0 ? 1 << fraction_bits : 0),
                           std::max(exponent, 1) - Bias(dtype) - fraction_bits);
  }
  return (bits & 0x8000) != 0 ? -magnitude : magnitude;
}

// Rounds once: going through a double could round a 64-bit integer twice.
template <typename Integer>
Scalar IntegerToFloat(DType dtype, Integer value) {
  if (Bytes(dtype) == 2) {
    // The bits that a float would round away are gathered into the last one that it keeps.
    const int width =
        std::bit_width(static_cast<uint64_t>(std::cmp_less(value, 0) ? ~value : value));
    const Integer dropped = (Integer{1} << std::max(width - 24, 0)) - 1;
    value = (value | ((value & dropped) + dropped)) & ~dropped;
  }
  return Scalar::FromDouble(
      dtype, dtype == DType::kF64 ? static_cast<double>(value) : static_cast<float>(value));
}

}  // namespace

Scalar Scalar::FromBits(DType dtype, uint64_t bits) {
  bits &= ~uint64_t{0} >> (64 - Bits(dtype));
  return dtype == DType::kBool ? Bool(bits != 0) : Scalar(dtype, bits);
}

Scalar Scalar::FromInt(DType dtype, int64_t value) {
  if (IsFloat(dtype)) return IntegerToFloat(dtype, value);
  return dtype == DType::kBool ? Bool(value != 0) : FromBits(dtype, static_cast<uint64_t>(value));
}

Scalar Scalar::FromDouble(DType dtype, double value) {
  if (dtype == DType::kF64) return {dtype, std::bit_cast<uint64_t>(value)};
  if (dtype == DType::kF32) return {dtype, std::bit_cast<uint32_t>(static_cast<float>(value))};
  if (IsFloat(dtype)) return {dtype, EncodeHalf(dtype, value)};
  if (dtype == DType::kBool) return Bool(value != 0);
  if (std::isnan(value)) return {dtype, 0};
  if (value <= Lowest(dtype).AsDouble()) return Lowest(dtype);
  if (value >= Highest(dtype).AsDouble()) return Highest(dtype);
  return value < 0 ? FromInt(dtype, static_cast<int64_t>(value))
                   : FromBits(dtype, static_cast<uint64_t>(value));
}

Scalar Scalar::Lowest(DType dtype) {
  if (IsFloat(dtype)) return FromDouble(dtype, -kInfinity);
  return {dtype, IsSigned(dtype) ? uint64_t{1} << (Bits(dtype) - 1) : 0};
}

Scalar Scalar::Highest(DType dtype) {
  return IsFloat(dtype) ? FromDouble(dtype, kInfinity) : FromBits(dtype, ~Lowest(dtype).bits());
}

int64_t Scalar::AsInt() const {
  const int unused = IsSigned(dtype_) ? 64 - Bits(dtype_) : 0;
  return static_cast<int64_t>(bits_ << unused) >> unused;
}

double Scalar::AsDouble() const {
  if (dtype_ == DType::kF64) return std::bit_cast<double>(bits_);
  if (dtype_ == DType::kF32) return std::bit_cast<float>(static_cast<uint32_t>(bits_));
  if (IsFloat(dtype_)) return DecodeHalf(dtype_, bits_);
  return IsSigned(dtype_) ? static_cast<double>(AsInt()) : static_cast<double>(bits_);
}

Scalar Scalar::Cast(DType to) const {
  if (IsFloat(dtype_)) return FromDouble(to, AsDouble());
  if (dtype_ == DType::kU64 && IsFloat(to)) return IntegerToFloat(to, bits_);
  return FromInt(to, AsInt());
}

std::string Scalar::ToString() const {
  if (dtype_ == DType::kBool) return bits_ != 0 ? "true" : "false";
  if (IsInteger(dtype_)) return IsSigned(dtype_) ? std::to_string(AsInt()) : std::to_string(bits_);
  const double value = AsDouble();
  if (std::isnan(value)) return "nan";
  std::array<char, 32> text{};
  const auto end = dtype_ == DType::kF64
                       ? std::to_chars(text.begin(), text.end(), value)
                       : std::to_chars(text.begin(), text.end(), static_cast<float>(value));
  return {text.data(), end.ptr};
}

}  // namespace kiln::ir
