// Between the public types and the protos.
#pragma once

#include <cstddef>
#include <span>
#include <string>
#include <string_view>

#include "kiln/error.h"
#include "kiln/host_array.h"
#include "kiln/v1/compute.pb.h"
#include "kiln/value.h"

namespace kiln::internal {

// The daemon sent what the protocol does not allow.
Error ProtocolError(std::string_view what);

// A proto string must be UTF-8, or the whole request is refused with no word of why. Other bytes
// become '?'.
std::string WireText(std::string_view text);

Dtype FromWire(v1::Dtype dtype);
Shape FromWire(const google::protobuf::RepeatedField<int64_t>& shape);

// Sets the `dtype` and `shape` of any message that has them.
template <typename Message>
void Describe(Dtype dtype, const Shape& shape, Message& message) {
  message.set_dtype(static_cast<v1::Dtype>(dtype));
  message.mutable_shape()->Assign(shape.begin(), shape.end());
}

v1::Scalar ToWire(const Scalar& scalar);
google::protobuf::Value ToWire(const Literal& literal);
google::protobuf::Map<std::string, google::protobuf::Value> ToWire(const Generics& generics);

// `to` must have room.
void CopyBytes(const absl::Cord& from, std::span<std::byte> to);

// Copies a raw chunk to the start of `rest`, the part of its array that is still to come, and
// moves `rest` past it.
void TakeChunk(const v1::ArrayChunk& chunk, std::span<std::byte>& rest);

}  // namespace kiln::internal
