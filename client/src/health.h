#pragma once

#include <string>
#include <string_view>

#include "kiln/call.h"
#include "kiln/credentials.h"

namespace kiln::internal {

// Asks gRPC's health service about the daemon, or about its `device` if that is not empty, and
// throws unless it is serving. `options` must have a timeout.
void RequireServing(std::string_view address, const Credentials& credentials,
                    const std::string& device, const CallOptions& options);

}  // namespace kiln::internal
