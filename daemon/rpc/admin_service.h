#pragma once

#include <memory>

#include "daemon/rpc/reactors.h"
#include "daemon/rpc/server.h"

namespace kiln::daemon {

std::unique_ptr<grpc::Service> MakeAdminService(const Serving& serving, ReloadFunction reload);

}  // namespace kiln::daemon
