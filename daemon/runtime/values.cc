#include "daemon/runtime/values.h"

#include <array>
#include <bit>
#include <charconv>
#include <cmath>
#include <cstring>
#include <utility>

#include "absl/strings/numbers.h"
#include "absl/strings/str_join.h"
#include "common/status.h"
#include "compiler/ir/ir.h"
#include "daemon/errors.h"
#include "daemon/runtime/views.h"

namespace kiln::daemon {
namespace {

static_assert(std::endian::native == std::endian::little, "the wire's order is taken as is");

using Json = google::protobuf::Value;

// From here on, a double no longer tells neighbouring integers apart.
constexpr double kInexact = 0x1p53;

absl::Status Misfit(std::string_view text, ir::DType dtype) {
  return Invalid("BAD_VALUE", text, " does not fit ", ir::Name(dtype));
}

// Converts an i64, u64 or f64.
absl::StatusOr<ir::Scalar> Fit(ir::Scalar value, ir::DType dtype) {
  const ir::Scalar result = value.Cast(dtype);
  const bool fits = ir::IsFloat(dtype)
                        ? std::isfinite(result.AsDouble()) || !std::isfinite(value.AsDouble())
                        : result.AsDouble() == value.AsDouble();
  if (!fits) return Misfit(value.ToString(), dtype);
  if (ir::IsFloat(value.dtype()) && !ir::IsFloat(dtype) && std::abs(value.AsDouble()) >= kInexact) {
    return Invalid("BAD_VALUE", value.ToString(),
                   " may have been rounded; send integers from 2^53 up as strings");
  }
  return result;
}

absl::StatusOr<ir::Scalar> FitBool(bool value, ir::DType dtype) {
  if (dtype != ir::DType::kBool) return Misfit(value ? "true" : "false", dtype);
  return ir::Scalar::Bool(value);
}

absl::StatusOr<ir::Scalar> FitText(const std::string& text, ir::DType dtype) {
  if (int64_t value = 0; absl::SimpleAtoi(text, &value)) {
    return Fit(ir::Scalar::FromInt(ir::DType::kI64, value), dtype);
  }
  if (uint64_t value = 0; absl::SimpleAtoi(text, &value)) {
    return Fit(ir::Scalar::FromBits(ir::DType::kU64, value), dtype);
  }
  double value = 0;
  const auto [end, error] = std::from_chars(text.data(), text.data() + text.size(), value);
  if (error == std::errc::invalid_argument || end != text.data() + text.size()) {
    return Invalid("BAD_VALUE", Quote(text), " is not a number");
  }
  if (error != std::errc() || !ir::IsFloat(dtype)) return Misfit(Quote(text), dtype);
  return Fit(ir::Scalar::FromDouble(ir::DType::kF64, value), dtype);
}

// `path` holds the subscripts of `value`, and is left at the culprit after an error.
absl::Status Flatten(const Json& value, ir::Dims& path, HostArray& array) {
  const size_t axis = path.size();
  const bool leaf = axis == array.shape.size();
  if (leaf && !value.has_list_value()) {
    KILN_ASSIGN_OR_RETURN(const ir::Scalar element, DecodeScalar(value, array.dtype));
    array.data += ToBytes(element);
    return absl::OkStatus();
  }
  if (leaf || !value.has_list_value() || value.list_value().values_size() != array.shape[axis]) {
    return Invalid("BAD_SHAPE", "the list is ragged; its first elements give it the shape ",
                   ShapeText(array.shape));
  }
  path.push_back(0);
  for (const Json& inner : value.list_value().values()) {
    KILN_RETURN_IF_ERROR(Flatten(inner, path, array));
    ++path.back();
  }
  path.pop_back();
  return absl::OkStatus();
}

// The double that prints as the fewest digits that read back as `value`.
double Shortest(float value) {
  std::array<char, 32> text{};
  const char* end =
      std::to_chars(text.begin(), text.end(), value, std::chars_format::scientific).ptr;
  double result = 0;
  std::from_chars(text.data(), end, result);
  // A reader rounds twice, by way of a double, and for rare values that goes astray.
  return static_cast<float>(result) == value ? result : value;
}

void Encode(ir::Scalar element, Json& value) {
  const ir::DType dtype = element.dtype();
  const double number = element.AsDouble();
  if (dtype == ir::DType::kBool) {
    value.set_bool_value(element.bits() != 0);
  } else if (std::isnan(number)) {
    value.set_string_value("NaN");
  } else if (std::isinf(number)) {
    value.set_string_value(number > 0 ? "Infinity" : "-Infinity");
  } else if (ir::IsInteger(dtype) && std::abs(number) >= kInexact) {
    value.set_string_value(element.ToString());
  } else {
    const bool narrow = ir::IsFloat(dtype) && dtype != ir::DType::kF64;
    value.set_number_value(narrow ? Shortest(static_cast<float>(number)) : number);
  }
}

}  // namespace

absl::StatusOr<ir::DType> DecodeDType(v1::Dtype dtype) {
  if (dtype == v1::DTYPE_UNSPECIFIED) return Invalid("BAD_DTYPE", "the dtype is missing");
  if (!v1::Dtype_IsValid(dtype)) return Invalid("BAD_DTYPE", "there is no dtype ", dtype);
  return static_cast<ir::DType>(dtype);
}

absl::StatusOr<ir::Scalar> DecodeScalar(const Json& value, ir::DType dtype) {
  switch (value.kind_case()) {
    case Json::kNumberValue:
      return Fit(ir::Scalar::FromDouble(ir::DType::kF64, value.number_value()), dtype);
    case Json::kBoolValue:
      return FitBool(value.bool_value(), dtype);
    case Json::kStringValue:
      return FitText(value.string_value(), dtype);
    case Json::kListValue:
      return Misfit("a list", dtype);
    case Json::kStructValue:
      return Misfit("an object", dtype);
    default:
      return Misfit("null", dtype);
  }
}

absl::StatusOr<ir::Scalar> DecodeScalar(const v1::Scalar& value, ir::DType dtype) {
  switch (value.kind_case()) {
    case v1::Scalar::kBoolean:
      return FitBool(value.boolean(), dtype);
    case v1::Scalar::kInteger:
      return Fit(ir::Scalar::FromInt(ir::DType::kI64, value.integer()), dtype);
    case v1::Scalar::kUnsignedInteger:
      return Fit(ir::Scalar::FromBits(ir::DType::kU64, value.unsigned_integer()), dtype);
    case v1::Scalar::kReal:
      return Fit(ir::Scalar::FromDouble(ir::DType::kF64, value.real()), dtype);
    default:
      return Invalid("BAD_VALUE", "the scalar has no value");
  }
}

absl::StatusOr<HostArray> DecodeArray(const Json& value, ir::DType dtype) {
  HostArray array = {.dtype = dtype};
  for (const Json* first = &value; first != nullptr && first->has_list_value();) {
    const auto& elements = first->list_value().values();
    array.shape.push_back(elements.size());
    first = elements.empty() ? nullptr : &elements.Get(0);
  }
  KILN_RETURN_IF_ERROR(CountElements(array.shape).status());
  ir::Dims path;
  const absl::Status status = Flatten(value, path, array);
  if (status.ok()) return array;
  return path.empty() ? status : InContext(absl::StrCat("at ", ShapeText(path)), status);
}

absl::StatusOr<HostArray> DecodeArray(v1::Array& array) {
  KILN_ASSIGN_OR_RETURN(const ir::DType dtype, DecodeDType(array.dtype()));
  KILN_ASSIGN_OR_RETURN(const int64_t elements, CountElements(array.shape()));
  if (std::cmp_not_equal(array.data().size(), elements * ir::Bytes(dtype))) {
    return Invalid("BAD_LENGTH", "the data has ", array.data().size(), " bytes, but ",
                   ShapeText(array.shape()), ir::Name(dtype), " takes ",
                   elements * ir::Bytes(dtype));
  }
  return HostArray{
      dtype, {array.shape().begin(), array.shape().end()}, std::move(*array.mutable_data())};
}

std::string ToBytes(ir::Scalar value) {
  const auto bytes = std::bit_cast<std::array<char, 8>>(value.bits());
  return {bytes.data(), static_cast<size_t>(ir::Bytes(value.dtype()))};
}

ir::Scalar FromBytes(ir::DType dtype, std::string_view bytes) {
  uint64_t bits = 0;
  std::memcpy(&bits, bytes.data(), ir::Bytes(dtype));
  return ir::Scalar::FromBits(dtype, bits);
}

int64_t ChunkElements(ir::DType dtype, bool raw) {
  // The longest value is an integer of 20 characters, with two tags and two lengths.
  return kMaxChunkBytes / (raw ? ir::Bytes(dtype) : 24);
}

void SetElements(v1::ArrayChunk& chunk, std::string bytes, bool raw) {
  if (raw) {
    // Given the string itself, the setter would copy it into hundreds of small pieces.
    chunk.set_data(absl::Cord(std::move(bytes)));
    return;
  }
  const auto dtype = static_cast<ir::DType>(chunk.dtype());
  for (std::string_view rest = bytes; !rest.empty(); rest.remove_prefix(ir::Bytes(dtype))) {
    Encode(FromBytes(dtype, rest), *chunk.add_values());
  }
}

}  // namespace kiln::daemon
