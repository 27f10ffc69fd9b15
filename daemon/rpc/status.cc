#include "daemon/rpc/status.h"

#include <string>

#include "daemon/errors.h"
#include "daemon/runtime/faults.h"
#include "kiln/v1/error.pb.h"

namespace kiln::daemon {
namespace {

// 3 KiB, less the trailers' names and the message's own framing.
constexpr size_t kTrailerBytes = 2900;

}  // namespace

grpc::Status ToGrpc(const absl::Status& status) {
  if (status.ok()) return grpc::Status::OK;
  v1::ErrorStatus details;
  details.set_code(status.raw_code());
  google::protobuf::Any& any = *details.add_details();
  any.set_type_url("type.googleapis.com/google.rpc.ErrorInfo");
  any.set_value(InfoOf(status).SerializeAsString());

  // The message travels twice: percent-encoded, and in the details, which are base64. The sum is
  // in thirds of a byte.
  size_t thirds = 4 * details.ByteSizeLong();
  size_t length = 0;
  for (const char c : status.message()) {
    thirds += 4 + (c >= ' ' && c <= '~' && c != '%' ? 3 : 9);
    if (thirds > 3 * kTrailerBytes) break;
    ++length;
  }
  details.set_message(Abridge(status.message(), length));
  return {static_cast<grpc::StatusCode>(status.code()), details.message(),
          details.SerializeAsString()};
}

}  // namespace kiln::daemon
