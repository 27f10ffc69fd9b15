#pragma once

#include <array>
#include <cstdint>
#include <optional>
#include <string_view>

namespace kiln::ir {

// The scalar types, numbered as `kiln.v1.Dtype` numbers them.
enum class DType : uint8_t {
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
  kIndex,
};

// A set of families of types.
using TypeSet = uint8_t;
inline constexpr TypeSet kBools = 1;
inline constexpr TypeSet kSigned = 2;
inline constexpr TypeSet kUnsigned = 4;
inline constexpr TypeSet kFloats = 8;
inline constexpr TypeSet kIntegers = kSigned | kUnsigned;
inline constexpr TypeSet kNumbers = kIntegers | kFloats;
inline constexpr TypeSet kBitwise = kIntegers | kBools;
inline constexpr TypeSet kAnyType = kNumbers | kBools;

struct DTypeInfo {
  DType dtype;
  std::string_view name;
  int bytes;
  TypeSet family;
};

inline constexpr auto kDTypes = std::to_array<DTypeInfo>({
    {DType::kBool, "bool", 1, kBools},
    {DType::kI8, "i8", 1, kSigned},
    {DType::kI16, "i16", 2, kSigned},
    {DType::kI32, "i32", 4, kSigned},
    {DType::kI64, "i64", 8, kSigned},
    {DType::kU8, "u8", 1, kUnsigned},
    {DType::kU16, "u16", 2, kUnsigned},
    {DType::kU32, "u32", 4, kUnsigned},
    {DType::kU64, "u64", 8, kUnsigned},
    {DType::kF16, "f16", 2, kFloats},
    {DType::kBF16, "bf16", 2, kFloats},
    {DType::kF32, "f32", 4, kFloats},
    {DType::kF64, "f64", 8, kFloats},
    {DType::kIndex, "index", 8, kSigned},
});

constexpr const DTypeInfo& Info(DType dtype) { return kDTypes[static_cast<int>(dtype) - 1]; }
constexpr std::string_view Name(DType dtype) { return Info(dtype).name; }
constexpr int Bytes(DType dtype) { return Info(dtype).bytes; }
constexpr int Bits(DType dtype) { return 8 * Bytes(dtype); }
constexpr bool IsIn(DType dtype, TypeSet set) { return (Info(dtype).family & set) != 0; }
constexpr bool IsFloat(DType dtype) { return IsIn(dtype, kFloats); }
constexpr bool IsInteger(DType dtype) { return IsIn(dtype, kIntegers); }
constexpr bool IsSigned(DType dtype) { return IsIn(dtype, kSigned); }

constexpr std::optional<DType> FindDType(std::string_view name) {
  for (const DTypeInfo& info : kDTypes) {
    if (info.name == name) return info.dtype;
  }
  return std::nullopt;
}

// The unsigned type of 1, 2, 4 or 8 bytes.
constexpr DType UnsignedOfSize(int bytes) {
  if (bytes <= 2) return bytes == 1 ? DType::kU8 : DType::kU16;
  return bytes == 4 ? DType::kU32 : DType::kU64;
}

}  // namespace kiln::ir
