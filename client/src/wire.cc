#include "client/src/wire.h"

#include <algorithm>
#include <cmath>

#include "absl/strings/str_cat.h"
#include "utf8_validity.h"

namespace kiln::internal {
namespace {

using Json = google::protobuf::Value;

// As deep as the lists of a request can nest within protobuf's limit.
constexpr size_t kMaxLiteralRank = 32;

Json JsonOf(const Scalar& scalar) {
  Json json;
  const double number = std::visit([](auto value) { return static_cast<double>(value); }, scalar);
  if (const bool* truth = std::get_if<bool>(&scalar)) {
    json.set_bool_value(*truth);
  } else if (std::isnan(number)) {
    json.set_string_value("NaN");
  } else if (std::isinf(number)) {
    json.set_string_value(number < 0 ? "-Infinity" : "Infinity");
  } else if (!std::holds_alternative<double>(scalar) && std::abs(number) >= 0x1p53) {
    json.set_string_value(ToString(scalar));
  } else {
    json.set_number_value(number);
  }
  return json;
}

Json Nest(const Shape& shape, size_t axis, std::vector<Scalar>::const_iterator& next) {
  if (axis == shape.rank()) return JsonOf(*next++);
  Json json;
  google::protobuf::ListValue& list = *json.mutable_list_value();
  for (int64_t i = 0; i < shape[axis]; ++i) *list.add_values() = Nest(shape, axis + 1, next);
  return json;
}

}  // namespace

Error ProtocolError(std::string_view what) {
  return {Code::kInternal, "PROTOCOL", absl::StrCat("the daemon sent ", what)};
}

std::string WireText(std::string_view text) {
  std::string valid(text);
  for (size_t at = 0; (at += utf8_range::SpanStructurallyValid(text.substr(at))) < text.size();) {
    valid[at++] = '?';
  }
  return valid;
}

Dtype FromWire(v1::Dtype dtype) {
  if (dtype == v1::DTYPE_INDEX) return Dtype::kI64;
  if (dtype < v1::DTYPE_BOOL || dtype > v1::DTYPE_F64) throw ProtocolError("an unknown dtype");
  return static_cast<Dtype>(dtype);
}

Shape FromWire(const google::protobuf::RepeatedField<int64_t>& shape) {
  return std::vector<int64_t>(shape.begin(), shape.end());
}

v1::Scalar ToWire(const Scalar& scalar) {
  v1::Scalar wire;
  if (const auto* value = std::get_if<bool>(&scalar)) wire.set_boolean(*value);
  if (const auto* value = std::get_if<int64_t>(&scalar)) wire.set_integer(*value);
  if (const auto* value = std::get_if<uint64_t>(&scalar)) wire.set_unsigned_integer(*value);
  if (const auto* value = std::get_if<double>(&scalar)) wire.set_real(*value);
  return wire;
}

Json ToWire(const Literal& literal) {
  if (literal.shape.rank() > kMaxLiteralRank) {
    throw Error(Code::kInvalidArgument, "BAD_SHAPE",
                absl::StrCat("a literal has at most ", kMaxLiteralRank, " axes"));
  }
  if (literal.elements.size() != literal.shape.elements()) {
    throw Error(Code::kInvalidArgument, "BAD_LENGTH",
                absl::StrCat("a literal of shape ", ToString(literal.shape), " cannot have ",
                             literal.elements.size(), " elements"));
  }
  auto next = literal.elements.begin();
  return Nest(literal.shape, 0, next);
}

google::protobuf::Map<std::string, Json> ToWire(const Generics& generics) {
  google::protobuf::Map<std::string, Json> wire;
  for (const auto& [name, generic] : generics) {
    Json& json = wire[WireText(name)];
    if (const auto* value = std::get_if<Dtype>(&generic)) json.set_string_value(Name(*value));
    if (const auto* value = std::get_if<bool>(&generic)) json = JsonOf(*value);
    if (const auto* value = std::get_if<int64_t>(&generic)) json = JsonOf(*value);
    if (const auto* value = std::get_if<double>(&generic)) json = JsonOf(*value);
  }
  return wire;
}

void CopyBytes(const absl::Cord& from, std::span<std::byte> to) {
  char* next = reinterpret_cast<char*>(to.data());
  for (const std::string_view piece : from.Chunks()) next = std::ranges::copy(piece, next).out;
}

void TakeChunk(const v1::ArrayChunk& chunk, std::span<std::byte>& rest) {
  const absl::Cord& data = chunk.data();
  if (data.size() > rest.size() || (chunk.last() && data.size() < rest.size())) {
    throw ProtocolError(absl::StrCat("the wrong number of bytes for ", chunk.name()));
  }
  CopyBytes(data, rest);
  rest = rest.subspan(data.size());
}

}  // namespace kiln::internal
