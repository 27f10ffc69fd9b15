#pragma once

#include "absl/status/status.h"
#include "grpcpp/support/status.h"

namespace kiln::daemon {

// With one ErrorInfo in its details. The message is made valid UTF-8, and is cut so that the
// trailers stay under 3 KiB: gRPC and proxies replace larger ones with an error of their own.
grpc::Status ToGrpc(const absl::Status& status);

}  // namespace kiln::daemon
