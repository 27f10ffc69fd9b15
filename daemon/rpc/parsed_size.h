#pragma once

#include <cstdint>
#include <optional>

#include "google/protobuf/descriptor.h"
#include "grpcpp/support/byte_buffer.h"

namespace kiln::daemon {

// About the most memory that `bytes` will take once parsed as a `type`, found without allocating.
// That can be a hundred times their length, since an empty message is two bytes on the wire.
// Counting ends once it has passed `enough`. Bytes that cannot be followed to their end have no
// size and must not be parsed: protobuf reads on past the end of a message before it gives up.
std::optional<int64_t> ParsedSize(grpc::ByteBuffer& bytes, const google::protobuf::Descriptor& type,
                                  int64_t enough);

}  // namespace kiln::daemon
