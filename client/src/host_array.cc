#include "kiln/host_array.h"

#include <array>
#include <charconv>
#include <cmath>
#include <cstdlib>
#include <cstring>
#include <limits>
#include <vector>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "client/src/convert.h"
#include "compiler/ir/dtype.h"
#include "kiln/error.h"

namespace kiln {
namespace {

static_assert(std::endian::native == std::endian::little, "arrays go on the wire as they lie");
static_assert(static_cast<int>(Dtype::kF64) == static_cast<int>(ir::DType::kF64));

ir::DType Core(Dtype dtype) { return static_cast<ir::DType>(dtype); }

// A binary floating-point format of 16 bits.
struct ShortFloat {
  int fraction_bits;
  int bias;

  int infinity() const { return (2 * bias + 1) << fraction_bits; }

  double Decode(uint16_t bits) const {
    const int magnitude = bits & 0x7fff;
    const int exponent = std::max(magnitude >> fraction_bits, 1);
    const int significand = magnitude - ((exponent - 1) << fraction_bits);
    double value = std::ldexp(significand, exponent - bias - fraction_bits);
    if (magnitude >= infinity()) value = magnitude == infinity() ? HUGE_VAL : std::nan("");
    return (bits & 0x8000) == 0 ? value : -value;
  }

  // Rounds once, to even; going through `float` would round twice.
  uint16_t Encode(double value) const {
    const int sign = std::signbit(value) ? 0x8000 : 0;
    if (std::isnan(value)) return sign | infinity() | (1 << (fraction_bits - 1));
    const int exponent = std::max(std::ilogb(value), 1 - bias);
    if (exponent > bias) return sign | infinity();
    const auto significand =
        static_cast<int>(std::nearbyint(std::ldexp(std::abs(value), fraction_bits - exponent)));
    return sign | (((exponent + bias - 1) << fraction_bits) + significand);
  }
};

constexpr ShortFloat kHalf{10, 15};
constexpr ShortFloat kBrain{7, 127};

template <typename T>
T LoadAs(const std::byte* from) {
  T value;
  std::memcpy(&value, from, sizeof value);
  return value;
}

Scalar LoadElement(const std::byte* from, Dtype dtype) {
  switch (dtype) {
    case Dtype::kBool:
      return *from != std::byte{0};
    case Dtype::kI8:
      return int64_t{LoadAs<int8_t>(from)};
    case Dtype::kI16:
      return int64_t{LoadAs<int16_t>(from)};
    case Dtype::kI32:
      return int64_t{LoadAs<int32_t>(from)};
    case Dtype::kI64:
      return LoadAs<int64_t>(from);
    case Dtype::kU8:
      return uint64_t{LoadAs<uint8_t>(from)};
    case Dtype::kU16:
      return uint64_t{LoadAs<uint16_t>(from)};
    case Dtype::kU32:
      return uint64_t{LoadAs<uint32_t>(from)};
    case Dtype::kU64:
      return LoadAs<uint64_t>(from);
    case Dtype::kF16:
      return kHalf.Decode(LoadAs<uint16_t>(from));
    case Dtype::kBF16:
      return kBrain.Decode(LoadAs<uint16_t>(from));
    case Dtype::kF32:
      return double{LoadAs<float>(from)};
    case Dtype::kF64:
      break;
  }
  return LoadAs<double>(from);
}

// The bits of the float of `dtype` nearest to `value`.
uint64_t FloatBits(double value, Dtype dtype) {
  if (dtype == Dtype::kF16) return kHalf.Encode(value);
  if (dtype == Dtype::kBF16) return kBrain.Encode(value);
  if (dtype == Dtype::kF32) return std::bit_cast<uint32_t>(static_cast<float>(value));
  return std::bit_cast<uint64_t>(value);
}

// Stores a value of the same kind as `dtype`, and tells whether it was in range.
bool StoreElement(const Scalar& value, Dtype dtype, std::byte* to) {
  if (const double* real = std::get_if<double>(&value)) {
    const uint64_t bits = FloatBits(*real, dtype);
    std::memcpy(to, &bits, SizeOf(dtype));
    return std::isinf(*real) || !std::isinf(std::get<double>(LoadElement(to, dtype)));
  }
  const auto keeps = [&](auto integer) {
    std::memcpy(to, &integer, SizeOf(dtype));
    const Scalar stored = LoadElement(to, dtype);
    return ir::IsSigned(Core(dtype)) ? std::cmp_equal(integer, std::get<int64_t>(stored))
                                     : std::cmp_equal(integer, std::get<uint64_t>(stored));
  };
  return std::holds_alternative<int64_t>(value) ? keeps(std::get<int64_t>(value))
                                                : keeps(std::get<uint64_t>(value));
}

// What NumPy's defaults and most models' weights need. Tells whether every value fits.
bool QuicklyToF32(const std::byte* from, Dtype dtype, size_t count, std::byte* to) {
  const auto each = [&]<typename T>(T /*type*/, auto convert) {
    for (size_t i = 0; i < count; ++i) {
      const float value = convert(LoadAs<T>(from + i * sizeof(T)));
      std::memcpy(to + i * sizeof value, &value, sizeof value);
    }
  };
  bool fits = true;
  if (dtype == Dtype::kF64) {
    each(0.0, [&](double value) {
      fits &= std::isinf(static_cast<float>(value)) == std::isinf(value);
      return static_cast<float>(value);
    });
  } else if (dtype == Dtype::kBF16) {
    each(uint16_t{}, [](uint32_t bits) { return std::bit_cast<float>(bits << 16); });
  } else {
    static const auto kHalves = [] {
      std::vector<float> table(1 << 16);
      for (size_t bits = 0; bits < table.size(); ++bits) table[bits] = kHalf.Decode(bits);
      return table;
    }();
    each(uint16_t{}, [](uint16_t bits) { return kHalves[bits]; });
  }
  return fits;
}

std::string FloatText(double value, Dtype dtype) {
  if (std::isnan(value)) return "nan";
  std::array<char, 32> text{};
  char* const first = text.data();
  char* const last = first + text.size();
  // The fewest digits that give these bits again, then in the plainer of the two notations.
  double rounded = value;
  for (int decimals = 0; dtype != Dtype::kF64 && decimals < 9; ++decimals) {
    std::from_chars(first,
                    std::to_chars(first, last, value, std::chars_format::scientific, decimals).ptr,
                    rounded);
    if (FloatBits(rounded, dtype) == FloatBits(value, dtype)) break;
  }
  const bool plain = rounded == 0 || (std::abs(rounded) >= 1e-4 && std::abs(rounded) < 1e16);
  const auto format = plain ? std::chars_format::fixed : std::chars_format::scientific;
  return {first, std::to_chars(first, last, rounded, format).ptr};
}

}  // namespace

std::string_view Name(Dtype dtype) { return ir::Name(Core(dtype)); }

size_t SizeOf(Dtype dtype) { return ir::Bytes(Core(dtype)); }

std::optional<Dtype> FindDtype(std::string_view name) {
  const std::optional<ir::DType> found = ir::FindDType(name);
  if (!found) return std::nullopt;
  return *found == ir::DType::kIndex ? Dtype::kI64 : static_cast<Dtype>(*found);
}

std::string ToString(const Scalar& value, Dtype dtype) {
  if (const bool* truth = std::get_if<bool>(&value)) return *truth ? "true" : "false";
  if (const int64_t* integer = std::get_if<int64_t>(&value)) return std::to_string(*integer);
  if (const uint64_t* integer = std::get_if<uint64_t>(&value)) return std::to_string(*integer);
  return FloatText(std::get<double>(value), dtype);
}

size_t Shape::elements() const {
  constexpr int64_t kLimit = int64_t{1} << 60;
  int64_t product = 1;
  for (const int64_t extent : extents_) {
    if (extent < 0 || extent > kLimit / product) {
      throw Error(Code::kInvalidArgument, "BAD_SHAPE",
                  absl::StrCat("the shape ", ToString(*this),
                               extent < 0 ? " has a negative extent" : " is too large"));
    }
    product *= std::max<int64_t>(extent, 1);
  }
  return std::ranges::count(extents_, 0) == 0 ? product : 0;
}

std::string ToString(const Shape& shape) {
  return absl::StrCat("[", absl::StrJoin(shape.begin(), shape.end(), ", "), "]");
}

void internal::RequireDtype(Dtype actual, Dtype wanted) {
  if (actual == wanted) return;
  throw Error(Code::kInvalidArgument, "BAD_DTYPE",
              absl::StrCat("the array holds ", Name(actual), ", not ", Name(wanted)));
}

void internal::RequireRank(const Shape& shape, size_t wanted) {
  if (shape.rank() == wanted) return;
  throw Error(
      Code::kInvalidArgument, "BAD_SHAPE",
      absl::StrCat("the array has shape ", ToString(shape), ", so its rank is not ", wanted));
}

void internal::RequireBytes(size_t bytes, Dtype dtype, const Shape& shape) {
  const size_t needed = shape.elements() * SizeOf(dtype);
  if (bytes == needed) return;
  throw Error(Code::kInvalidArgument, "BAD_LENGTH",
              absl::StrCat(ToString(shape), Name(dtype), " is ", shape.elements(), " elements (",
                           needed, " bytes), but the data is ", bytes, " bytes"));
}

HostArray::HostArray(Dtype dtype, Shape shape) : HostArray(dtype, std::move(shape), nullptr) {
  // calloc, as it leaves large blocks untouched until they are used.
  data_.reset(static_cast<std::byte*>(std::calloc(std::max<size_t>(size_, 1), SizeOf(dtype))),
              [](std::byte* block) { std::free(block); });
  if (data_ == nullptr) {
    throw Error(Code::kResourceExhausted, "OUT_OF_HOST_MEMORY",
                absl::StrCat("this machine has no memory for ", ToString(shape_), Name(dtype)));
  }
}

HostArray::HostArray(Dtype dtype, Shape shape, std::shared_ptr<std::byte> data)
    : dtype_(dtype), shape_(std::move(shape)), size_(shape_.elements()), data_(std::move(data)) {}

Scalar HostArray::at(size_t position) const {
  if (position >= size_) {
    throw Error(Code::kOutOfRange, "INDEX_OUT_OF_RANGE",
                absl::StrCat("there is no element ", position, " among ", size_));
  }
  return LoadElement(data_.get() + position * SizeOf(dtype_), dtype_);
}

HostArray HostArray::ConvertTo(Dtype dtype) const {
  if (dtype == dtype_) return *this;
  internal::RequireConvertible(dtype_, dtype);
  HostArray converted(dtype, shape_);
  internal::ConvertElements(bytes(), dtype_, converted.data_.get(), dtype, 0);
  return converted;
}

void internal::RequireConvertible(Dtype from, Dtype to) {
  const auto both = [&](auto is_kind) { return is_kind(Core(from)) && is_kind(Core(to)); };
  if (both(ir::IsFloat) || both(ir::IsInteger)) return;
  throw Error(Code::kInvalidArgument, "BAD_DTYPE",
              absl::StrCat(Name(from), " does not convert to ", Name(to),
                           ": integers convert only to integers, and floats to floats"));
}

void internal::ConvertElements(std::span<const std::byte> source, Dtype from,
                               std::byte* destination, Dtype to, uint64_t first) {
  const size_t from_size = SizeOf(from);
  const size_t to_size = SizeOf(to);
  const size_t count = source.size() / from_size;
  if (to == Dtype::kF32 && QuicklyToF32(source.data(), from, count, destination)) return;
  for (size_t i = 0; i < count; ++i) {
    const Scalar value = LoadElement(source.data() + i * from_size, from);
    if (!StoreElement(value, to, destination + i * to_size)) {
      throw Error(Code::kInvalidArgument, "BAD_VALUE",
                  absl::StrCat("element ", first + i, " is ", ToString(value, from),
                               ", which does not fit in ", Name(to)));
    }
  }
}

}  // namespace kiln
