// Scalars and arrays, to and from their forms on the wire. Errors do not name the argument.
#pragma once

#include <cstdint>
#include <string>
#include <string_view>

#include "absl/status/statusor.h"
#include "compiler/ir/layout.h"
#include "compiler/ir/scalar.h"
#include "google/protobuf/struct.pb.h"
#include "kiln/v1/array.pb.h"

namespace kiln::daemon {

// Row-major elements in host memory.
struct HostArray {
  ir::DType dtype = ir::DType::kF32;
  ir::Dims shape;
  std::string data;
};

absl::StatusOr<ir::DType> DecodeDType(v1::Dtype dtype);
inline v1::Dtype EncodeDType(ir::DType dtype) { return static_cast<v1::Dtype>(dtype); }
// `index` and `i64` stand for each other.
inline bool Interchangeable(ir::DType a, ir::DType b) {
  const auto stored = [](ir::DType t) { return t == ir::DType::kIndex ? ir::DType::kI64 : t; };
  return stored(a) == stored(b);
}

// These refuse a value that does not fit the type. A float may round, but not to an infinity.
absl::StatusOr<ir::Scalar> DecodeScalar(const google::protobuf::Value& value, ir::DType dtype);
absl::StatusOr<ir::Scalar> DecodeScalar(const v1::Scalar& value, ir::DType dtype);
// The shape comes from the nesting, so what is not a list has rank 0.
absl::StatusOr<HostArray> DecodeArray(const google::protobuf::Value& value, ir::DType dtype);
// Takes the data out of `array`.
absl::StatusOr<HostArray> DecodeArray(v1::Array& array);

// A scalar as it lies in memory, and the first one in `bytes`.
std::string ToBytes(ir::Scalar value);
ir::Scalar FromBytes(ir::DType dtype, std::string_view bytes);

inline constexpr int64_t kMaxChunkBytes = (1 << 20) - 4096;
// How many elements keep a chunk under 1 MiB.
int64_t ChunkElements(ir::DType dtype, bool raw);
// Sets `data` or `values` of a chunk that has its dtype.
void SetElements(v1::ArrayChunk& chunk, std::string bytes, bool raw);

}  // namespace kiln::daemon
