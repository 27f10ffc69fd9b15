// The types of elements and scalars.
#pragma once

#include <bit>
#include <concepts>
#include <cstddef>
#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <type_traits>
#include <variant>

#include "kiln/export.h"

namespace kiln {

// Numbered as on the wire. Kiln's `index` is kI64 here.
enum class Dtype : uint8_t {
  kBool = 1,
  kI8,
  kI16,
  kI32,
  kI64,
  kU8,
  kU16,
  kU32,
  kU64,
  kF16,
  kBF16,
  kF32,
  kF64,
};

// As the language spells it: "f32".
KILN_API std::string_view Name(Dtype dtype);
KILN_API std::optional<Dtype> FindDtype(std::string_view name);
// In bytes.
KILN_API size_t SizeOf(Dtype dtype);

// The bits of an `f16` and of a `bf16`. `HostArray::ConvertTo` turns them into floats and back.
struct Float16 {
  uint16_t bits = 0;
};
struct BFloat16 {
  uint16_t bits = 0;
};

template <typename T>
concept Element = (std::is_arithmetic_v<T> && sizeof(T) <= 8) || std::same_as<T, Float16> ||
                  std::same_as<T, BFloat16>;

template <Element T>
constexpr Dtype DtypeOf() {
  if constexpr (std::same_as<T, bool>) {
    return Dtype::kBool;
  } else if constexpr (std::integral<T>) {
    const Dtype narrowest = std::is_signed_v<T> ? Dtype::kI8 : Dtype::kU8;
    return static_cast<Dtype>(static_cast<int>(narrowest) + std::countr_zero(sizeof(T)));
  } else if constexpr (std::floating_point<T>) {
    return sizeof(T) == 4 ? Dtype::kF32 : Dtype::kF64;
  } else {
    return std::same_as<T, Float16> ? Dtype::kF16 : Dtype::kBF16;
  }
}

// Holds a value of any dtype exactly.
using Scalar = std::variant<bool, int64_t, uint64_t, double>;

template <typename T>
  requires std::is_arithmetic_v<T>
constexpr Scalar ToScalar(T number) {
  if constexpr (std::same_as<T, bool>) {
    return number;
  } else if constexpr (std::floating_point<T>) {
    return static_cast<double>(number);
  } else {
    return std::conditional_t<std::is_signed_v<T>, int64_t, uint64_t>{number};
  }
}

// The shortest text that reads back as the same value of `dtype`.
KILN_API std::string ToString(const Scalar& value, Dtype dtype = Dtype::kF64);

}  // namespace kiln
