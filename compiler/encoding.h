// The compiler's plain structs as bytes, for keys and caches. Every field is found by the language
// itself, so none can be forgotten. Only the same build can read the bytes back.
#pragma once

#include <cstddef>
#include <cstdint>
#include <ranges>
#include <string>
#include <string_view>
#include <type_traits>

#include "compiler/ir/ir.h"

namespace kiln::codegen {
namespace encoding {

struct AnyField {
  template <typename T>
  operator T() const;  // NOLINT(google-explicit-constructor)
};

// The most initialisers that the aggregate takes. A base counts as one.
template <typename T, typename... Fields>
consteval size_t CountFields() {
  if constexpr (requires { T{Fields{}..., AnyField{}}; }) {
    return CountFields<T, Fields..., AnyField>();
  } else {
    return sizeof...(Fields);
  }
}

// Calls `visit` once, with all the fields.
template <typename T, typename Visit>
void VisitFields(T& value, Visit& visit) {
  constexpr size_t kCount = CountFields<std::remove_const_t<T>>();
  static_assert(kCount > 0 && kCount <= 20, "add a line below");
  if constexpr (std::is_same_v<std::remove_const_t<T>, ir::Kernel>) {
    // A structured binding cannot take apart a struct whose base has fields too.
    static_assert(kCount == 6, "list every field of ir::Kernel here");
    using Base = std::conditional_t<std::is_const_v<T>, const ir::Function, ir::Function>;
    visit(static_cast<Base&>(value), value.name, value.position, value.arrays, value.threads,
          value.implicit);
  } else {
#define KILN_FIELDS(count, ...)      \
  if constexpr (kCount == (count)) { \
    auto& [__VA_ARGS__] = value;     \
    visit(__VA_ARGS__);              \
  }
    KILN_FIELDS(1, a)
    KILN_FIELDS(2, a, b)
    KILN_FIELDS(3, a, b, c)
    KILN_FIELDS(4, a, b, c, d)
    KILN_FIELDS(5, a, b, c, d, e)
    KILN_FIELDS(6, a, b, c, d, e, f)
    KILN_FIELDS(7, a, b, c, d, e, f, g)
    KILN_FIELDS(8, a, b, c, d, e, f, g, h)
    KILN_FIELDS(9, a, b, c, d, e, f, g, h, i)
    KILN_FIELDS(10, a, b, c, d, e, f, g, h, i, j)
    KILN_FIELDS(11, a, b, c, d, e, f, g, h, i, j, k)
    KILN_FIELDS(12, a, b, c, d, e, f, g, h, i, j, k, l)
    KILN_FIELDS(13, a, b, c, d, e, f, g, h, i, j, k, l, m)
    KILN_FIELDS(14, a, b, c, d, e, f, g, h, i, j, k, l, m, n)
    KILN_FIELDS(15, a, b, c, d, e, f, g, h, i, j, k, l, m, n, o)
    KILN_FIELDS(16, a, b, c, d, e, f, g, h, i, j, k, l, m, n, o, p)
    KILN_FIELDS(17, a, b, c, d, e, f, g, h, i, j, k, l, m, n, o, p, q)
    KILN_FIELDS(18, a, b, c, d, e, f, g, h, i, j, k, l, m, n, o, p, q, r)
    KILN_FIELDS(19, a, b, c, d, e, f, g, h, i, j, k, l, m, n, o, p, q, r, s)
    KILN_FIELDS(20, a, b, c, d, e, f, g, h, i, j, k, l, m, n, o, p, q, r, s, t)
#undef KILN_FIELDS
  }
}

template <typename T>
concept Plain = std::is_arithmetic_v<T> || std::is_enum_v<T>;

template <typename T>
concept PlainRange = std::ranges::contiguous_range<T> && Plain<std::ranges::range_value_t<T>>;

struct Writer {
  template <typename... Values>
  void operator()(const Values&... values) {
    (Write(values), ...);
  }

  template <typename T>
  void Write(const T& value) {
    if constexpr (Plain<T>) {
      bytes.append(reinterpret_cast<const char*>(&value), sizeof value);
    } else if constexpr (std::is_same_v<T, ir::Scalar>) {
      (*this)(value.dtype(), value.bits());
    } else if constexpr (std::ranges::sized_range<T>) {
      Write(static_cast<uint32_t>(value.size()));
      if constexpr (PlainRange<T>) {
        bytes.append(reinterpret_cast<const char*>(value.data()), value.size() * sizeof value[0]);
      } else {
        for (const auto& element : value) Write(element);
      }
    } else {
      VisitFields(value, *this);
    }
  }

  std::string bytes;
};

struct Reader {
  template <typename... Values>
  void operator()(Values&... values) {
    (Read(values), ...);
  }

  template <typename T>
  void Read(T& value) {
    if constexpr (Plain<T>) {
      ok = ok && rest.size() >= sizeof value;
      if (!ok) return;
      rest.copy(reinterpret_cast<char*>(&value), sizeof value);
      rest.remove_prefix(sizeof value);
    } else if constexpr (std::is_same_v<T, ir::Scalar>) {
      ir::DType dtype = ir::DType::kBool;
      uint64_t bits = 0;
      (*this)(dtype, bits);
      if (ok) value = ir::Scalar::FromBits(dtype, bits);
    } else if constexpr (std::ranges::sized_range<T>) {
      uint32_t size = 0;
      Read(size);
      ok = ok && size <= rest.size();
      if (!ok) return;
      if constexpr (requires { value.resize(size); }) value.resize(size);
      for (auto& element : value) Read(element);
    } else {
      VisitFields(value, *this);
    }
  }

  std::string_view rest;
  bool ok = true;
};

}  // namespace encoding

// Values of the same types give the same bytes only if they are equal.
template <typename... Values>
std::string Encode(const Values&... values) {
  encoding::Writer writer;
  writer(values...);
  return std::move(writer.bytes);
}

// False unless `bytes` is just as long as such values are.
template <typename... Values>
bool Decode(std::string_view bytes, Values&... values) {
  encoding::Reader reader = {bytes};
  reader(values...);
  return reader.ok && reader.rest.empty();
}

}  // namespace kiln::codegen
