#include "daemon/rpc/parsed_size.h"

#include <tuple>

#include "google/protobuf/io/coded_stream.h"
#include "google/protobuf/wire_format_lite.h"
#include "grpcpp/support/proto_buffer_reader.h"

namespace kiln::daemon {
namespace {

using google::protobuf::Descriptor;
using google::protobuf::FieldDescriptor;
using google::protobuf::io::CodedInputStream;
using WireFormat = google::protobuf::internal::WireFormatLite;

// With the pointer to it and the allocator's header. A message takes this for each field of its
// type, set or not, but the fields of a oneof share theirs.
constexpr int64_t kObjectBytes = 64;
constexpr int64_t kFieldBytes = 24;
// An element of a repeated field, which grows by doubling.
constexpr int64_t kNumberBytes = 16;

int64_t SizeOfEmpty(const Descriptor& type) {
  int64_t fields = type.field_count();
  for (int i = 0; i < type.real_oneof_decl_count(); ++i) {
    fields -= type.real_oneof_decl(i)->field_count() - 1;
  }
  return kObjectBytes + fields * kFieldBytes;
}

// `type` is null inside a group, of which Kiln has none: all of it is kept as unknown fields.
bool Measure(CodedInputStream& input, const Descriptor* type, int64_t enough, int64_t& size) {
  if (!input.IncrementRecursionDepth()) return false;
  while (const uint32_t tag = input.ReadTag()) {
    const WireFormat::WireType wire_type = WireFormat::GetTagWireType(tag);
    if (wire_type == WireFormat::WIRETYPE_END_GROUP) break;
    size += kNumberBytes;
    if (size > enough) return false;
    if (wire_type == WireFormat::WIRETYPE_START_GROUP) {
      size += kObjectBytes;
      if (!Measure(input, nullptr, enough, size)) return false;
      continue;
    }
    if (wire_type != WireFormat::WIRETYPE_LENGTH_DELIMITED) {
      if (!WireFormat::SkipField(&input, tag)) return false;
      continue;
    }
    int length = 0;
    if (!input.ReadVarintSizeAsInt(&length) || length > input.BytesUntilLimit()) return false;
    const FieldDescriptor* field =
        type ? type->FindFieldByNumber(WireFormat::GetTagFieldNumber(tag)) : nullptr;
    if (field != nullptr && field->message_type() != nullptr) {
      size += SizeOfEmpty(*field->message_type());
      const CodedInputStream::Limit limit = input.PushLimit(length);
      if (!Measure(input, field->message_type(), enough, size)) return false;
      input.PopLimit(limit);
    } else {
      if (!input.Skip(length)) return false;
      size += kObjectBytes + length * (field != nullptr && field->is_packable() ? kNumberBytes : 1);
    }
  }
  input.DecrementRecursionDepth();
  return type == nullptr ? !input.LastTagWas(0) : input.ConsumedEntireMessage();
}

}  // namespace

std::optional<int64_t> ParsedSize(grpc::ByteBuffer& bytes, const Descriptor& type, int64_t enough) {
  grpc::ProtoBufferReader reader(&bytes);
  CodedInputStream input(&reader);
  std::ignore = input.PushLimit(static_cast<int>(bytes.Length()));
  // The parser does not count the outermost message.
  input.SetRecursionLimit(CodedInputStream::GetDefaultRecursionLimit() + 1);
  int64_t size = 0;
  if (Measure(input, &type, enough, size) || size > enough) return size;
  return std::nullopt;
}

}  // namespace kiln::daemon
